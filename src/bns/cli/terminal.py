"""Writes to the terminal. Users' text is never markup, an escape code or a formula here."""

import json
import re
import sys
from collections.abc import Iterable, Sequence

import msgspec
from rich.console import Console
from rich.table import Column, Table

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def plain(text: object) -> str:
    """With control characters spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def cell(text: str) -> str:
    """For CSV. A spreadsheet would run what starts like a formula, unless a quote comes first."""
    text = plain(text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def console(*, stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = 10_000  # Nothing is cut or folded in a file.
    return made


def show(*lines: str) -> None:
    for line in lines:
        print(plain(line))


def tell(message: object) -> None:
    print(plain(message), file=sys.stderr)


def show_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*(Column(header, overflow="fold") for header in headers), box=None)
    for row in rows:
        table.add_row(*map(plain, row))
    console().print(table)


def show_json(result: object) -> None:
    print(json.dumps(msgspec.to_builtins(result), indent=2))
