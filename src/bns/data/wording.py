"""Phrases for notes and errors."""

import glob
from collections.abc import Collection, Iterable
from itertools import islice


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Collection[object], most: int = 3) -> str:
    shown = ", ".join(map(str, islice(items, most)))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def left_out(names: Collection[object], noun: str, why: str) -> list[str]:
    """A note, or none if nothing was left out."""
    return [f"Left out {count(len(names), noun)} {why}: {some(names)}."] if names else []


def glob_of(steps: Iterable[str]) -> str:
    """Matches just this path from the root of DATA, and is safe between single quotes."""
    return "/" + glob.escape("/".join(steps)).replace("'", "?")
