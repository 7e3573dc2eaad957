"""Which files hold labels, and what each of them says."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from bns.core.errors import DataError
from bns.core.text import to_text
from bns.data.discover.columns import read_table
from bns.data.discover.folders import PATH_SOURCES
from bns.data.discover.scope import Scope, matcher
from bns.data.files import IMAGE_SUFFIXES, File, reading
from bns.data.formats import tables
from bns.data.formats.containers import find_containers
from bns.data.formats.parquet import is_parquet, parquet_table
from bns.data.formats.records import json_table
from bns.data.formats.tables import Table, text_rows, with_header, workbook_rows
from bns.data.labels import NO_LABEL, class_name
from bns.data.parts import part_mentioned, part_of_file
from bns.data.paths import names_a_file
from bns.data.samples import Part, Reading, Request, Sample
from bns.data.unclear import Choice, UnclearError
from bns.data.wording import glob_of, left_out, some

_JSON, _WORKBOOKS = (".json", ".jsonl", ".ndjson"), (".xlsx", ".xlsm")
_UNREAD = (".xls", ".ods", ".numbers", ".mat", ".xml", ".yaml", ".yml")
_OF_ANY_USE = (".txt", ".json", ".xml", ".yaml", ".yml", ".mat")
_TABLES = (".csv", ".tsv", ".txt", ".lst", *_JSON, *_WORKBOOKS, *_UNREAD)
_OF_LABELS = re.compile(r"label|(annot|truth)(?!.*\.txt)|^(metadata|train)\.(csv|jsonl)", re.I)
_OF_NAMES = re.compile(r"(class|label|synset|categor|names).*\.(txt|csv|tsv|json)$", re.IGNORECASE)
_NUMBERED = re.compile(r"(\d+)[\s,;:]+(.+)|(.+?)\s*[\t,;:]\s*(\d+)")
_IMAGE_SUFFIX = re.compile("|".join(map(re.escape, IMAGE_SUFFIXES)), re.IGNORECASE)
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "mac_roman", "cp932", "gbk", "cp949")


class Listed(NamedTuple):
    """What one table or data file says."""

    samples: list[Sample]
    source: str
    file: File
    glob: str
    """What `--labels` chooses it by."""
    part: Part | None


def read_label_files(scope: Scope, by_folder: Mapping[str, str], notes: list[str]) -> list[Listed]:
    """A file of labels that cannot be used is an error, unless it only has the test part."""
    tree, listed = scope.tree, []
    others = [tree.single] if tree.single else scope.others()
    files = others if tree.single else _candidates(others, scope)
    for file in files:
        part, glob = part_of_file(file, tree), glob_of([tree.within(file)])
        try:
            readings = _read(file, scope, by_folder)
        except DataError as error:
            if part == "test" and (by_folder or any(part_of_file(f, tree) != part for f in files)):
                notes.append(f"Left out the test part. {error}")
                continue
            own = getattr(error, "choices", [])[:7]
            without: list[Choice] = [{"labels": "folders"}, *[{"exclude": (glob,)}] * (not own)]
            choices = own if tree.single else own + without
            raise UnclearError(str(error), choices) from None
        for samples, source, _ in (one for one in readings if one.samples):
            sheet = f"#{source.rpartition('#')[2]}" if len(readings) > 1 else ""
            its_part = part_mentioned(sheet) or part
            listed.append(Listed(samples, source, file, glob + sheet, its_part))
    if not listed and (scope.request.label_column or scope.request.image_column):
        raise DataError(f"{tree.root} holds no table with labels. Leave out the column's name.")
    used = {one.file for one in listed}
    notes += left_out([f for f in others if f not in used], "file", "of other kinds")
    return listed


def _candidates(others: list[File], scope: Scope) -> list[File]:
    tree, chosen = scope.tree, scope.request.labels
    if len(dicom := [f for f in others if f.path.suffix.lower() == ".dcm"]) > len(tree.images):
        raise DataError(f"{dicom[0]} is DICOM, and .dcm files are not read. Convert them to PNG.")
    if chosen in PATH_SOURCES:
        return []
    if chosen and chosen != "tables":
        is_chosen = matcher([chosen.partition("#")[0]])
        if not (others := [file for file in others if is_chosen(tree.within(file))]):
            raise DataError(f"--labels '{chosen}' is no file, nor one of {some(PATH_SOURCES, 4)}.")
    _, data_files = find_containers(list(filter(scope.is_chosen, others))) or (None, [])
    if data_files and not tree.images:
        return data_files
    # Boxes and captions lie in a file for each image. A submission's labels are made up.
    stems = {file.path.name.rpartition(".")[0] for file in tree.images} if others else ()
    texts = [f for f in others if f.path.suffix.lower() in _TABLES and f.path.stem not in stems]
    texts = [file for file in texts if "submission" not in file.path.stem.lower()]
    return [*dict.fromkeys(data_files + texts)]


def _read(file: File, scope: Scope, by_folder: Mapping[str, str]) -> list[Reading]:
    """One reading for each of the file's tables that names images."""
    if not is_parquet(file) and (found := find_containers([file])):
        return [Reading(found[0](file, scope.tree, scope.request), str(file))]
    try:
        opened = _tables(file, scope)
    except DataError:
        is_table = file.path.suffix.lower() not in _OF_ANY_USE or _suggests_labels(file)
        if scope.tree.single or (is_table and not _names_in(file, scope)):
            raise
        return []
    readings = [one for table in opened if (one := read_table(table, file, scope, by_folder))]
    for table in () if readings else opened:
        images = table.named(tables.IMAGE_COLUMNS)
        is_labelled = images and (
            table.named(tables.LABEL_COLUMNS) or images != table.named(["id"])
        )
        if scope.tree.single or (
            (is_labelled or _suggests_labels(file)) and not _names_in(file, scope)
        ):
            raise DataError(
                f"{table.name} lists no images in any column ({some(table.header, 20)}). Put the "
                "images beside it, write their names in it, or give --image-column."
            )
    return [_with_names(one, file, scope) for one in readings]


def _tables(file: File, scope: Scope) -> list[Table]:
    suffix, request = file.path.suffix.lower(), scope.request
    is_listed = partial(names_a_file, table=file, tree=scope.tree)
    if is_parquet(file):
        return [parquet_table(file, scope.tree)]
    if suffix in _UNREAD or suffix not in _TABLES:
        raise DataError(
            f"{file} cannot be read: {suffix or 'such'} files are no source of labelled images. "
            "Unpack an archive first, and save labels as CSV."
        )
    if suffix in _WORKBOOKS:
        sheets = workbook_rows(file)
        titles = [*filter(matcher([(request.labels or "").partition("#")[2] or "*"]), sheets)]
        return [with_header(sheets[t], f"{file}#{t}", request, is_listed) for t in titles]
    text, code_page = _text(file, request)
    name = f"{file} (in {code_page})" if code_page else str(file)
    if suffix in _JSON:
        return [json_table(text, name, in_lines=suffix != ".json")]
    separator, rows = text_rows(text, name)
    table = with_header(rows, name, request, is_listed)
    return [replace(table, name=f"{name} (separated by spaces)") if separator == " " else table]


def _text(file: File, request: Request) -> tuple[str, str | None]:
    try:
        return to_text(file.read(), request.encoding, "cp1252")
    except (ValueError, LookupError) as error:
        raise UnclearError(
            f"{file} is in an unknown encoding. Save it as 'CSV UTF-8', or give --encoding.",
            [] if request.encoding else [{"encoding": name} for name in _CODE_PAGES],
        ) from error


def _suggests_labels(file: File) -> bool:
    """Whether its name or its start does. Prose may name any number of images."""
    with reading(file), file.open() as stream:
        head = stream.read(2**16).replace(b"\0", b"").decode("latin-1")
    is_prose = file.path.suffix.lower() == ".txt"
    named = len(_IMAGE_SUFFIX.findall(head)) > max(2, is_prose * head.count("\n") / 2)
    return named or '"annotations"' in head or bool(_OF_LABELS.search(file.path.name))


def _with_names(found: Reading, file: File, scope: Scope) -> Reading:
    """Numbers take their names from a file beside the table, unless the task has the numbers."""
    labels, request = {s.label for s in found.samples if s.label} - {NO_LABEL}, scope.request
    is_numbers = labels and all(map(str.isdecimal, labels)) and not labels & request.known
    for other in scope.tree.beside(file) if is_numbers and request.class_names != "exact" else ():
        if names := _names_in(other, scope):
            if unnamed := sorted(label for label in labels if int(label) not in names):
                raise UnclearError(
                    f"{other} has no name for the label {unnamed[0]} of {file}. Add one; the "
                    "lines of a plain list count from 0.",
                    [{"class_names": "exact"}],
                )
            named = {label: class_name(names[int(label)], other) for label in labels}
            samples = [s._replace(label=named.get(s.label or "", s.label)) for s in found.samples]
            return Reading(samples, f"{found.source}, named by {other}")
    return found


def _names_in(file: File, scope: Scope) -> dict[int, str]:
    """The name of each number, if the file is a list of classes, with or without their numbers."""
    if not _OF_NAMES.search(file.path.name) or scope.is_excluded(file):
        return {}
    text, _ = _text(file, scope.request)
    if not (lines := [line.strip() for line in text.splitlines() if line.strip()]):
        return {}
    with suppress(ValueError, TypeError):
        listed = json.loads(text)
        pairs = listed.items() if isinstance(listed, dict) else enumerate(listed)
        lines = [f"{key},{value}" for key, value in pairs]
    found = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    if len(found) >= max(2, len(lines) - 1):  # All but a header.
        names = {int(match[1] or match[4]): (match[2] or match[3]).strip('"') for match in found}
    else:
        # "a1 cat" and "a2 cat" are rows of a table, and "n0144 tench" is a name.
        ends = [line.split()[-1] for line in lines if re.match(r"\S*\d", line)]
        is_table = len(set(ends)) < 0.7 * len(ends) or names_a_file(
            text.split()[0], file, scope.tree
        )
        names = {} if is_table or file.path.suffix.lower() != ".txt" else dict(enumerate(lines))
    # In a table of labels, numbers or names repeat.
    is_list = len({*names.values()}) >= len(lines) - 1 and not _IMAGE_SUFFIX.search(text)
    return names if is_list else {}
