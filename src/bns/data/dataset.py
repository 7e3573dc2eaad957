"""Opens one task's labelled images, wherever they are kept."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from bns.core.errors import DataError
from bns.core.limits import MAX_CLASSES
from bns.data.files import Tree, existing
from bns.data.groups import find_groups
from bns.data.labels import class_name, class_order
from bns.data.layout import read_tree
from bns.data.limits import check_count
from bns.data.listing import Listing
from bns.data.memory import read_dataset, read_pair
from bns.data.parts import part_named
from bns.data.samples import Part, ReadOptions, Sample
from bns.data.wording import left_out, some


class Indexed(Protocol):
    def __getitem__(self, index: int, /) -> Any: ...


Data: TypeAlias = str | os.PathLike[str] | tuple[Any, Any] | Indexed | Iterable[Any]
"""A path, a pair (images, labels), or a torch-style Dataset of (image, label)."""

_DEFAULTS = ReadOptions()


@dataclass(frozen=True)
class Dataset:
    name: str | None
    """The default name of the task."""
    parts: dict[Part, Listing]
    """Never empty, nor is any part. Either "all" alone, or some of the other three."""
    notes: tuple[str, ...]
    """What was left out, and why."""


@contextmanager
def open_dataset(data: Data, options: ReadOptions = _DEFAULTS) -> Iterator[Dataset]:
    """Reads names and labels. Pixels are read by the parts, inside the `with` block."""
    notes: list[str] = []
    with ExitStack() as stack:
        name, origin, root = None, "The data", None
        if isinstance(data, str | os.PathLike):
            path = existing(data)
            name, origin = _task_name(path), str(path)
            tree = stack.enter_context(closing(Tree(path)))
            samples, root = read_tree(tree, options, notes), tree.root
        elif isinstance(data, tuple) and len(data) == 2:
            samples = read_pair(*data)
        else:
            samples = read_dataset(data)
        check_count(origin, len(samples))
        parts = _labelled_parts(samples, origin, notes)
        if options.classes is not None:
            parts = _keep_classes(parts, options.classes, origin)
        notes += _check_classes(_classes(*parts.values()), origin)
        if options.group is not None:
            parts = find_groups(parts, options.group, root, notes)
        listings = {part: Listing(origin, members) for part, members in parts.items()}
        yield Dataset(name, listings, tuple(notes))


def _task_name(path: Path) -> str | None:
    path = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)
    name = path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
    if part_named(re.sub(r"-\d+-of-\d+.*|[-.]images[-.]idx.*", "", name)):
        name = path.parent.name
    return name or None


def _classes(*parts: list[Sample]) -> set[str]:
    return {sample.label for samples in parts for sample in samples if sample.label}


def _labelled_parts(
    samples: list[Sample], origin: str, notes: list[str]
) -> dict[Part, list[Sample]]:
    parts: dict[Part, list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.label:
            parts[sample.part].append(sample)
    if not samples:
        raise DataError(f"{origin} holds no images. Give at least two for each class.")
    if not parts or ("train" not in parts and any(sample.part == "train" for sample in samples)):
        raise DataError(
            f"{origin} has no labels for its images, such as {samples[0].name}. Put each class in "
            "a folder of its own, or list the images and their labels in a CSV file."
        )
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


def _keep_classes(
    parts: dict[Part, list[Sample]], classes: Iterable[str], origin: str
) -> dict[Part, list[Sample]]:
    wanted = {class_name(name, "The choice of classes") or "" for name in classes}
    present = _classes(*parts.values())
    if not wanted or wanted - present:
        raise DataError(
            f"{origin} has no class {some(class_order(wanted - present)) or 'without a name'}. "
            f"Choose among: {some(class_order(present), 20)}."
        )
    kept = {part: [s for s in samples if s.label in wanted] for part, samples in parts.items()}
    return {part: samples for part, samples in kept.items() if samples}


def _check_classes(classes: set[str], origin: str) -> list[str]:
    if len(classes) > MAX_CLASSES:
        raise DataError(
            f"{origin} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that the labels are class names, or divide the task."
        )
    spellings = defaultdict(list)
    for name in class_order(classes):
        if len(name) > 1:  # Single letters differ in earnest.
            spellings[name.casefold()].append(name)
    alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    return [f"Classes that differ only in letter case stay apart: {some(alike)}."] if alike else []
