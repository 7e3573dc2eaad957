"""CSV and TSV files that list images and their labels."""

import csv
import io
from collections import defaultdict
from itertools import islice
from typing import NamedTuple

from bns.core.errors import DataError
from bns.data.files import File, Tree, is_image_name
from bns.data.groups import group_column, group_name, wants_column
from bns.data.labels import (
    LABEL_COLUMNS,
    check_written_labels,
    class_name,
    column_key,
    multi_label,
    named_column,
    unclear_column,
    usual_label_column,
)
from bns.data.listed import listed_sample
from bns.data.parts import part_named
from bns.data.samples import Part, ReadOptions, Sample
from bns.data.wording import some

_IMAGE_COLUMNS = (
    *("filename", "filepath", "file", "path", "image", "img", "imagepath", "imagename"),
    *("imagefile", "imageid", "imgpath", "imgname", "idcode", "id"),
)
_PART_COLUMNS = ("split", "set", "subset", "part", "partition", "dataset", "datasets", "usage")
_ON, _OFF = {"1", "1.0", "1,0", "true"}, {"0", "0.0", "0,0", "false", ""}
_HEAD = 50
"""Rows enough to see the separator and the header."""


class NoManifestError(DataError):
    """The table is about something else than images."""


class _Table(NamedTuple):
    header: list[str]
    columns: list[tuple[str, ...]]


def is_manifest(file: File) -> bool:
    # Kaggle's sample submission has the form of a manifest, and made-up labels.
    is_table = file.path.suffix.lower() in (".csv", ".tsv")
    return is_table and "samplesubmission" not in column_key(file.path.stem)


def read_manifest(file: File, tree: Tree, options: ReadOptions, guess: bool = True) -> list[Sample]:
    """With `guess`, the only other column holds the labels whatever its name."""
    table = _parse(file, options)
    image = _image_column(table, file, tree, options)
    part, parts = _parts(table, file)
    others = [i for i, cells in enumerate(table.columns) if i not in (image, part) and any(cells)]
    group = group_column(table.header, options, file)
    if group is not None and column_key(table.header[group]) not in LABEL_COLUMNS:
        others = [index for index in others if index != group]
    labels = _labels(table, others, file, options, guess)
    check_written_labels(labels, file)

    given = defaultdict(set)
    samples = []
    for listed, label, its_part in zip(table.columns[image], labels, parts, strict=True):
        samples.append(listed_sample(listed, label, file, tree, its_part))
        if listed and label:
            given[samples[-1].name].add(label)
    # A few images with two labels are slips, which cleaning reports.
    several = [name for name, its_labels in given.items() if len(its_labels) > 1]
    if len(several) > max(2, len(given) / 10):
        raise multi_label(file, f"{several[0]}: {some(sorted(given[several[0]]))}")
    if group is None:
        return samples
    cells = zip(samples, table.columns[group], strict=True)
    return [sample._replace(group=group_name(cell)) for sample, cell in cells]


def _parse(file: File, options: ReadOptions) -> _Table:
    try:
        text = file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{file} is not in UTF-8 ({error}). Save it as 'CSV UTF-8'.") from error
    known = {*_IMAGE_COLUMNS, *LABEL_COLUMNS}
    known |= {column_key(name) for name in (options.image_column, options.label_column) if name}
    if options.group and wants_column(options.group):
        known.add(column_key(options.group))

    def rows(separator: str, most: int | None = None) -> list[list[str]]:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=not most)
        try:
            stripped = ([cell.strip() for cell in row] for row in reader)
            return list(islice(filter(any, stripped), most))
        except csv.Error as error:
            raise DataError(
                f"{file}, line {reader.line_num}: {error}. Check the quotation marks up to there."
            ) from error

    def known_names(row: list[str]) -> int:
        return sum(column_key(cell) in known for cell in row) if len(row) > 1 else 0

    def fit(separator: str) -> tuple[int, int]:
        head = [row for row in rows(separator, _HEAD) if len(row) > 1]
        return max(map(known_names, head), default=0), sum(any(map(is_image_name, r)) for r in head)

    table = rows(max("\t;,|", key=fit))
    first = next((i for i, row in enumerate(table) if any(map(is_image_name, row))), _HEAD)
    above = [i for i, row in enumerate(table[:first]) if len(row) > 1 and any(row[1:])]
    # Titles may come before the header, and rows without an image after it.
    at = max(above, key=lambda i: (known_names(table[i]), i), default=None)
    if at is None:
        body = table[first:] or table[1:]
        header = [str(number + 1) for number in range(len(body[0]) if body else 0)]
    else:
        header, body = table[at], [row for row in table[at + 1 :] if row != table[at]]
    if not body:
        raise NoManifestError(f"{file} lists no images. Give it a row for each, with its label.")
    width = max(index + 1 for index, name in enumerate(header) if name)
    if wide := next((row for row in body if any(row[width:])), None):
        raise DataError(
            f"{file}: the row {some(wide, 8)} has more cells than the header. Give each image "
            "one label, name every column, and quote cells that contain the separator."
        )
    padded = ((row + [""] * width)[:width] for row in body)
    return _Table(header[:width], list(zip(*padded, strict=True)))


def _image_column(table: _Table, file: File, tree: Tree, options: ReadOptions) -> int:
    if options.image_column:
        return named_column(table.header, options.image_column, file)
    usual = [i for i, name in enumerate(table.header) if column_key(name) in _IMAGE_COLUMNS]
    found = [i for i, cells in enumerate(table.columns) if any(map(is_image_name, cells[:_HEAD]))]
    if not found:  # Kaggle lists names without their extension.
        found = [i for i in usual if any(tree.find(c, file) for c in table.columns[i][:_HEAD])]
    if not found:
        raise NoManifestError(
            f"{file}: no column names image files ({some(table.header, 20)}). "
            "Put the images beside it, or name the column with --image-column."
        )
    if len(found) > 1 and len(preferred := [i for i in found if i in usual]) == 1:
        return preferred[0]
    if len(found) > 1:
        raise unclear_column("image", [table.header[i] for i in found], file)
    return found[0]


def _parts(table: _Table, file: File) -> tuple[int | None, list[Part]]:
    for index, (name, cells) in enumerate(zip(*table, strict=True)):
        parts = [part for cell in cells if (part := part_named(cell))]
        if column_key(name) in _PART_COLUMNS and parts:
            if len(parts) < len(cells):
                odd = next(cell for cell in cells if not part_named(cell))
                raise DataError(
                    f"{file}: the column {name!r} holds {odd!r}. Use only train, val or test."
                )
            return index, parts
    return None, ["all"] * len(table.columns[0])


def _labels(
    table: _Table, others: list[int], file: File, options: ReadOptions, guess: bool
) -> list[str | None]:
    names = [table.header[index] for index in others]
    if options.label_column:
        column = named_column(table.header, options.label_column, file)
    elif (usual := usual_label_column(names, file)) is not None:
        column = others[usual]
    elif not others or usual_label_column(table.header, file) is not None:
        return [None] * len(table.columns[0])
    elif (one_hot := _one_hot(table, others, file)) is not None:
        return one_hot
    else:
        # pandas writes its index as a column without a name.
        named = [index for index in others if column_key(table.header[index]) not in ("", "id")]
        if not guess and group_column(table.header, options, file) is not None:
            return [None] * len(table.columns[0])  # The table is there for its groups.
        if len(named) != 1 or not guess:
            raise unclear_column("label", names, file)
        column = named[0]
    return [class_name(cell, file) for cell in table.columns[column]]


def _one_hot(table: _Table, others: list[int], file: File) -> list[str | None] | None:
    flags = [i for i in others if {cell.lower() for cell in table.columns[i]} <= _ON | _OFF]
    if len(flags) < 2:
        return None
    rows = [
        [table.header[i] for i, cell in zip(flags, cells, strict=True) if cell.lower() in _ON]
        for cells in zip(*(table.columns[i] for i in flags), strict=True)
    ]
    if len(flags) < len(others) and any(len(row) != 1 for row in rows):
        return None  # They may be attributes, beside a column of labels.
    if several := next((row for row in rows if len(row) > 1), None):
        raise multi_label(file, some(several))
    # "Unlabeled" is a column of Roboflow's.
    return [class_name(row[0], file) if row and row != ["Unlabeled"] else None for row in rows]
