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


def class_order(labels: Iterable[str]) -> tuple[str, ...]:
    """The distinct names in natural order, so that "2" comes before "10"."""

    def key(name: str) -> tuple[list[object], str]:
        runs = re.split(r"0*([0-9]+)", name.casefold())
        return [(len(run), run) if index % 2 else run for index, run in enumerate(runs)], name

    return tuple(sorted(set(labels), key=key))


def class_name(value: object, where: object, names: ClassNames = ()) -> str | None:
    """A label as text, or None for no label. A whole number is looked up in `names`, if any."""
    if isinstance(value, list | tuple):
        return class_name(_only_label(value, where), where, names)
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


def _only_label(values: Sequence[object], where: object) -> object:
    if len(values) == 1:
        return values[0]
    if all(value in (0, 1) for value in values) and values.count(1) <= 1:
        return values.index(1) if 1 in values else None
    raise multi_label(where, values)


def labels_in(cell: Any) -> Sequence[object]:
    """All the labels in a table's cell, which may be a list, as JSON or Python writes one."""
    if isinstance(cell, str) and cell.startswith(("[", '{"choices"')):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            cell = ast.literal_eval(cell)
    cell = cell.get("choices", cell) if isinstance(cell, dict) else cell
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return cell if isinstance(cell, list | tuple) else [cell]


def check_written_labels(names: Collection[str], rows: int, where: object, tags: bool) -> None:
    """Refuses a column's distinct names if they are measurements, or join several labels."""
    numbers = [name for name in names if NUMBER.fullmatch(name)]
    is_varied = len(numbers) > min(_MOST_GRADES, max(2, rows / 2))
    if is_varied and any(re.search(r"[.,]\d*[1-9]", number) for number in numbers):
        raise _continuous(where, numbers)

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
    if joined or len(longer) > 1:
        raise multi_label(where, [*joined, *longer][:1], [{"class_names": "exact"}])


def multi_label(
    where: object, example: Collection[object], choices: Sequence[Choice] = ()
) -> UnclearError:
    return UnclearError(
        f"{where} is multi-label: it gives an image several labels ({some(example, 8)}). "
        "bns learns one class for each image; keep one, or make a task for each label.",
        choices,
    )


def _continuous(where: object, examples: Collection[object]) -> DataError:
    return DataError(
        f"{where} has continuous targets ({some(examples)}), and bns learns classes. "
        "Group the values into named ranges."
    )
