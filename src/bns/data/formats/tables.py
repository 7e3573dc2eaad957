"""The one table of rows that all labels are read into, and the tables that people type."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from bns.core.errors import DataError
from bns.core.text import from_cell
from bns.data.files import IMAGE_SUFFIXES, File, is_image_name, reading
from bns.data.labels import NUMBER, ClassNames
from bns.data.limits import MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS, check_count
from bns.data.samples import ReadOptions, Source
from bns.data.wording import some

Row = list[str]
HEAD = 50
"""Rows enough to see the separator, the header and what a column holds."""
IMAGE_COLUMNS = (
    *("filename", "filepath", "file", "path", "image", "img", "imagepath", "imagename"),
    *("imagefile", "imageid", "imgpath", "imgname", "imgid", "idcode", "id"),
)
FIRST_LABEL_COLUMNS = ("label", "finelabel", "labels")
LABEL_COLUMNS = (
    *(*FIRST_LABEL_COLUMNS, "class", "classes", "classname", "classid", "classlabel", "labelname"),
    *("category", "target", "choice", "species", "breed", "diagnosis"),
)
_PATH_FIRST = re.compile(rf"(.*?({'|'.join(map(re.escape, IMAGE_SUFFIXES))}))\s+(.*)", re.I)


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    header: Sequence[str]
    column: Callable[[int], Sequence[Any]]
    """The cells at a position. Never asked of a column of `pictures`."""
    class_names: Mapping[str, ClassNames] = field(default_factory=dict)
    """By the column's name."""
    pictures: Mapping[int, Sequence[Callable[[], Source]]] = field(default_factory=dict)
    """The columns that hold images themselves, and not their paths."""

    def texts(self, column: int, most: int | None = None) -> list[str]:
        return ["" if cell is None else str(cell).strip() for cell in self.column(column)[:most]]

    def named(self, keys: Sequence[str]) -> list[int]:
        return [index for index, name in enumerate(self.header) if column_key(name) in keys]

    def usual_pictures(self) -> list[int]:
        return [i for i in self.named(("image", "img")) if i in self.pictures] or [*self.pictures]


def column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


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


def text_rows(text: str, name: str) -> tuple[str, list[Row]]:
    """The separator, and the rows of delimited text or of a "path label" list."""
    check_count(name, text.count("\n") - HEAD)

    def rows(separator: str, strict: bool = False) -> Iterator[Row]:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            yield from _filled(map(_split_at_spaces, lines) if separator == " " else reader)
        except csv.Error as error:
            raise DataError(
                f"{name}, line {reader.line_num}: {error}. Check the quotation marks up to there."
            ) from error

    def fit(separator: str) -> tuple[int, bool, int]:
        head = [row for row in islice(rows(separator), HEAD) if len(row) > 1]
        names = max(map(_usual_names, head), default=0) if separator != " " else 0
        return names, any(is_image_name(cell) for row in head for cell in row), len(head)

    separator = max("\t;,| ", key=fit)
    return separator, list(rows(separator, strict=True))


def workbook_rows(file: File) -> dict[str, list[Row]]:
    """The rows of each sheet."""
    import openpyxl

    too_large = DataError(f"{file} is past the limit for a workbook. Save it as CSV.")
    sheets: dict[str, list[Row]] = {}
    cells, failures = 0, (ValueError, LookupError, TypeError, SyntaxError)
    with reading(file, *failures), file.open() as stream, warnings.catch_warnings(action="ignore"):
        if sum(e.file_size for e in zipfile.ZipFile(stream).infolist()) > MAX_WORKBOOK_BYTES:
            raise too_large
        for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Writers misstate them.
            rows = sheets[sheet.title] = []
            for row in sheet.iter_rows(values_only=True):
                if (cells := cells + max(len(row), 4)) > MAX_WORKBOOK_CELLS:
                    raise too_large
                rows += _filled([["" if cell is None else str(cell) for cell in row]])
    return sheets


def with_header(
    rows: list[Row], name: str, options: ReadOptions, is_listed: Callable[[str], bool]
) -> Table:
    """Finds the header, if there is one. `is_listed` tells whether a cell names an image."""
    given = filter(None, (options.image_column, options.label_column, options.group))
    own = [column_key(column) for column in given if not column.isdigit()]
    first = next((i for i, row in enumerate(rows) if any(map(is_image_name, row))), None)
    if first is None and any(names := [_usual_names(row, own) for row in rows[:HEAD]]):
        first = names.index(max(names)) + 1
    elif first is None:
        first = next((i for i, row in enumerate(rows[:HEAD]) if any(map(is_listed, row))), 0)
    # Titles may come before the header, and rows without an image after it.
    above = [i for i, row in enumerate(rows[:first]) if any(row[1:])]
    at = max(above, key=lambda i: (_usual_names(rows[i], own), i), default=None)
    if at is None:
        body = rows[first:]
        header = [str(number + 1) for number in range(max(map(len, body[:HEAD]), default=0))]
    else:
        header, body = rows[at], [row for row in rows[at + 1 :] if row != rows[at]]
    for end in (0, -1) if any(is_image_name(cell) for row in body[:HEAD] for cell in row) else ():
        if not any(map(is_image_name, body[end])) and not any(map(is_listed, body[end][:1])):
            del body[end]  # A row of units, or of totals.
    width = max((index + 1 for index, title in enumerate(header) if title), default=0)
    if wide := next((row for row in body if any(row[width:]) and any(map(is_listed, row))), None):
        raise DataError(
            f"{name}: the row {some(wide, 8)} has more cells than the header. Give each image "
            "one label, name every column, and quote cells that contain the separator."
        )
    columns = [[row[i] if i < len(row) else "" for row in body] for i in range(width)]
    return Table(name, header[:width], columns.__getitem__)


def _usual_names(row: Row, own: Sequence[str] = ()) -> int:
    usual = (*IMAGE_COLUMNS, *LABEL_COLUMNS, *own)
    return sum(column_key(cell) in usual for cell in row) if any(row[1:]) else 0


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return filter(any, ([from_cell(cell.strip()) for cell in row] for row in rows))


def _split_at_spaces(line: str) -> Row:
    """A path and a label may both hold spaces, so only an extension or a number ends a cell."""
    if listed := _PATH_FIRST.match(line := line.strip()):
        rest = listed[3].split()
        return [listed[1], *(rest if NUMBER.fullmatch(rest[0]) else re.split("  +", listed[3]))]
    if line.startswith("#") or is_image_name(line):
        return line.split(maxsplit=1) if re.match(r"\d+\s.*/", line) else [line]
    return line.split()
