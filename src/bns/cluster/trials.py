"""Trains a round's candidates side by side."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import fields, is_dataclass
from functools import cache

import ray
import torch

from bns.cluster.pool import Pool
from bns.core.errors import DamagedFileError
from bns.core.plan import Materials
from bns.core.route import Arrays, Digest, Weights
from bns.search.executor import Executor, Journal
from bns.search.lesson import Lesson
from bns.search.trial import Outcome, Trial
from bns.search.workbench import Workbench


class RayExecutor(Executor):
    def __init__(self, workbench: Workbench, journal: Journal | None, pool: Pool) -> None:
        self._pool = pool
        super().__init__(workbench, journal)
        self._bench = pool.share(_RemoteBench, workbench.lesson, workbench.materials, pool.device)
        self._weights: dict[Digest, ray.ObjectRef] = {}

    def _hardware(self) -> tuple[str, int]:
        return self._pool.device.type, self._pool.threads

    def _train(
        self, trials: Sequence[Trial], on_progress: Callable[[float], None]
    ) -> Iterator[tuple[int, Outcome]]:
        calls = [
            (trial, {d: self._offer(d) for d in digests_in((self.workbench.materials, trial))})
            for trial in trials
        ]
        return self._pool.map(_RemoteBench.run, self._bench, calls)

    def _offer(self, digest: Digest) -> ray.ObjectRef:
        """A node fetches these weights when one of its trials first uses them."""
        if digest not in self._weights:
            try:
                self._weights[digest] = ray.put(self.workbench.lookup(digest))
            except DamagedFileError as error:  # As in one process, it matters only if they do.
                self._weights[digest] = ray.put(error)
        return self._weights[digest]


class _RemoteBench:
    def __init__(self, lesson: Lesson, materials: Materials, device: torch.device) -> None:
        # A node's workers share one read-only copy of the images, which no training writes to.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        self._offered: dict[Digest, ray.ObjectRef] = {}
        self._workbench = Workbench(lesson, materials, cache(self._lookup), device)

    def run(self, trial: Trial, weights: Mapping[Digest, ray.ObjectRef]) -> Outcome:
        self._offered.update(weights)
        return self._workbench.run(trial)

    def _lookup(self, digest: Digest) -> Arrays:
        found = ray.get(self._offered[digest])
        if isinstance(found, DamagedFileError):
            raise found
        return deepcopy(found)


def digests_in(value: object) -> Iterator[Digest]:
    """Of all the weights that a value names, however deep."""
    if isinstance(value, Weights):
        yield value.digest
    elif is_dataclass(value):
        yield from digests_in([getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, tuple | list | Mapping):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from digests_in(part)
