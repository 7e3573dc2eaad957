"""Answers that do not depend on what else was asked."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from bns.training.batches import as_input
from bns.training.hardware import exact_kernels, keep_freed_memory


@torch.inference_mode()
def infer(
    module: nn.Module, pixels: NDArray[np.uint8], device: torch.device
) -> NDArray[np.float32]:
    """In fp32, in batches padded to one size: kernels sum in an order that depends on the size."""
    keep_freed_memory()
    size = 64 if pixels.shape[-1] <= 64 else 8
    outputs = []
    with exact_kernels():
        for start in range(0, len(pixels), size):
            real = pixels[start : start + size]
            padded = np.zeros((size, *pixels.shape[1:]), np.uint8)
            padded[: len(real)] = real
            outputs.append(module(as_input(torch.from_numpy(padded).to(device)))[: len(real)])
    return torch.cat(outputs).cpu().numpy()
