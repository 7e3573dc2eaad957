"""Small modules that stages are made of."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn


class Standardise(nn.Module):
    """Opens every first stage, so that a layer always comes with the scaling it was trained on."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(deviation).view(-1, 1, 1))

    def forward(self, images_NCHW: Tensor) -> Tensor:
        return (images_NCHW - self.mean) / self.deviation


class TopLeft(nn.Module):
    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, images_NCHW: Tensor) -> Tensor:
        return images_NCHW[..., : self.side, : self.side]


class PooledDropout(nn.Module):
    """Dropout whose mask is a random window on one long mask, drawn once.

    On a CPU, drawing fresh masks costs about as much as AlexNet's convolutions.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        if x.is_cuda:
            # Fresh masks are cheap there, and a CUDA graph would freeze the window's position.
            return nn.functional.dropout(x, self.rate)
        length = 2 << max(x.numel().bit_length(), 17)
        pool = _mask_pool(self.rate, length, x.dtype, x.device)
        start = int(torch.randint(length // 2, ()))
        # The same strides as x keep the product in x's memory format.
        return x * pool.as_strided(x.shape, x.stride(), start)


@lru_cache(maxsize=16)
def _mask_pool(rate: float, length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    draws = torch.rand(length, generator=torch.Generator().manual_seed(0))
    return draws.ge_(rate).div_(1 - rate).to(device, dtype)
