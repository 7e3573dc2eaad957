"""Streams after CTrL (Veniat et al., 2021), in which the right source differs from layer to layer.

EuroSAT stands in for SVHN, and CIFAR-100's first ten classes for DTD. A class is named by its
position, so equal names say nothing of whether two tasks are related.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from bns.bench.streams.reading import Reader, TaskImages, require_dataset
from bns.core.errors import DataError
from bns.core.images import Images
from bns.data import class_order, clean

BIG, SMALL, TINY = 400, 40, 5
"""Training images of each class."""
LONG_BIG, LONG_TASKS = 1000, 100
TESTS = 200
"""Of each class, at most."""
_SETS = "cifar10", "mnist", "cifar100", "fashion-mnist", "eurosat"
_RED, _GREEN = (1, 0, 0), (0, 1, 0)


@dataclass(frozen=True)
class Draw:
    dataset: str
    each: int = SMALL
    colour: tuple[int, int, int] | None = None
    """Of the background."""
    shift: int = 0
    """Added to each label."""


def _between(first: Draw, last: Draw) -> list[Draw]:
    return [first, *(Draw(name) for name in _SETS if name != first.dataset), last]


SHORT = {
    "minus": _between(Draw("cifar10", BIG), Draw("cifar10")),
    "plus": _between(Draw("cifar10"), Draw("cifar10", BIG)),
    "in": _between(Draw("mnist", BIG, _RED), Draw("mnist", TINY, _GREEN)),
    "out": _between(Draw("cifar10", BIG), Draw("cifar10", shift=1)),
    "plastic": [*map(Draw, _SETS[1:]), Draw("cifar10", BIG)],
}


def short(draws: Sequence[Draw], root: Path, reader: Reader) -> list[TaskImages]:
    """No image is dealt twice."""
    read, dealt, tasks = _reading(root, reader), dict.fromkeys(_SETS, 0), []
    for draw in draws:
        source, start = read(draw.dataset), dealt[draw.dataset]
        dealt[draw.dataset] += draw.each
        classes = class_order(source.train.labels)[:10]
        rows = [np.flatnonzero(source.train.labels == name)[start:] for name in classes]
        if min(map(len, rows)) < draw.each:
            raise DataError(f"{draw.dataset} has too few training images. Use the whole dataset.")
        tasks.append(_task(source, classes, [one[: draw.each] for one in rows], draw))
    return tasks


def long(root: Path, reader: Reader) -> list[TaskImages]:
    """Five-way tasks, of which ever fewer are big. Every seed gets the same ones."""
    read, rng, tasks = _reading(root, reader), np.random.default_rng(0), []
    for number in range(LONG_TASKS):
        is_big = rng.random() < (0.5, 0.25, 0)[3 * number // LONG_TASKS]
        draw = Draw(str(rng.choice(_SETS)), LONG_BIG if is_big else TINY)
        source = read(draw.dataset)
        classes = rng.permutation(class_order(source.train.labels))[:5].tolist()
        rows = [rng.permutation(np.flatnonzero(source.train.labels == name)) for name in classes]
        tasks.append(_task(source, classes, [one[: draw.each] for one in rows], draw))
    return tasks


def _reading(root: Path, reader: Reader) -> Callable[[str], TaskImages]:
    """The images are in hash order, of which any stretch is a fair sample."""
    paths = {name: require_dataset(root, name, among=_SETS) for name in _SETS}

    @cache
    def read(name: str) -> TaskImages:
        if name != "eurosat":
            parts = reader.parts(paths[name])
            return TaskImages(name, clean(parts.train).images, parts.test)
        images = clean(reader.whole(paths[name])).images  # It has no test part.
        tests_N = np.arange(len(images)) % 5 == 0
        return TaskImages(name, images.take(~tests_N), images.take(tests_N))

    return read


def _task(
    source: TaskImages, classes: Sequence[str], rows: list[np.ndarray], draw: Draw
) -> TaskImages:
    def changed(images: Images, rows: list[np.ndarray]) -> Images:
        images = images.take(np.sort(np.concatenate(rows)))
        targets_N = (images.targets(classes) + draw.shift) % len(classes)
        colour_C11 = np.array(draw.colour or (0, 0, 0), np.uint8)[
            : images.pixels.shape[1], None, None
        ]
        pixels = images.pixels + (255 - images.pixels) * colour_C11
        return replace(images, pixels=pixels, labels=targets_N.astype(str).astype(object))

    tests = [np.flatnonzero(source.test.labels == name)[:TESTS] for name in classes]
    return TaskImages(source.name, changed(source.train, rows), changed(source.test, tests))
