"""What a table says: which columns hold the images, their labels, their parts and their groups."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from bns.core.errors import DataError
from bns.data.discover.scope import Scope
from bns.data.files import File, is_image_name
from bns.data.formats import tables
from bns.data.formats.tables import HEAD, Table, column_key, named_column
from bns.data.groups import group_name, wants_column
from bns.data.labels import (
    NUMBER,
    check_written_labels,
    from_flags,
    labels_in,
    look_joined,
    name_labels,
    one_or_several,
    split_cells,
)
from bns.data.parts import part_mentioned, part_named
from bns.data.paths import locate, names_a_file
from bns.data.prepare import UnreadableError
from bns.data.samples import Part, Reading, Request, Sample
from bns.data.unclear import UnclearError
from bns.data.wording import some

Columns = tuple[int, ...]
"""One column of labels, or several that are one-hot."""
_PART_COLUMNS = ("split", "set", "subset", "part", "partition", "dataset", "datasets", "usage")
_ON = re.compile(r"1([.,]0+)?(e\+?0+)?|true", re.IGNORECASE).fullmatch
_OFF = re.compile(r"0([.,]0+)?(e\+?0+)?|false|", re.IGNORECASE).fullmatch
_DATE = re.compile(r"\d+-[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d+|\d+([-/.])\d+\1\d{2,4}( 00:00:00)?")


def image_column(table: Table, request: Request, is_listed: Callable[[str], bool]) -> int | None:
    """None if the table is about something else."""
    usual = table.named(tables.IMAGE_COLUMNS)
    if not (found := table.usual_pictures()):
        heads = [set(table.texts(index, HEAD)) - {""} for index in range(len(table.header))]
        found = [i for i, head in enumerate(heads) if sum(map(is_image_name, head)) > len(head) / 3]
        # Kaggle lists names without their extension. Numbers in other columns fit by chance.
        found = found or [index for index in usual if any(map(is_listed, heads[index]))]
        labels = table.named(tables.LABEL_COLUMNS)
        for index, head in enumerate(() if found else heads):
            may_fit = index not in labels if labels else not all(map(NUMBER.fullmatch, head))
            found += [index] * (may_fit and sum(map(is_listed, head)) > len(head) / 2)
    if (name := request.image_column) and (found or table.named([column_key(name)])):
        return named_column(table.header, name, table.name)
    if len(found := [index for index in found if index in usual] or found) > 1:
        raise _unclear("image", table, [(index,) for index in found])
    return found[0] if found else None


def read_table(
    table: Table, file: File, scope: Scope, by_folder: Mapping[str, str]
) -> Reading | None:
    """None if the table names no images. `by_folder` has the labels that class folders give."""
    request, header = scope.request, table.header
    image = image_column(table, request, partial(names_a_file, table=file, tree=scope.tree))
    if image is None:
        return None
    groups = None
    rest = [index for index in range(len(header)) if index != image and index not in table.pictures]
    named = _named_labels(table, rest, request)
    if request.group and (request.group in header or wants_column(request.group)):
        group = named_column(header, request.group, table.name)
        groups, rest = list(map(group_name, table.column(group))), [i for i in rest if i != group]
    rest = [index for index in rest if not any(index in columns for columns in named)]
    part, parts = _parts(table, rest, has_labels=bool(named) or len(rest) > 1)
    candidates = named or _candidates(table, [index for index in rest if index != part])
    labels = _labels(table, candidates[0], request) if len(named) == 1 else []

    if image in table.pictures:
        rows = enumerate(table.pictures[image])
        found = {row: Sample(f"{table.name}#{row}", None, fetch) for row, fetch in rows}
    else:
        found = _located(table, image, file, scope, labels, parts)
    in_folders = {row: label for row, s in found.items() if (label := by_folder.get(s.name))}
    if not found or (in_folders and not named and _adds_nothing(table, candidates, in_folders)):
        candidates = []
    if len(candidates) > 1 or (in_folders and not named and [*map(len, candidates)] == [1]):
        raise _unclear("label", table, candidates)
    labels = labels or (_labels(table, candidates[0], request) if candidates else [])
    samples = []
    for row, (name, _, fetch, *_) in found.items():
        its_part, its_group = parts[row] if parts else "all", groups[row] if groups else None
        for label in [*(labels[row] if labels else ())] or (None,):
            samples.append(Sample(name, label, fetch, its_part, its_group))
    if request.multi_label is None:
        _check_repeats(samples, table, request)
    title = _title(table, candidates[0]) if candidates else ""
    return Reading(samples, f"the column {title!r} of {table.name}")


def _located(
    table: Table, column: int, file: File, scope: Scope, labels: list[list[str]], parts: list[Part]
) -> dict[int, Sample]:
    """By row, without the images that are left out."""
    cells, own = table.texts(column), part_mentioned(file.path.name)

    def hints(row: int) -> tuple[str | None, Part | None]:
        return next(iter(labels[row]), None) if labels else None, parts[row] if parts else own

    found, samples = locate(cells, file, scope.tree, hints, scope.is_photo), {}
    if len(table.header) > 1 and all(isinstance(one, UnreadableError) for one in found):
        raise DataError(f"No row of {table.name} leads to an image. Of {cells[0]!r}: {found[0]}.")
    for row, one in enumerate(found):
        if isinstance(one, UnreadableError):
            name = cells[row] or f"{table.name}: a row without an image"
            samples[row] = Sample(name, None, partial(lambda error: error, one))
        elif one and scope.is_chosen(one):
            samples[row] = Sample.of_file(one)
    return samples


def _named_labels(table: Table, rest: list[int], request: Request) -> list[Columns]:
    """The columns of which an option, their name or their type says that they hold labels."""
    if name := request.label_column:
        is_one = table.named([column_key(name)])
        names = [name] if is_one else next(csv.reader([name], skipinitialspace=True))
        return [tuple(named_column(table.header, one, table.name) for one in names)]
    is_numbered = request.known and all(map(NUMBER.fullmatch, request.known))
    usual = table.named([] if is_numbered else ["labelname"])
    usual = usual or table.named(tables.FIRST_LABEL_COLUMNS)
    usual = usual or table.named(tables.LABEL_COLUMNS + ("y",) * (not table.named(["x"])))
    usual = usual or [index for index in rest if table.header[index] in table.class_names]
    return [(index,) for index in usual if index in rest]


def _parts(table: Table, rest: list[int], has_labels: bool) -> tuple[int | None, list[Part]]:
    for index in rest:
        name, key = table.header[index], column_key(table.header[index])
        if isinstance(next(iter(table.column(index)), None), list | dict):
            continue
        cells = table.texts(index)
        flag = re.fullmatch("is(.+?)(?:img|image)?", key)  # As fastai's is_valid.
        if has_labels and flag and (own := part_named(flag[1])) and _is_flag(cells):
            other: Part = "test" if own == "train" else "train"
            return index, [own if _ON(cell) else other for cell in cells]
        meanings = {cell: part_named(cell) for cell in set(cells)}
        if len(set(meanings.values()) - {None}) > (key not in _PART_COLUMNS):
            if odd := sorted(cell for cell, part in meanings.items() if not part):
                raise DataError(
                    f"{table.name}: the column {name!r} holds {odd[0]!r}. Use train, val or test."
                )
            return index, [meanings[cell] or "all" for cell in cells]
    return None, []


def _is_flag(cells: Sequence[str]) -> bool:
    return all(_ON(cell) or _OFF(cell) for cell in set(cells))


def _candidates(table: Table, rest: list[int]) -> list[Columns]:
    """Of columns whose names say nothing, all that could hold classes."""
    # pandas writes its index as a column without a name.
    cells = {i: table.texts(i) for i in rest if column_key(table.header[i]) not in ("", "id")}
    flags = tuple(index for index, column in cells.items() if any(column) and _is_flag(column))
    one_hot = [flags] if len(flags) > 1 else []
    singles = [(i,) for i, column in cells.items() if any(column) and not (one_hot and i in flags)]
    return singles + one_hot


def _adds_nothing(table: Table, candidates: list[Columns], in_folders: dict[int, str]) -> bool:
    """Whether a column only repeats the class folders, or none could be a task in their place."""
    is_rival = False
    for first, *others in candidates:
        cells = table.texts(first)
        pairs = {(cells[row], label) for row, label in in_folders.items()}
        values, classes = map(set, zip(*pairs, strict=True))
        if not others and len(pairs) == len(values) == len(classes):
            return True
        is_rival |= bool(others) or 1 < len(values) < len(in_folders) or bool(values & classes)
    return not is_rival


def _labels(table: Table, columns: Columns, request: Request) -> list[list[str]]:
    """For each row, however many it has."""
    if len(columns) > 1:
        header = [table.header[index] for index in columns]
        for index in columns if request.multi_label else ():  # It would pass for a no.
            if odd := [cell for cell in table.texts(index) if not _is_flag([cell])]:
                name = table.header[index]
                raise DataError(f"{table.name}: the column {name!r} holds {odd[0]!r}. Use 1 or 0.")
        flagged = [
            # "Unlabeled" is a column of Roboflow's.
            [n for n, cell in zip(header, row, strict=True) if _ON(cell) and n != "Unlabeled"]
            if any(row)
            else None
            for row in zip(*map(table.texts, columns), strict=True)
        ]
        each = [{"label_column": name} for name in header]
        return name_labels(flagged, table.name, (), request.multi_label, each)

    title, cells = _title(table, columns), table.column(columns[0])
    names, tags = table.class_names.get(title, ()), column_key(title) == "tags"
    rows: list[Any] = [None if cell is None else labels_in(cell) for cell in cells]
    if table.pictures:  # Hugging Face's mark for no label.
        rows = [None if row == [-1] else row for row in rows]
    if request.multi_label:
        rows = _several_in(cells, rows, request.known, tags)
    labels = name_labels(
        rows if names else from_flags(rows), table.name, names, request.multi_label
    )
    if {"probability", "suggested"} & {*table.header}:
        labels = _as_predicted(table, labels, request.known)
    if request.class_names != "exact" and not names:
        new = dict.fromkeys(label for row in labels for label in row if label not in request.known)
        check_written_labels(new, len(labels), table.name)
        if request.multi_label is None and (joined := look_joined(new, tags)):
            example = f"{joined[0]!r} could be one name or several labels"
            raise one_or_several(table.name, example, request.known)
    return labels


def _several_in(
    cells: Sequence[Any], rows: list[Any], known: frozenset[str], tags: bool
) -> list[Any]:
    """Splits the cells that are text. An empty one means no label, where the column has labels."""
    texts = {
        row: cell.strip()
        for row, cell in enumerate(cells)
        if rows[row] == [cell] and isinstance(cell, str)
    }
    if not known and not any(cell not in (None, "") for cell in cells):
        return [None] * len(rows)
    # Beside lists, which can be empty, a missing value is an image that nobody has labelled.
    has_lists = any(isinstance(cell, list | dict) for cell in cells)
    rows = [
        [] if cell is None and not has_lists else row for cell, row in zip(cells, rows, strict=True)
    ]
    if any(isinstance(cell, str) and row != [cell] for cell, row in zip(cells, rows, strict=True)):
        return rows  # Lists are written out, so any other text is one name.
    for row, names in zip(texts, split_cells([*texts.values()], known, tags), strict=True):
        rows[row] = names
    return rows


def _as_predicted(table: Table, labels: list[list[str]], known: frozenset[str]) -> list[list[str]]:
    """A CSV that bns wrote, in which a spreadsheet may have made 7 of 007, or a date of 1-2."""
    if any(len(set(table.texts(index)) - {""}) > 1 for index in table.named(["task"])):
        raise DataError(f"{table.name} holds the answers of several tasks. Keep the rows of one.")
    numbers, restored = defaultdict(list), {}
    for name in filter(NUMBER.fullmatch, known):
        numbers[float(name.replace(",", "."))].append(name)
    for label in {label for row in labels for label in row} - known if known else ():
        if _DATE.fullmatch(label):
            raise DataError(
                f"{table.name} has the label {label!r}, a date that a spreadsheet may have made of "
                "a class name. Import the answers again, with the column of labels as text."
            )
        if NUMBER.fullmatch(label) and len(same := numbers[float(label.replace(",", "."))]) == 1:
            restored[label] = same[0]
    return [[restored.get(label, label) for label in row] for row in labels]


def _check_repeats(samples: list[Sample], table: Table, request: Request) -> None:
    given = defaultdict(set)
    for sample in samples:
        if sample.label:
            given[sample.name].add(sample.label)
    # A few images with two labels are slips, which cleaning reports.
    several = [name for name, labels in given.items() if len(labels) > 1]
    if len(several) > max(2, len(given) / 10):
        example = f"its rows call {several[0]} {some(sorted(given[several[0]]))}"
        raise one_or_several(table.name, example, request.known)


def _title(table: Table, columns: Columns) -> str:
    names = [table.header[index] for index in columns]
    return ",".join(f'"{name}"' if "," in name and len(names) > 1 else name for name in names)


def _unclear(kind: str, table: Table, candidates: Sequence[Columns]) -> UnclearError:
    titles = [_title(table, columns) for columns in candidates]
    return UnclearError(
        f"{table.name}: cannot tell which column, if any, holds the {kind}s "
        f"({some([*map(repr, titles)], 20)}). Name it with --{kind}-column.",
        [{f"{kind}_column": title} for title in titles],
    )
