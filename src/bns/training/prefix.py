"""The outputs of frozen layers, computed once for all the candidates that begin with them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch
from cachetools import LRUCache
from torch import Tensor, nn

from bns.core.seeds import derive_seed
from bns.training.batches import as_input, augment, chunks
from bns.training.hardware import mixed_precision
from bns.training.recipe import Augmentation

CACHE_BYTES = 512 << 20


@dataclass(frozen=True)
class View:
    """One fixed rendering of a set of images."""

    images: str
    augmentation: Augmentation = Augmentation()
    number: int = 0


class PrefixCache:
    """Works in fixed chunks, so an output is the same whether or not it was in the cache."""

    def __init__(self, trunk_depth: int = 0) -> None:
        """`trunk_depth` layers begin every candidate; their outputs are kept in passing."""
        self._trunk_depth = trunk_depth
        self._outputs: LRUCache[Hashable, Tensor] = LRUCache(CACHE_BYTES, lambda x: x.nbytes)

    @torch.no_grad()
    def outputs(
        self, layers: Sequence[nn.Module], names: Sequence[Hashable], pixels: Tensor, view: View
    ) -> Tensor:
        """`names` identify the weights of `layers`, and `view.images` the rows of `pixels`."""
        parts = []
        for index, chunk in enumerate(chunks(pixels, pixels.shape[-1])):
            keys = [(view, index, len(chunk), *names[:depth]) for depth in range(len(layers) + 1)]
            known = max((d for d, key in enumerate(keys) if key in self._outputs), default=0)
            if known:
                x = self._outputs[keys[known]]
            else:
                generator = torch.Generator().manual_seed(derive_seed(view.number, index))
                x = as_input(augment(chunk, view.augmentation, generator))
            for depth in range(known + 1, len(layers) + 1):
                with mixed_precision(x.device):
                    x = layers[depth - 1].eval()(x)
                if depth in (self._trunk_depth, len(layers)) and x.nbytes <= CACHE_BYTES:
                    # A pooled token is a view, which would keep all the tokens alive.
                    x = self._outputs[keys[depth]] = x.clone()
            parts.append(x)
        return torch.cat(parts)
