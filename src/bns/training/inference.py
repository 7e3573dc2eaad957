"""Answers that do not depend on what else was asked."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bns.core.spill import release
from bns.training.batches import as_input
from bns.training.hardware import computing, exact_kernels


def rows_at_once(side: int, device: torch.device) -> int:
    """How many images run together. On a CPU, the fewest that are nearly as quick as many."""
    if device.type == "cpu":
        return 16 if side <= 32 else 8 if side <= 64 else 1
    return rows_to_hand_over(side)


def rows_to_hand_over(side: int) -> int:
    """A multiple of `rows_at_once`, for this side and any larger, so that a stream is padded only
    at its end."""
    return 64 if side <= 64 else 8


def infer(
    module: Callable[[Tensor], Tensor], pixels: NDArray[np.uint8], device: torch.device
) -> NDArray[np.float32]:
    return infer_several(lambda x: [module(x)], pixels, device)[0]


@computing()
@torch.inference_mode()
def infer_several(
    outputs_of: Callable[[Tensor], Sequence[Tensor]],
    pixels: NDArray[np.uint8],
    device: torch.device,
) -> list[NDArray[Any]]:
    """In batches padded to one size: kernels sum in an order that depends on the size."""
    size = rows_at_once(pixels.shape[-1], device)
    batches = []
    with exact_kernels():
        for start in range(0, len(pixels), size):
            real = pixels[start : start + size]
            padded = np.zeros((size, *pixels.shape[1:]), np.uint8)
            padded[: len(real)] = real
            release()
            outputs = outputs_of(as_input(torch.from_numpy(padded).to(device)))
            batches.append([output[: len(real)] for output in outputs])
    return [torch.cat(pieces).cpu().numpy() for pieces in zip(*batches, strict=True)]
