"""Runs a frozen pretrained trunk for a patch head, unless the model has kept its features."""

from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from bns.core.arrays import digest_of
from bns.core.images import Images
from bns.core.route import Architecture, Digest, Layer, Lookup
from bns.core.spill import release
from bns.networks.build import load_trunk
from bns.networks.network import Trunk
from bns.training.batches import as_input, chunk_rows
from bns.training.hardware import has_bf16, mixed_precision, place

_BATCH = 4
"""Batches are padded to one size, so that an image's features do not depend on the others."""

Run = Callable[[Iterator[Tensor]], Iterator[Tensor]]
"""From chunks of pixels to their features."""


class KeptFeatures(Protocol):
    def __contains__(self, key: Digest) -> bool: ...

    def get(self, key: Digest) -> np.ndarray | None: ...

    def put(self, key: Digest, image: bytes, features_F: np.ndarray) -> None: ...


class Reader:
    """Its features are large, so they wait on the CPU in half precision."""

    def __init__(
        self,
        architecture: Architecture,
        layers: Sequence[Layer],
        reads: Sequence[int],
        lookup: Lookup,
        device: torch.device,
    ) -> None:
        self._trunk = place(Trunk(load_trunk(architecture, layers, lookup), reads), device).eval()
        self._device = device
        self._batch = _BATCH if device.type == "cpu" else chunk_rows(architecture.size)

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        padded = pad(pixels.to(self._device), (*[0] * 7, -len(pixels) % self._batch))
        with mixed_precision(self._device):
            pieces = [self._trunk(as_input(x)).half() for x in padded.split(self._batch)]
        return torch.cat(pieces)[: len(pixels)].cpu()


def read_through(
    kept: KeptFeatures, images: Images, name: object, device: torch.device, run: Run
) -> Iterator[Tensor]:
    """Each image's features, as one row. `name` identifies the trunk and what is read of it."""
    hardware = device.type, has_bf16(device), torch.backends.cpu.get_cpu_capability()
    prefix = digest_of(repr((name, hardware, version("bns"), torch.__version__)).encode())
    keys = []
    for pixels in images.pixels:
        keys.append(digest_of(prefix.encode() + pixels.tobytes()))
        release()

    def computed(rows: Sequence[int]) -> Iterator[Tensor]:
        step = chunk_rows(images.pixels.shape[-1])
        chunks = (images.pixels[rows[start : start + step]] for start in range(0, len(rows), step))
        for features_NF in run(map(torch.from_numpy, chunks)):
            release()
            yield from features_NF

    known = [key in kept for key in keys]
    missing = computed([row for row, is_known in enumerate(known) if not is_known])
    for row, key in enumerate(keys):
        if known[row] and (found_F := kept.get(key)) is not None:
            yield torch.tensor(found_F)[None]
        else:
            features_F = next(computed([row]) if known[row] else missing)
            kept.put(key, images.hashes[row].item(), features_F.numpy())
            yield features_F[None]
