"""Arrays, tensors, PIL images and torch-style Datasets, known by what they can do."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from PIL import Image

from bns.core.errors import DataError
from bns.core.label_sets import split
from bns.data.files import File
from bns.data.labels import ClassNames, from_flags, name_labels
from bns.data.limits import MAX_LOADED_BYTES, check_bytes, check_count
from bns.data.prepare import UnreadableError
from bns.data.samples import Sample, Source


class Given(NamedTuple):
    """Images, and their labels as they came: an iterator can be read only once."""

    samples: list[Sample]
    values: list[Any]
    where: str
    names: ClassNames = ()

    def labelled(self, multi_label: bool | None) -> list[Sample]:
        rows = from_flags([v if v is None or isinstance(v, list) else [v] for v in self.values])
        if multi_label:  # As `predict` joins them.
            rows = [
                split(v) if isinstance(v, str) else r
                for v, r in zip(self.values, rows, strict=True)
            ]
        named = name_labels(rows, self.where, self.names, multi_label)
        pairs = zip(self.samples, named, strict=True)
        return [one._replace(label=label) for one, its in pairs for label in its or (None,)]


def read_pair(images: Any, labels: Any) -> Given:
    if not all(map(_has_rows, (images, labels))):
        raise DataError("A pair must be (images, labels), each an array, a tensor or a list.")
    if len(images) != len(labels):
        raise DataError(
            f"There are {len(images):,} images but {len(labels):,} labels. "
            "Give a pair (images, labels) with one label for each image."
        )
    check_count("The array", len(images))
    samples = [sample_of(image, f"images[{row}]") for row, image in enumerate(as_array(images))]
    return Given(samples, [*map(_plain, as_array(labels))], "The list of labels")


def read_dataset(dataset: Any) -> Given:
    names = _class_names(dataset)

    def unpacked(row: int, item: Any) -> tuple[Sample, Any]:
        name = f"dataset[{row}]"
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise DataError(f"{name} is a {type(item).__name__}. It must be (image, label).")
        return sample_of(item[0], name), _plain(item[1])

    def fetch_again(row: int, label: Any) -> Source:
        sample, now = unpacked(row, _item(dataset, row))
        if now != label:
            raise DataError(f"{sample.name} changes its label between reads. Make it fixed.")
        return sample.fetch()

    labels = []
    samples = []
    held = 0
    for row, item in enumerate(items(dataset)):
        sample, label = unpacked(row, item)
        labels.append(label)
        if hasattr(dataset, "__iter__"):  # It may not be able to start again.
            source = sample.fetch()
            held += np.asarray(source).nbytes
            check_bytes("The dataset", held, MAX_LOADED_BYTES)
            check_count("The dataset", row + 1)
        else:  # Holding every photo at full size could fill the memory.
            sample = sample._replace(fetch=partial(fetch_again, row, label))
        samples.append(sample)
    return Given(samples, labels, "The dataset", names)


def items(dataset: Any) -> Iterator[Any]:
    if not isinstance(dataset, Mapping | bytes):
        if isinstance(dataset, Sequence | np.ndarray):
            return iter(dataset)
        if hasattr(dataset, "__iter__"):
            return map(_copied, dataset)  # An iterator may fill the same buffer again.
        if hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__"):
            return (_item(dataset, row) for row in range(len(dataset)))
    raise DataError(
        f"Images cannot be read from a {type(dataset).__name__}. Give a path, arrays or a Dataset."
    )


def is_path(value: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


def as_array(value: Any) -> Any:
    """Tensors and their like as NumPy arrays, and anything else as it is."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value  # NumPy has none.
    return np.asarray(value) if hasattr(value, "__array__") and not is_path(value) else value


def sample_of(image: Any, name: str, label: str | None = None) -> Sample:
    if is_path(image):
        return Sample.of_file(File(Path(image)), label)
    if isinstance(image, Image.Image):
        return Sample(name, label, partial(_loaded, image))
    values = _channels_last(image, name)
    return Sample(name, label, lambda: values)


def _has_rows(value: Any) -> bool:
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0 and not is_path(value)


def _loaded(image: Image.Image) -> Source:
    """Reads a lazily opened file here, since threads could meet on the same object."""
    try:
        image.load()
    except (OSError, ValueError, AssertionError) as error:
        return UnreadableError(str(error) or "its file was closed")
    return image


def _channels_last(image: Any, name: str) -> np.ndarray:
    try:
        values = np.asarray(as_array(image))
    except ValueError as error:
        raise DataError(f"{name} has rows of different lengths. Give a full array.") from error
    if values.dtype.kind not in "buif":
        raise DataError(f"{name} is no image. Give an array of numbers, a PIL image or a path.")
    if values.ndim == 2:
        return values
    if values.ndim == 3 and (values.shape[0] in (1, 3, 4)) != (values.shape[2] in (1, 3, 4)):
        return values if values.shape[2] in (1, 3, 4) else values.transpose(1, 2, 0)
    raise DataError(
        f"{name} has the shape {values.shape}, in which height, width and channels cannot be told. "
        "Give each image as (H, W), (H, W, C) or (C, H, W), with 1, 3 or 4 channels."
    )


def _plain(label: Any) -> Any:
    """As Python's own values, and any collection as a list."""
    label = as_array(label)
    label = label.tolist() if isinstance(label, np.ndarray) else label
    return [*map(_plain, label)] if isinstance(label, list | tuple | set | frozenset) else label


def _class_names(dataset: Any) -> ClassNames:
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # torch's Subset
        dataset = dataset.dataset
    if hasattr(dataset, "cumulative_sizes"):  # torch's ConcatDataset
        first, *others = map(_class_names, dataset.datasets)
        if any(names != first for names in others):
            raise DataError("The joined datasets number their classes differently. Make them one.")
        return first
    if getattr(dataset, "target_transform", None) is not None:
        return ()  # The numbers no longer count the names.
    if isinstance(numbers := getattr(dataset, "class_to_idx", None), Mapping):
        if len(names := {number: name for name, number in numbers.items()}) < len(numbers):
            raise DataError("The dataset's class_to_idx gives two names one number. Keep one.")
        return names
    listed = getattr(dataset, "classes", None)
    if isinstance(listed, Mapping):
        return listed if 0 in listed or 1 in listed else {n: name for name, n in listed.items()}
    return dict(enumerate(listed)) if isinstance(listed, Iterable) else ()


def _item(dataset: Any, row: int) -> Any:
    try:
        return dataset[row]
    except OSError as error:
        raise DataError(f"dataset[{row}] cannot be read: {error}. Repair or remove it.") from error


def _copied(item: Any) -> Any:
    if isinstance(item, tuple | list):
        return tuple(map(_copied, item))
    item = as_array(item)
    return item.copy() if isinstance(item, np.ndarray) else item
