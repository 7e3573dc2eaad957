"""Opens one task's labelled images, wherever they are kept."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from bns.core.errors import DataError
from bns.core.limits import MAX_CLASSES
from bns.data.discover.readings import discover, read_frame
from bns.data.files import Tree, existing
from bns.data.formats.frames import frame_table
from bns.data.groups import find_groups
from bns.data.labels import class_name, class_order
from bns.data.limits import check_count
from bns.data.listing import Listing
from bns.data.memory import read_dataset, read_pair
from bns.data.parts import part_named
from bns.data.samples import Part, Parts, Reading, ReadOptions, Request, Sample
from bns.data.spelling import matching, one_name_each
from bns.data.unclear import read_or_offer, summary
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
            samples = read_pair(*data) if is_pair else read_dataset(data)  # type: ignore[misc]
            read = partial(_in_memory, samples)
        parts, notes = read_or_offer(lambda chosen: _parts(read(chosen), chosen, origin), request)
        if options.group is not None:
            parts = find_groups(parts, options.group, root, notes)
        listings = {part: Listing(origin, members) for part, members in parts.items()}
        yield Dataset(name, listings, tuple(notes))


def _in_memory(samples: list[Sample], request: Request) -> Reading:
    if request.include or request.exclude or request.labels:
        raise DataError("--include, --exclude and --labels choose among files. Leave them out.")
    return Reading(samples, "the labels given")


def _parts(reading: Reading, request: Request, origin: str) -> tuple[Parts, list[str]]:
    check_count(origin, len(reading.samples))
    notes = list(reading.notes)
    parts = _labelled_parts(one_name_each(reading.samples, request, notes), origin, notes)
    if request.classes is not None:
        parts = _keep_classes(parts, request.classes, origin)
    if len(classes := _classes(*parts.values())) > MAX_CLASSES:
        raise DataError(
            f"{origin} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that the labels are class names, or divide the task."
        )
    return parts, [f"Read {summary(parts)}, from {reading.source}.", *notes]


def _task_name(path: Path) -> str | None:
    path = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)
    name = path.name if path.is_dir() else Path(re.sub(r"\.(gz|xz|bz2)$", "", path.name)).stem
    if part_named(re.sub(r"-\d+-of-\d+.*|[-.]images[-.]idx.*", "", name)):
        name = path.parent.name
    return name or None


def _classes(*parts: list[Sample]) -> set[str]:
    return {sample.label for samples in parts for sample in samples if sample.label}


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
        if learned and part in parts and learned.isdisjoint(theirs := _classes(parts[part])):
            del parts[part]
            notes.append(
                f"Left out the {part} part: the train part has none of its classes "
                f"({some(class_order(theirs))})."
            )
    return {part: parts[part] for part in ("all", "train", "val", "test") if part in parts}


def _keep_classes(parts: Parts, classes: Iterable[str], origin: str) -> Parts:
    present = _classes(*parts.values())
    wanted = {matching(class_name(name, "--classes") or "", present) for name in classes}
    if not wanted or wanted - present:
        raise DataError(
            f"{origin} has no class {some(class_order(wanted - present)) or 'without a name'}. "
            f"Choose among: {some(class_order(present), 20)}."
        )
    kept = {part: [s for s in samples if s.label in wanted] for part, samples in parts.items()}
    return {part: samples for part, samples in kept.items() if samples}
