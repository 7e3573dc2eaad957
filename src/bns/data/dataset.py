"""Opens one task's labelled images, wherever they are kept."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from bns.core.errors import DataError
from bns.core.label_sets import SEPARATOR, join
from bns.core.limits import MAX_CLASSES
from bns.data.discover.readings import discover, read_frame
from bns.data.files import Tree, existing
from bns.data.formats.frames import frame_table
from bns.data.groups import find_groups
from bns.data.labels import NO_LABEL, SeveralLabelsError, class_name, class_order
from bns.data.limits import check_count
from bns.data.listing import Listing
from bns.data.memory import Given, read_dataset, read_pair
from bns.data.parts import part_named
from bns.data.samples import Part, Parts, Reading, ReadOptions, Request, Sample
from bns.data.spelling import matching, one_name_each
from bns.data.unclear import Found, read_or_offer, summary
from bns.data.wording import left_out, some


class Indexed(Protocol):
    def __getitem__(self, index: int, /) -> Any: ...


Data: TypeAlias = str | os.PathLike[str] | tuple[Any, Any] | Indexed | Iterable[Any]
"""A path, a pair (images, labels), a DataFrame, or a Dataset of torch or Hugging Face."""

_DEFAULTS = ReadOptions()
_EXPECTED = "Put each class in a folder of its own, or list the images and labels in a CSV file."


@dataclass(frozen=True)
class Dataset:
    name: str | None
    """The default name of the task."""
    parts: dict[Part, Listing]
    """Never empty, nor is any part. Either "all" alone, or some of the other three."""
    notes: tuple[str, ...]
    """How the data was read, and then what was left out and why."""
    multi_label: bool = False
    """If so, each label is a set, as `core.label_sets` writes it."""


@contextmanager
def open_dataset(
    data: Data, options: ReadOptions = _DEFAULTS, known_classes: Iterable[str] = ()
) -> Iterator[Dataset]:
    """Reads names and labels. Pixels are read by the parts, inside the `with` block.

    A label that spells one of a task's `known_classes` in another way takes its name.
    """
    request = Request.of(options, known_classes)
    with ExitStack() as stack:
        name, origin, root = None, "The data", None
        read: Callable[[Request], Reading]
        if isinstance(data, str | os.PathLike):
            path = existing(data)
            tree = stack.enter_context(closing(Tree(path, options.encoding)))
            name, origin, root, read = (
                _task_name(path),
                str(path),
                tree.root,
                partial(discover, tree),
            )
        elif table := frame_table(data):
            here = stack.enter_context(closing(Tree(Path(table.name))))
            read = partial(read_frame, table, here)
        else:
            is_pair = isinstance(data, tuple) and len(data) == 2
            given = read_pair(*data) if is_pair else read_dataset(data)  # type: ignore[misc]
            read = partial(_in_memory, given)
        parts, notes, multi_label = read_or_offer(partial(_parts, read, origin), request)
        if options.group is not None:
            parts = find_groups(parts, options.group, root, notes)
        listings = {part: Listing(origin, members, multi_label) for part, members in parts.items()}
        yield Dataset(name, listings, tuple(notes), multi_label)


def _in_memory(given: Given, request: Request) -> Reading:
    if request.include or request.exclude or request.labels:
        raise DataError("--include, --exclude and --labels choose among files. Leave them out.")
    return Reading(given.labelled(request.multi_label), "the labels given")


def _parts(read: Callable[[Request], Reading], origin: str, request: Request) -> Found:
    try:
        reading = read(request)
    except SeveralLabelsError:
        reading = read(request := replace(request, multi_label=True))
    multi_label = bool(request.multi_label)
    check_count(origin, len({s.name for s in reading.samples} if multi_label else reading.samples))
    notes = list(reading.notes)
    parts = _labelled_parts(one_name_each(reading.samples, request, notes), origin, notes)
    if request.classes is not None:
        parts = _keep_classes(parts, request.classes, origin, multi_label)
    if len(classes := _classes(*parts.values())) > MAX_CLASSES:
        raise DataError(
            f"{origin} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that the labels are class names, or divide the task."
        )
    if multi_label:
        parts = {part: _with_label_sets(samples, origin) for part, samples in parts.items()}
    notes.insert(0, f"Read {summary(parts, multi_label)}, from {reading.source}.")
    return Found(parts, notes, multi_label)


def _with_label_sets(samples: list[Sample], origin: str) -> list[Sample]:
    """Each image once, with all its labels."""
    firsts, names = dict[str, Sample](), defaultdict[str, set[str]](set)
    for sample in samples:
        firsts.setdefault(sample.name, sample)
        names[sample.name] |= {sample.label or NO_LABEL} - {NO_LABEL}
    if odd := [name for name in _classes(samples) if SEPARATOR in name]:
        raise DataError(f"{origin}: {SEPARATOR!r} sets labels apart. Rename the label {odd[0]!r}.")
    return [one._replace(label=join(names[name]) or NO_LABEL) for name, one in firsts.items()]


def _task_name(path: Path) -> str | None:
    path = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)
    name = path.name if path.is_dir() else Path(re.sub(r"\.(gz|xz|bz2)$", "", path.name)).stem
    if part_named(re.sub(r"-\d+-of-\d+.*|[-.]images[-.]idx.*", "", name)):
        name = path.parent.name
    return name or None


def _classes(*parts: list[Sample]) -> set[str]:
    return {sample.label for samples in parts for sample in samples if sample.label} - {NO_LABEL}


def _labelled_parts(samples: list[Sample], origin: str, notes: list[str]) -> Parts:
    parts: Parts = defaultdict(list)
    for sample in samples:
        if sample.label:
            parts[sample.part].append(sample)
    if not samples:
        raise DataError(" ".join([f"{origin} holds no images. {_EXPECTED}", *notes]))
    if not parts or ("train" not in parts and any(sample.part == "train" for sample in samples)):
        lack = f"{origin} has no labels for its images, such as {samples[0].name}. {_EXPECTED}"
        raise DataError(" ".join([lack, *notes]))
    notes += left_out([s.name for s in samples if not s.label], "image", "without a label")
    if "all" in parts and len(parts) > 1:
        parts["train"] += parts.pop("all")
    learned = _classes(parts.get("train", []))
    for part in "val", "test":
        # As with test/unknown/*.jpg, where the folder is only there to please a loader.
        theirs = _classes(parts.get(part, []))
        if learned and theirs and learned.isdisjoint(theirs):
            del parts[part]
            notes.append(
                f"Left out the {part} part: the train part has none of its classes "
                f"({some(class_order(theirs))})."
            )
    return {part: parts[part] for part in ("all", "train", "val", "test") if part in parts}


def _keep_classes(parts: Parts, classes: Iterable[str], origin: str, multi_label: bool) -> Parts:
    present = _classes(*parts.values())
    wanted = {matching(class_name(name, "--classes") or "", present) for name in classes}
    if not wanted or wanted - present:
        raise DataError(
            f"{origin} has no class {some(class_order(wanted - present)) or 'without a name'}. "
            f"Choose among: {some(class_order(present), 20)}."
        )
    if multi_label:  # An image without any of them is still an example of their absence.
        return {
            part: [s if s.label in wanted else s._replace(label=NO_LABEL) for s in samples]
            for part, samples in parts.items()
        }
    kept = {part: [s for s in samples if s.label in wanted] for part, samples in parts.items()}
    return {part: samples for part, samples in kept.items() if samples}
