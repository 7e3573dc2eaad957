"""The outputs of frozen layers, computed once for all the candidates that begin with them."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from cachetools import LRUCache
from torch import Tensor, nn

from bns.core.seeds import derive_seed
from bns.core.spill import NoRoomError, allocate, limit
from bns.training.batches import as_input, augment, chunk_rows, chunks
from bns.training.hardware import mixed_precision
from bns.training.recipe import Augmentation

CACHE_BYTES = 512 << 20
"""What any device has room for."""
_CPU = torch.device("cpu")


def capacity(device: torch.device = _CPU) -> int:
    """Never a matter of what happens to be free, as it decides how a candidate is trained."""
    most = limit("BNS_CACHE_GB", 64)
    if device.type == "cuda":
        return min(most, torch.cuda.get_device_properties(device).total_memory // 4)
    return most if device.type == "cpu" else min(most, CACHE_BYTES)


def fits(size: int, device: torch.device = _CPU) -> bool:
    """Whether the cache holds this many bytes: in memory and on disk, or on an accelerator."""
    return size <= capacity(device)


@dataclass(frozen=True)
class View:
    """One fixed rendering of a set of images."""

    images: str
    augmentation: Augmentation = Augmentation()
    number: int = 0


class _Key(NamedTuple):
    view: View
    names: tuple[Hashable, ...]
    rows: int


class Features:
    """Works in fixed chunks, so an output is the same whether or not it was in the cache."""

    def __init__(self, trunk_depth: int = 0) -> None:
        """`trunk_depth` layers begin every candidate; their outputs are kept in passing."""
        self._trunk_depth = trunk_depth
        self._outputs: LRUCache[_Key, Tensor] = LRUCache(capacity(), lambda x: x.nbytes)

    @torch.no_grad()
    def outputs(
        self,
        layers: Sequence[nn.Module],
        names: Sequence[Hashable],
        pixels: Tensor,
        view: View,
        on_progress: Callable[[float], None] | None = None,
    ) -> Tensor:
        """`names` identify the weights of `layers`, and `view.images` the rows of `pixels`.

        The result is the cache's own tensor, perhaps on disk. Read it through `chunks` or
        `batches`, and never write to it.
        """
        rows, size = len(pixels), pixels.shape[-1]
        step = chunk_rows(size)
        keys = [_Key(view, tuple(names[:depth]), rows) for depth in range(len(layers) + 1)]
        stored = [self._leading(key, step) for key in keys]
        if len(stored[-1]) == rows:
            return stored[-1]

        made: dict[int, Tensor] = {}
        wanted, trunk = {len(layers)}, self._trunk_depth
        # The trunk's outputs are kept too, unless deeper ones let this pass skip some of them.
        if 0 < trunk < len(layers) and max(map(len, stored[trunk:])) == len(stored[trunk]) < rows:
            wanted.add(trunk)
        for index, chunk in enumerate(chunks(pixels, size)):
            here = slice(index * step, index * step + len(chunk))
            known = max((d for d, x in enumerate(stored) if len(x) >= here.stop), default=0)
            if known:
                x = stored[known][here].clone()
            else:
                generator = torch.Generator().manual_seed(derive_seed(view.number, index))
                x = as_input(augment(chunk, view.augmentation, generator))
            found = {
                depth: stored[depth][here] if depth else x for depth in wanted if depth <= known
            }
            for depth in range(known + 1, len(layers) + 1):
                with mixed_precision(x.device):
                    x = layers[depth - 1].eval()(x)
                if depth in wanted:
                    found[depth] = x
            for depth, piece in found.items():
                if depth not in made:
                    if depth < len(layers) and not fits(piece[0].nbytes * rows, piece.device):
                        wanted.remove(depth)
                        continue
                    made[depth] = self._room_for(piece, rows)
                made[depth][here] = piece
            if on_progress:
                on_progress(here.stop / rows)
        for depth, outputs in made.items():
            self._keep(keys[depth], outputs)
        return made[len(layers)]

    def assembled(
        self,
        name: Hashable,
        view: View,
        rows: int,
        pieces: Iterable[Tensor],
        on_progress: Callable[[float], None] | None = None,
    ) -> Tensor:
        """As `outputs`, from pieces that the caller computes. It takes none if it has the whole."""
        if (key := _Key(view, (name,), rows)) in self._outputs:
            return self._outputs[key]
        done = 0
        for piece in pieces:
            if not done:
                whole = self._room_for(piece, rows)
            whole[done : done + len(piece)] = piece
            done += len(piece)
            if on_progress:
                on_progress(done / rows)
        self._keep(key, whole)
        return whole

    def _leading(self, wanted: _Key, step: int) -> Tensor:
        """As many of the first rows as were computed in the same chunks. There may be none."""

        def usable(key: _Key) -> int:
            return key.rows if key == wanted else min(key.rows, wanted.rows) // step * step

        alike = [key for key in self._outputs if key[:2] == wanted[:2] and usable(key)]
        best = max(alike, key=usable, default=None)
        return torch.empty(0) if best is None else self._outputs[best][: usable(best)]

    def _room_for(self, chunk: Tensor, rows: int) -> Tensor:
        """On a full disk, what was used longest ago gives way."""
        while True:
            try:
                return _empty(chunk, rows)
            except NoRoomError:
                if not self._outputs:
                    raise
                self._outputs.popitem()

    def _keep(self, key: _Key, outputs: Tensor) -> None:
        if fits(outputs.nbytes, outputs.device):
            while not fits(int(self._outputs.currsize) + outputs.nbytes, outputs.device):
                self._outputs.popitem()
            self._outputs[key] = outputs


def _empty(chunk: Tensor, rows: int) -> Tensor:
    """For `rows` rows like the chunk's, in its layout."""
    extents = list(zip(chunk.stride(), chunk.shape, strict=True))
    order = sorted(range(1, chunk.ndim), key=lambda axis: extents[axis], reverse=True)
    shape, device = (rows, *chunk.shape[1:]), "meta" if chunk.is_cpu else chunk.device
    like = torch.empty_permuted(shape, (0, *order), dtype=chunk.dtype, device=device)
    if not chunk.is_cpu:
        return like
    flat = torch.from_numpy(allocate([like.nbytes])).view(chunk.dtype)
    return flat.as_strided(shape, like.stride())
