"""Trains a rung's candidates side by side."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import fields, is_dataclass
from functools import cache, cached_property

import torch

from bns.cluster.pool import Pool
from bns.cluster.workers import Shared
from bns.core.errors import DamagedFileError
from bns.core.route import Architecture, Arrays, Digest, Weights
from bns.search.executor import Executor, Journal
from bns.search.trainer import Trainer
from bns.search.trial import Outcome, TaskData, Trial


class PoolExecutor(Executor):
    def __init__(self, trainer: Trainer, journal: Journal | None, pool: Pool) -> None:
        self._pool = pool
        super().__init__(trainer, journal)
        self._weights: dict[Digest, Shared] = {}

    @cached_property
    def _remote(self) -> Shared:
        """The images are sent only once a worker has to train on them."""
        data, architecture = self.trainer.data, self.trainer.backbone.architecture
        return self._pool.share(_RemoteTrainer, data, architecture, self._pool.device)

    def _hardware(self) -> tuple[str, int]:
        return self._pool.device.type, self._pool.threads

    def _train(
        self, trials: Sequence[Trial], on_progress: Callable[[float], None]
    ) -> Iterator[tuple[int, Outcome]]:
        if self.trainer.backbone.reads and not any(t.plan.trains_layers for t in trials):
            return super()._train(trials, on_progress)  # This process has the heads' features.
        calls = [(trial, {d: self._offer(d) for d in digests_in(trial)}) for trial in trials]
        return self._pool.map(_RemoteTrainer.run, self._remote, calls)

    def _offer(self, digest: Digest) -> Shared:
        """A node fetches these weights when one of its trials first uses them."""
        if digest not in self._weights:
            try:
                self._weights[digest] = self._pool.put(self.trainer.lookup(digest))
            except DamagedFileError as error:  # As in one process, it matters only if they do.
                self._weights[digest] = self._pool.put(error)
        return self._weights[digest]


class _RemoteTrainer:
    def __init__(self, data: TaskData, architecture: Architecture, device: torch.device) -> None:
        # A node's workers share one read-only copy of the images, which no training writes to.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        self._offered: dict[Digest, Shared] = {}
        self._trainer = Trainer(data, architecture, cache(self._lookup), device)

    def run(self, trial: Trial, weights: Mapping[Digest, Shared]) -> Outcome:
        self._offered.update(weights)
        return self._trainer.run(trial)

    def _lookup(self, digest: Digest) -> Arrays:
        found = self._offered[digest].get()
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
