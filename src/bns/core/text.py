"""Reads users' text, and keeps it from acting as an escape code or a formula."""

import csv
import io
import json
import re
from collections.abc import Iterable
from dataclasses import fields

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SPELLED = re.compile(r"\\([nrt]|x[0-9a-f]{2}|u[0-9a-f]{4})")
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_NOT_WESTERN = re.compile("[^\0-\x7f]{3}|[^\0-\x7f\xa0°²³µ\xc0-\xff\u2013\u2014\u2019“”€]")
"""What the text of another script turns into when it is read as Western European."""


def to_text(content: bytes, given: str | None, western: str) -> tuple[str, str | None]:
    """The text, and its code page if it is not Unicode. Raises ValueError or LookupError.

    Only one code page is ever assumed, since a few short labels are too little to tell them apart.
    """
    try:
        return content.decode(json.detect_encoding(content)), None  # By the first bytes.
    except UnicodeDecodeError:
        text = content.decode(given or western)
        if not given and _NOT_WESTERN.search(text):
            raise
        return text, given or western


def plain(text: object) -> str:
    """With control characters spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def from_plain(text: str) -> str:
    """Undoes `plain`. Only a guess, since `\\n` may as well be part of a Windows path."""
    return _SPELLED.sub(lambda found: found[0].encode().decode("unicode_escape"), text)


def cell(text: str) -> str:
    """For CSV. A spreadsheet would run what starts like a formula, unless a quote comes first."""
    text = plain(text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def from_cell(text: str) -> str:
    """Takes off the quote that `cell` puts in front."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def value_cell(value: float | str | None) -> str:
    return f"{value:.6f}" if isinstance(value, float) else cell(value or "")


def to_csv(kind: type, rows: Iterable[object]) -> str:
    """With a column for each field of the dataclass `kind`."""
    columns, text = [field.name for field in fields(kind)], io.StringIO()
    cells = ([value_cell(getattr(row, column)) for column in columns] for row in rows)
    csv.writer(text, lineterminator="\n").writerows([columns, *cells])
    return text.getvalue()
