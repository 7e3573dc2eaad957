"""Decides where a path's labels come from: data files, manifests or class folders."""

from collections.abc import Callable
from functools import partial

from bns.core.errors import DataError
from bns.data.files import File, Tree
from bns.data.folders import read_folders
from bns.data.formats.containers import find_containers
from bns.data.formats.idx import read_idx
from bns.data.formats.leaf import read_leaf
from bns.data.groups import wants_column
from bns.data.manifest import NoManifestError, is_manifest, read_manifest
from bns.data.parts import group_by_part
from bns.data.samples import ReadOptions, Sample
from bns.data.wording import left_out, some

_EXPECTED = (
    "Give a folder or zip with a subfolder of images for each class, a CSV or TSV manifest, or "
    "IDX, CIFAR binary, LEAF or Parquet files. Unpack other archives first."
)


def read_tree(tree: Tree, options: ReadOptions, notes: list[str]) -> list[Sample]:
    if tree.single:
        return _read_file(tree.single, tree, options)
    folder_notes: list[str] = []
    try:
        by_folder = read_folders(tree, folder_notes)
    except DataError:
        if listed := _read_tables(tree, options, notes, guess=True):
            return listed
        raise
    has_classes = len({sample.label for sample in by_folder} - {None}) > 1
    try:
        listed = _read_tables(tree, options, notes, guess=not has_classes)
    except DataError as error:
        names_a_column = options.label_column or options.image_column or wants_column(options.group)
        if not has_classes or names_a_column:
            raise
        notes.append(f"The folders' names are the labels, since a table was of no use. {error}")
        listed = []
    # A table may give the groups where the folders give the labels.
    if groups := {sample.name: sample.group for sample in listed if sample.group is not None}:
        by_folder = [sample._replace(group=groups.get(sample.name, "")) for sample in by_folder]
        if has_classes and not any(sample.label for sample in listed):
            listed = []

    if listed and not (has_classes and _folders_win(by_folder, listed, tree, options)):
        return _combine(by_folder, listed, notes)
    if not by_folder:
        raise DataError(f"{tree.root} holds no images. {_EXPECTED}")
    if options.label_column or options.image_column:
        raise DataError(f"{tree.root} holds no table with labels. Leave out the column's name.")
    notes += folder_notes
    return by_folder


def _read_file(file: File, tree: Tree, options: ReadOptions) -> list[Sample]:
    suffix = file.path.suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        return read_manifest(file, tree, options)
    if suffix == ".json":
        return read_leaf(file, tree, options)
    if found := find_containers([file]):
        return found[0](file, tree, options)
    raise DataError(f"{file} is no set of labelled images. {_EXPECTED}")


def _read_tables(tree: Tree, options: ReadOptions, notes: list[str], guess: bool) -> list[Sample]:
    if not (found := find_containers(tree.files)):
        manifests = [file for file in tree.files if is_manifest(file)]
        read = partial(read_manifest, tree=tree, options=options, guess=guess)
        return _read_parts(manifests, tree, read, notes, _share_a_folder)
    reader, files = found

    def are_rivals(files: list[File]) -> bool:
        """Shards lie in one folder, and IDX has none."""
        return len(files if reader is read_idx else {file.path.parent for file in files}) > 1

    return _read_parts(files, tree, lambda file: reader(file, tree, options), notes, are_rivals)


def _share_a_folder(files: list[File]) -> bool:
    return len({file.path.parent for file in files}) < len(files)


def _read_parts(
    files: list[File],
    tree: Tree,
    read: Callable[[File], list[Sample]],
    notes: list[str],
    are_rivals: Callable[[list[File]], bool],
) -> list[Sample]:
    """`are_rivals` tells alternative sets from the pieces of one."""
    samples: list[Sample] = []
    groups = group_by_part(files, tree)
    notes += left_out(groups.get(None, []), "file", "of no train, val or test part")
    for part in "all", "train", "val", "test":
        try:
            tables = {file: rows for file in groups.get(part, []) if (rows := _rows(file, read))}
            if are_rivals(list(tables)):
                raise DataError(
                    f"{tree.root} holds several sets of labels: {some(tables)}. "
                    "Give the path of the one to use."
                )
        except DataError as error:
            if part != "test" or not samples:
                raise
            notes.append(f"Left out the test part. {error}")
            continue
        for rows in tables.values():
            is_divided = part == "all" or any(row.part != "all" for row in rows)
            samples += rows if is_divided else [row._replace(part=part) for row in rows]
    return samples if any(s.label or s.group for s in samples) or not tree.images else []


def _rows(file: File, read: Callable[[File], list[Sample]]) -> list[Sample]:
    try:
        return read(file)
    except NoManifestError:
        return []


def _folders_win(
    by_folder: list[Sample], listed: list[Sample], tree: Tree, options: ReadOptions
) -> bool:
    """A table that repeats the folders' names may be an old prediction, or cover only some."""
    folder_of = {sample.name: sample.label for sample in by_folder}
    in_test = {sample.name for sample in by_folder if sample.part == "test"}
    if all(sample.part == "all" and sample.name in in_test for sample in listed):
        return True
    if options.label_column or {*folder_of.values()}.isdisjoint(s.label for s in listed if s.label):
        return False
    for name, label, *_ in listed:
        if label and folder_of.get(name) not in (None, label):
            raise DataError(
                f"{name} lies in the folder of {folder_of[name]!r}, but a table in {tree.root} "
                f"calls it {label!r}. Give the table's own path to use it, or move it away."
            )
    return all(sample.part == "all" for sample in listed)


def _combine(by_folder: list[Sample], listed: list[Sample], notes: list[str]) -> list[Sample]:
    """Folders still give the parts that no table gives, and the labels of parts without one."""
    part_of = {sample.name: sample.part for sample in by_folder}
    if any(sample.name in part_of for sample in listed):
        listed = [
            sample._replace(part=part_of.get(sample.name, "all"))
            if sample.part == "all"
            else sample
            for sample in listed
        ]
        taken = {sample.name for sample in listed if sample.label}
        covered = {"all", *(sample.part for sample in listed if sample.label)}
        rest = [s for s in by_folder if s.label and s.part not in covered and s.name not in taken]
        listed += rest
    elif len({sample.label for sample in by_folder}) < 2:  # As with the images that LEAF names.
        return listed
    named = {sample.name for sample in listed}
    notes += left_out([name for name in part_of if name not in named], "image", "in no table")
    return listed
