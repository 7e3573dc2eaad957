"""Labels as text: their order, and which targets are no classes at all."""

import ast
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from bns.core.errors import DataError
from bns.data.unclear import Choice, UnclearError
from bns.data.wording import some

ClassNames = Sequence[object] | Mapping[int, object]
"""A dataset's own name for each number."""
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#(N/[AD]|NV|(REF|VALUE|NUM|NULL|DIV/0)!|NAME\?)")
_JOINED = re.compile(r"\w\s*[;|]\s*\w|^\[.*,.*\]$|^\d+( \d+)+$")
_MOST_GRADES = 20
"""Up to this many repeated values, such as 0.5, 1.0 and 1.5, are grades and so classes."""


class _NoLabel(str):
    """The empty set of labels. Unlike None, it is an answer, and so counts as true."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return True


NO_LABEL = _NoLabel()


class SeveralLabelsError(Exception):
    """The data is plainly multi-label, and is to be read again as that from the start."""


def class_order(labels: Iterable[str]) -> tuple[str, ...]:
    """The distinct names in natural order, so that "2" comes before "10"."""

    def key(name: str) -> tuple[list[object], str]:
        runs = re.split(r"0*([0-9]+)", name.casefold())
        return [(len(run), run) if index % 2 else run for index, run in enumerate(runs)], name

    return tuple(sorted(set(labels), key=key))


def class_name(value: object, where: object, names: ClassNames = ()) -> str | None:
    """A label as text, or None for no label. A whole number is looked up in `names`, if any."""
    if isinstance(value, list | tuple) and len(value) == 1:
        return class_name(value[0], where, names)
    if value is None or value != value:  # NaN
        return None
    if isinstance(value, float):
        if not value.is_integer():
            raise _continuous(where, [value])
        value = int(value)
    if isinstance(value, int) and names:
        if value in (names if isinstance(names, Mapping) else range(len(names))):
            return class_name(str(names[value]), where)
        if value < 0:
            return None
        raise DataError(
            f"{where} has the label {value}, but only {len(names)} class names, and none for it. "
            "Correct the label or the names."
        )
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if not isinstance(value, str | int):
        raise DataError(f"{where} has a {type(value).__name__} as a label. Give text or a number.")
    name = unicodedata.normalize("NFC", str(value)).strip()
    if re.search("[\ud800-\udfff]", name):
        raise DataError(f"{where}: the class name {name!a} is not in UTF-8. Rename it.")
    return None if not name or _SPREADSHEET_ERROR.fullmatch(name) else name


def name_labels(
    rows: Sequence[Sequence[object] | None],
    where: object,
    names: ClassNames,
    multi_label: bool | None,
    choices: Sequence[Choice] = (),
) -> list[list[str]]:
    """Each row's labels as text. A row that is None has not been labelled.

    `choices` are the ways to read the rows as one label each, if they have several.
    """
    named = [
        [*dict.fromkeys(filter(None, (class_name(v, where, names) for v in row or ())))]
        for row in rows
    ]
    if multi_label:
        return [its or [NO_LABEL] * (row is not None) for row, its in zip(rows, named, strict=True)]
    if several := next((its for its in named if len(its) > 1), None):
        if multi_label is None:
            raise SeveralLabelsError
        raise UnclearError(
            f"{where} gives an image several labels ({some(several, 8)}). "
            "Keep one for each image, or leave out --no-multi-label.",
            choices,
        )
    return named


def from_flags(rows: Sequence[Any]) -> list[Any]:
    """Rows of 0 and 1 that are all as long become the places of their ones. Others stay."""
    given = [row for row in rows if row is not None]
    lengths = {len(row) for row in given}
    if len(lengths) != 1 or max(lengths) < 2 or any(v not in (0, 1) for r in given for v in r):
        return list(rows)
    return [row and [place for place, flag in enumerate(row) if flag] for row in rows]


def labels_in(cell: Any) -> Sequence[object]:
    """All the labels in a table's cell, which may be a list, as JSON or Python writes one."""
    if isinstance(cell, str) and cell.startswith(("[", '{"choices"')):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            cell = ast.literal_eval(cell)
    cell = cell.get("choices", cell) if isinstance(cell, dict) else cell
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return cell if isinstance(cell, list | tuple) else [cell]


def check_written_labels(names: Collection[str], rows: int, where: object) -> None:
    """Refuses a column's distinct names if they are measurements."""
    numbers = [name for name in names if NUMBER.fullmatch(name)]
    is_varied = len(numbers) > min(_MOST_GRADES, max(2, rows / 2))
    if is_varied and any(re.search(r"[.,]\d*[1-9]", number) for number in numbers):
        raise _continuous(where, numbers)


def look_joined(names: Collection[str], tags: bool) -> list[str]:
    """Those of a column's distinct names that may each be several labels."""
    # In "fox, red" and "fox, grey", what follows a comma never comes first.
    firsts = {name.partition(",")[0].strip() for name in names}
    joined = [
        name
        for name in names
        if _JOINED.search(name)
        or (
            not NUMBER.fullmatch(name)
            and any(tags or n.strip() in firsts for n in name.split(",")[1:])
        )
    ]
    # A name that only adds words to another may be chance, as "blue green" beside "blue".
    words = {frozenset(name.split()): name for name in names}
    longer = [
        name
        for own, name in words.items()
        if (len(own) > 1 and (tags or all(word in names for word in own)))
        or (len(own) > 2 and any(own - {word} in words for word in own))
    ]
    return [*joined, *longer] if joined or len(longer) > 1 else []


def split_cells(cells: Sequence[str], known: Collection[str], tags: bool) -> list[list[str]]:
    """At the first kind of separator that the column has. A class of the task stays whole."""
    new, names = {*cells} - {*known}, {*cells, *known}
    marks = [mark for mark in ";|," if any(mark in cell for cell in new)]
    # A space is more often part of a name.
    spaced = (cell.split() for cell in new if " " in cell)
    if tags or look_joined(names, tags) or any(map(names.issuperset, spaced)):
        marks.append(" ")
    return [cell.strip("[]").split(marks[0]) if marks and cell in new else [cell] for cell in cells]


def one_or_several(where: object, example: str, known: Collection[str]) -> UnclearError:
    """A stored task that is asked this has one label for each image."""
    return UnclearError(
        f"{where} may be multi-label: {example}.",
        [*[{"multi_label": True}] * (not known), {"multi_label": False}],
    )


def _continuous(where: object, examples: Collection[object]) -> DataError:
    return DataError(
        f"{where} has continuous targets ({some(examples)}), and bns learns classes. "
        "Group the values into named ranges."
    )
