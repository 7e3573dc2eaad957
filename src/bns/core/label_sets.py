"""In a multi-label task, an image's label is the set of its classes, written as one text.

Hashing, cleaning and comparing labels then work as they do for one class. The empty set is "".
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

SEPARATOR = "; "


def join(names: Iterable[str]) -> str:
    return SEPARATOR.join(sorted(set(names)))


def split(label: str) -> list[str]:
    return label.split(SEPARATOR) if label else []


def multi_hot(
    labels: Sequence[str] | NDArray[np.object_], classes: Sequence[str]
) -> NDArray[np.bool_]:
    """(images, classes). A name that is not among the classes is left out."""
    column = {name: index for index, name in enumerate(classes)}
    has_NC = np.zeros((len(labels), len(classes)), bool)
    for row, label in enumerate(labels):
        has_NC[row, [column[name] for name in split(label) if name in column]] = True
    return has_NC


def from_multi_hot(has_NC: NDArray[np.bool_], classes: Sequence[str]) -> NDArray[np.object_]:
    names_C = np.array(classes, object)
    return np.array([join(names_C[has_C]) for has_C in has_NC], object)
