"""Class names: how they are spelled and ordered, and which targets are no classes at all."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from bns.core.errors import DataError
from bns.data.wording import some

_LABEL_COLUMNS = ("label", "finelabel", "labels")
_OTHER_LABEL_COLUMNS = (
    *("class", "classes", "classname", "labelname", "category", "target", "choice", "y"),
    *("species", "breed", "diagnosis"),
)
LABEL_COLUMNS = (*_LABEL_COLUMNS, *_OTHER_LABEL_COLUMNS)
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_MOST_GRADES = 20
"""Up to this many repeated values, such as 0.5, 1.0 and 1.5, are grades and so classes."""


def class_order(labels: Iterable[str]) -> tuple[str, ...]:
    """The distinct names in natural order, so that "2" comes before "10"."""

    def key(name: str) -> tuple[list[object], str]:
        runs = re.split(r"0*([0-9]+)", name.casefold())
        return [(len(run), run) if index % 2 else run for index, run in enumerate(runs)], name

    return tuple(sorted(set(labels), key=key))


def class_name(value: object, where: object, names: Sequence[object] = ()) -> str | None:
    """A label as text, or None for no label. A whole number is a position in `names`, if any."""
    if isinstance(value, list | tuple):
        return class_name(_only_label(value, where), where, names)
    if value is None or value != value:  # NaN
        return None
    if isinstance(value, float):
        if not value.is_integer():
            raise continuous(where, [value])
        value = int(value)
    if isinstance(value, int) and names:
        if value >= len(names):
            raise DataError(
                f"{where} has the label {value}, but only {len(names)} class names. "
                "Correct the label or the names."
            )
        return class_name(str(names[value]), where) if value >= 0 else None
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if not isinstance(value, str | int):
        raise DataError(f"{where} has a {type(value).__name__} as a label. Give text or a number.")
    name = unicodedata.normalize("NFC", str(value)).strip()
    if re.search("[\ud800-\udfff]", name):
        raise DataError(f"{where}: the class name {name!a} is not in UTF-8. Rename it.")
    return name or None


def _only_label(values: Sequence[object], where: object) -> object:
    if len(values) == 1:
        return values[0]
    if all(value in (0, 1) for value in values) and values.count(1) <= 1:
        return values.index(1) if 1 in values else None
    raise multi_label(where, some(values, 8))


def check_written_labels(labels: Sequence[str | None], where: object) -> None:
    """Refuses a column of text that holds measurements, or several labels in a cell."""
    names = dict.fromkeys(filter(None, labels))
    numbers = [name for name in names if _NUMBER.fullmatch(name)]
    is_varied = len(numbers) > min(_MOST_GRADES, max(2, len(labels) / 2))
    if is_varied and any(re.search(r"[.,]\d*[1-9]", number) for number in numbers):
        raise continuous(where, numbers)

    def joins_others(name: str, separator: str) -> bool:
        pieces = [piece.strip() for piece in name.split(separator)]
        return len(pieces) > 1 and all(piece in names for piece in pieces)

    for name in names:
        if re.search(r"\w\s*[;|]\s*\w|^\[.*,.*\]$", name) or (
            name not in numbers[:_MOST_GRADES] and joins_others(name, ",")
        ):
            raise multi_label(where, name)
    # One such name is chance: "blue green" beside "blue" and "green".
    if len(spaced := [name for name in names if joins_others(name, " ")]) > 1:
        raise multi_label(where, spaced[0])


def multi_label(where: object, example: object) -> DataError:
    return DataError(
        f"{where} is multi-label: it gives an image several labels ({example}). "
        "bns learns one class for each image; keep one, or make a task for each label."
    )


def continuous(where: object, examples: Collection[object]) -> DataError:
    return DataError(
        f"{where} has continuous targets ({some(examples)}), and bns learns classes. "
        "Group the values into named ranges."
    )


def column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold())


def named_column(columns: Sequence[str], name: str, where: object) -> int:
    """The position of the column that an option names."""
    found = [index for index, column in enumerate(columns) if column == name] or [
        index for index, column in enumerate(columns) if column_key(column) == column_key(name)
    ]
    if len(found) != 1:
        raise DataError(
            f"{where} has {'several columns' if found else 'no column'} named {name!r}. "
            f"Name one of: {some(columns, 20)}."
        )
    return found[0]


def usual_label_column(columns: Sequence[str], where: object) -> int | None:
    """The position of the column whose name says that it holds the labels."""
    for usual in _LABEL_COLUMNS, _OTHER_LABEL_COLUMNS:
        found = [index for index, column in enumerate(columns) if column_key(column) in usual]
        if len(found) > 1:
            raise unclear_column("label", [columns[index] for index in found], where)
        if found:
            return found[0]
    return None


def unclear_column(kind: str, columns: Sequence[str], where: object) -> DataError:
    return DataError(
        f"{where}: cannot tell which column holds the {kind}s ({some(columns, 20)}). "
        f"Name it with --{kind}-column."
    )
