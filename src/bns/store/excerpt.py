"""The part of a model that some work has read, for workers that cannot see its folder."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from bns.core.route import Arrays, Digest
from bns.store.snapshot import Snapshot


class Excerpt(Snapshot):
    """It keeps whatever is read through it, so a pickled copy can answer the same again."""

    def __init__(self, whole: Snapshot) -> None:
        super().__init__(whole._folder, whole._manifest)
        self._kept: dict[Digest, Arrays] = {}

    def arrays(self, digest: Digest) -> Arrays:
        if digest not in self._kept:
            self._kept[digest] = super().arrays(digest)
        return {name: np.array(array) for name, array in self._kept[digest].items()}

    @contextmanager
    def reading(self) -> Iterator[Snapshot]:
        """So it can stand in for a `Store` that is only read."""
        yield self
