"""The stream `mixed`, which tests whether the right source is found among wrong ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bns.bench.streams.federated import femnist
from bns.bench.streams.reading import Reader, TaskImages, require_dataset
from bns.core.errors import DataError
from bns.core.images import Images
from bns.data import clean

LARGE, SMALL = 4000, 200
_MNIST_TESTS = 1000


def mixed(root: Path, reader: Reader) -> list[TaskImages]:
    find = partial(require_dataset, root, among=("mnist", "femnist", "cifar100"))
    paths = find("cifar100-first20", "cifar100"), find("mnist"), find("femnist")
    cifar, classes = reader.classes(paths[0], 20, 100)
    mnist, digits = reader.classes(paths[1], 10)
    writers = femnist(paths[2], reader, most=2)
    if len(writers) < 2:
        raise DataError(f"{paths[2]} has one LEAF training file. The stream needs the first two.")
    low, high = (_dealer(cifar.of_classes(classes[start : start + 10])) for start in (0, 10))
    numbers = _dealer(replace(mnist, test=mnist.test.take(slice(_MNIST_TESTS))))

    def inverted(images: Images) -> Images:
        return replace(images, pixels=255 - images.pixels)

    def renamed(name: Callable[[int], str]) -> Callable[[Images], Images]:
        return lambda images: replace(
            images, labels=np.array([name(y) for y in images.targets(digits)], dtype=object)
        )

    return [
        low("CIFAR-100 0-9", LARGE),
        numbers("MNIST", LARGE),
        writers[0],
        high("CIFAR-100 10-19", LARGE),
        low("few CIFAR-100 0-9", SMALL),
        _changed(numbers("MNIST inverted", SMALL), inverted),
        _changed(numbers("MNIST renamed", SMALL), renamed(lambda y: digits[(3 * y + 1) % 10])),
        writers[1],
        high("few CIFAR-100 10-19", SMALL),
        _changed(numbers("MNIST parity", SMALL), renamed(lambda y: ("even", "odd")[y % 2])),
    ]


def _dealer(source: TaskImages) -> Callable[[str, int], TaskImages]:
    """Deals each training image once, in hash order, of which any stretch is a fair sample."""
    rest = clean(source.train).images

    def deal(name: str, count: int) -> TaskImages:
        nonlocal rest
        if len(rest) < count:
            raise DataError(f"Too few training images are left for {name}. Use the whole dataset.")
        dealt, rest = rest.take(slice(count)), rest.take(slice(count, None))
        return TaskImages(name, dealt, source.test)

    return deal


def _changed(task: TaskImages, change: Callable[[Images], Images]) -> TaskImages:
    return TaskImages(task.name, change(task.train), change(task.test))
