"""In a multi-label task, an image's label is the set of its classes, written as one text.

Hashing, cleaning and comparing labels then work as they do for one class. The empty set is "".
The functions that take `multi_label` serve both kinds of task.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

SEPARATOR = "; "
NONE_SHOWN = "(no label)"
"""Where an empty text would not be understood."""

Labels = NDArray[np.object_]


def join(names: Iterable[str]) -> str:
    return SEPARATOR.join(sorted(set(names)))


def split(label: str, multi_label: bool = True) -> list[str]:
    return [name for name in label.split(SEPARATOR) if name != ""] if multi_label else [label]


def counts(labels: Iterable[str], multi_label: bool) -> Counter[str]:
    """How many of the labels have each class."""
    return Counter(name for label in labels for name in split(label, multi_label))


def has(labels: Labels, name: str, multi_label: bool) -> NDArray[np.bool_]:
    return np.array([name in split(label, multi_label) for label in labels], bool)


def within(labels: Labels, classes: Collection[str], multi_label: bool) -> NDArray[np.bool_]:
    """Which of the labels name none but these classes."""
    known = set(classes)
    return np.array([known.issuperset(split(label, multi_label)) for label in labels], bool)


def multi_hot(
    labels: Labels, classes: Sequence[str], multi_label: bool = True
) -> NDArray[np.bool_]:
    """(images, classes). A name that is not among the classes is left out."""
    column = {name: index for index, name in enumerate(classes)}
    has_NC = np.zeros((len(labels), len(classes)), bool)
    for row, label in enumerate(labels):
        has_NC[row, [column[name] for name in split(label, multi_label) if name in column]] = True
    return has_NC


def from_multi_hot(has_NC: NDArray[np.bool_], classes: Sequence[str]) -> Labels:
    names_C = np.array(classes, object)
    return np.array([join(names_C[has_C]) for has_C in has_NC], object)


def strata(labels: Labels, multi_label: bool) -> Labels:
    """Each image's rarest class, by which images are dealt out. Most sets are too rare for that."""
    if not multi_label:
        return labels
    sizes = counts(labels, multi_label)
    rarest = (min(split(label), key=sizes.__getitem__, default=NONE_SHOWN) for label in labels)
    return np.array(list(rarest), object)
