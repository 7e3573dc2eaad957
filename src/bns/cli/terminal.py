"""Writes to the terminal. Users' text is never markup here."""

import json
import sys
from collections.abc import Iterable, Sequence

import msgspec
from rich.console import Console
from rich.table import Column, Table

from bns.core.text import plain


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
