"""Keeps users' text from acting as an escape code or a formula."""

import re

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def plain(text: object) -> str:
    """With control characters spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def cell(text: str) -> str:
    """For CSV. A spreadsheet would run what starts like a formula, unless a quote comes first."""
    text = plain(text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
