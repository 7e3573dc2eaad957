"""Which device to use, and how to get the most from it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import TypeVar

import torch
from torch import nn

from bns.core.errors import BnsError

M = TypeVar("M", bound=nn.Module)


def choose_device(name: str | None = None) -> torch.device:
    """Tries it too: a GPU can be present, yet full or too old for this build of PyTorch."""
    automatic = name in (None, "auto")
    if automatic:
        name = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    try:
        device = torch.device(str(name))
        torch.ones(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        if automatic:
            cause = str(error).partition("\n")[0]
            raise BnsError(
                f"The device {name!r} is present but does not work ({cause}). Give --device cpu."
            ) from error
        raise BnsError(
            f"The device {name!r} is not available here. Leave it out to use the best one."
        ) from error
    return device


@cache
def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is native. Emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def mixed_precision(
    device: torch.device, *, keep_casts: bool = True
) -> AbstractContextManager[object]:
    """Without bf16 it is fp32: fp16 needs scaled gradients, which methods' hooks would misread."""
    return torch.autocast(device.type, torch.bfloat16, has_bf16(device), cache_enabled=keep_casts)


def place(module: M, device: torch.device) -> M:
    return module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def exact_kernels() -> AbstractContextManager[object]:
    """By default cuDNN may sum in any order, and rounds fp32 convolutions to TF32."""
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draws are made on the CPU, except a GPU's dropout. Every generator is put back afterwards."""
    # CUDA has generators only once it is in use, so work on a CPU does not wake it.
    generators = (torch.default_generator, *torch.cuda.default_generators)
    with ExitStack() as restore, exact_kernels():
        for generator in generators:
            restore.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        yield


@cache
def keep_freed_memory() -> None:
    """Stops glibc from returning each step's temporaries, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(m_trim_threshold, 256 << 20)
        mallopt(m_mmap_threshold, 32 << 20)
