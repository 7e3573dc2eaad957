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
    """In fp32, in batches padded to one size: kernels sum in an order that depends on the size."""
    size = 64 if pixels.shape[-1] <= 64 else 8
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
