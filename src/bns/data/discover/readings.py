"""Sets what the paths say beside what the files of labels say. Exactly one reading may remain."""

from collections import defaultdict
from dataclasses import replace

from bns.core.errors import DataError
from bns.data.discover.columns import read_table
from bns.data.discover.folders import BY_NAMES, read_paths
from bns.data.discover.label_files import Listed, read_label_files
from bns.data.discover.scope import Scope
from bns.data.files import File, Tree
from bns.data.formats.idx import is_idx
from bns.data.formats.leaf import is_leaf
from bns.data.formats.tables import Table
from bns.data.samples import Part, Reading, Request, Sample
from bns.data.unclear import UnclearError
from bns.data.wording import count, left_out, some


def read_frame(table: Table, here: Tree, request: Request) -> Reading:
    if reading := read_table(table, File(here.root / table.name), Scope(here, request), {}):
        return reading
    raise DataError(f"No column of {table.name} holds images or their paths. Give --image-column.")


def discover(tree: Tree, request: Request) -> Reading:
    scope, notes = Scope(tree, request), list[str]()
    if tree.single:
        return _joined(read_label_files(scope, {}, notes), {}, notes)
    photos, doubt = list(filter(scope.is_photo, tree.images)), None
    try:
        paths = read_paths(photos, tree, request)
    except UnclearError as error:  # A table may settle it, and still needs the parts.
        doubt, paths = error, read_paths(photos, tree, replace(request, labels="top-folders"))
    by_path = {sample.name: sample for sample in paths.samples}
    by_folder = {sample.name: sample.label for sample in paths.samples if sample.label}
    if doubt or paths.source == BY_NAMES or len(set(by_folder.values())) < 2:
        by_folder = {}  # Any table says more than these.
    notes += scope.notes()
    rows = _joined(listed := read_label_files(scope, by_folder, notes), by_path, notes)
    labelled = [row for row in rows.samples if row.label]
    in_folders = [row for row in labelled if row.name in by_folder]
    differing = [row for row in in_folders if by_folder[row.name] != row.label]

    if not labelled or (in_folders and not differing):  # Tables give only parts and groups.
        if doubt:
            raise doubt
        for row in rows.samples:
            if known := by_path.get(row.name):
                by_path[row.name] = row._replace(label=row.label or known.label)
        notes += left_out([r.name for r in labelled if r.name not in by_path], "row", "of no image")
        return Reading([*by_path.values()], paths.source, [*notes, *paths.notes])

    # The folders still give the parts that no table gives.
    named, covered = {row.name for row in rows.samples}, {"all", *(row.part for row in labelled)}
    rest = [s for s in paths.samples if s.name in by_folder and s.part not in covered]
    rest = [sample for sample in rest if sample.name not in named]
    named |= {sample.name for sample in rest}
    by_leaf = any(is_leaf(one.file) for one in listed)  # Its rows name files only once decoded.
    unlisted = [name for name in by_path if name not in named and not by_leaf]
    if not request.labels and not request.label_column:
        either = [{"labels": "tables"}, {"labels": "folders"}]
        if (by_folder or doubt) and len(unlisted) > len(named) - len(rest):
            raise UnclearError(f"{count(len(unlisted), 'image')} are not in {rows.source}.", either)
        if {row.label for row in labelled} & {*by_folder.values()} and differing:
            name, label, *_ = differing[0]
            clash = f"{name} lies among {by_folder[name]!r}, but {rows.source} calls it {label!r}."
            raise UnclearError(clash, either)
    source = f"{rows.source}, and {paths.source}" if rest else rows.source
    return Reading(rest + rows.samples, source, notes + left_out(unlisted, "image", "in no table"))


def _joined(listed: list[Listed], by_path: dict[str, Sample], notes: list[str]) -> Reading:
    """The rows of all the files, each with the part that any of them or its folder gives it."""
    parts = {name: sample.part for name, sample in by_path.items() if sample.part != "all"}
    by_part: dict[Part | None, list[Listed]] = defaultdict(list)
    bare: dict[str, Sample] = {}
    for one in listed:
        own = one.part
        rows = [r._replace(part=own) if own and r.part == "all" else r for r in one.samples]
        only_test = all(row.part == "all" and parts.get(row.name) == "test" for row in rows)
        if not any(row.label for row in rows):
            bare |= {row.name: row for row in rows if row.part != "all" or row.name not in bare}
        elif only_test and "train" in parts.values():
            notes.append(f"Left out {one.file}, which may hold answers, as its name has no 'test'.")
        else:
            by_part[one.part].append(one._replace(samples=rows))
    aside = by_part.pop(None, []) if "train" in by_part else []
    notes += left_out([one.file for one in aside], "file", "of no train, val or test part")
    parts |= {name: row.part for name, row in bare.items() if row.part != "all"}

    samples = []
    for members in by_part.values():
        _check_rivals(members)
        for name, label, fetch, part, group in (row for one in members for row in one.samples):
            group = bare[name].group if group is None and name in bare else group
            part = parts.get(name, part) if part == "all" else part
            samples.append(Sample(name, label, fetch, part, group))
    for name in sorted(bare.keys() - {sample.name for sample in samples}):
        samples.append(bare[name]._replace(part=parts.get(name, "all")))
    return Reading(samples, some([one.source for ones in by_part.values() for one in ones]), notes)


def _check_rivals(members: list[Listed]) -> None:
    """Several files of one part must be pieces of one set."""

    def contents(one: Listed) -> tuple[set[str], set[str | None], object]:
        samples = [sample for sample in one.samples if sample.label]
        # Shards lie in one folder, and IDX has none.
        is_shard = samples[0].name.startswith(f"{one.file}#")
        place = (one.file if is_idx(one.file) else one.file.path.parent) if is_shard else None
        return {sample.name for sample in samples}, {sample.label for sample in samples}, place

    if len(members) < 2:
        return
    names, classes, places = zip(*map(contents, members), strict=True)
    overlap = sum(map(len, names)) > len(set().union(*names))
    are_apart = len(classes[0]) > 1 and all(map(classes[0].isdisjoint, classes[1:]))
    if overlap or (are_apart and not places[0]) or len(set(places)) > 1:
        # Leaving one out keeps the files of the other parts.
        choices = [{"exclude": (m.glob,)} if m.part else {"labels": m.glob} for m in members]
        reason = f"There are several sets of labels: {some([one.source for one in members])}."
        raise UnclearError(reason, choices)
