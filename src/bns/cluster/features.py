"""Runs a pretrained network over a task's images on a pool's workers."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from bns.cluster.pool import Pool
from bns.core.route import Architecture, Arrays, Digest, Layer, Lookup
from bns.search.reading import Reader
from bns.search.trainer import Trainer
from bns.search.trial import TaskData


class PoolTrainer(Trainer):
    """A worker gets a chunk of images at a time, so no node needs room for them all."""

    def __init__(
        self,
        data: TaskData,
        architecture: Architecture,
        lookup: Lookup,
        device: torch.device,
        pool: Pool,
    ) -> None:
        super().__init__(data, architecture, lookup, device)
        self._pool = pool

    def _run_reader(
        self, layers: Sequence[Layer], reads: tuple[int, ...], pixels: Iterator[Tensor]
    ) -> Iterator[Tensor]:
        pool, architecture = self._pool, self.backbone.architecture
        weights = {w.digest: self.lookup(w.digest) for layer in layers for w in layer.weights()}
        reader = pool.share(_reader, architecture, layers, reads, weights, pool.device)
        calls = ((chunk.cpu().numpy(),) for chunk in pixels)
        for _, features_NF in pool.map(_read, reader, calls, in_order=True):
            yield torch.from_numpy(features_NF)


def _reader(
    architecture: Architecture,
    layers: Sequence[Layer],
    reads: tuple[int, ...],
    weights: dict[Digest, Arrays],
    device: torch.device,
) -> Reader:
    return Reader(architecture, layers, reads, weights.__getitem__, device)


def _read(reader: Reader, pixels: np.ndarray) -> np.ndarray:
    return reader(torch.tensor(pixels)).numpy()
