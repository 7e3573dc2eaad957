"""Which device to use, and how to get the most from it."""

import ctypes
import mmap
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, wraps
from typing import Any, TypeVar

import torch
from torch import nn

from bns.core.errors import BnsError
from bns.training.convolution import BarrierFreeConvolutions
from bns.training.threads import sleeping_when_busy, within_quota

M = TypeVar("M", bound=nn.Module)

_HEAP_BLOCK_BYTES, _HEAP_BLOCKS = 31 << 20, 8
"""glibc never keeps a block of 32 MiB or more in its heap."""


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


@contextmanager
def mixed_precision(device: torch.device, *, keep_casts: bool = True) -> Iterator[None]:
    """Without bf16 it is fp32: fp16 needs scaled gradients, which methods' hooks would misread."""
    bf16 = has_bf16(device)
    with torch.autocast(device.type, torch.bfloat16, bf16, keep_casts), ExitStack() as stack:
        if bf16 and device.type == "cpu" and torch.get_num_threads() > 1:
            stack.enter_context(BarrierFreeConvolutions())
        yield


def place(module: M, device: torch.device) -> M:
    return module.to(device, memory_format=layout(device))  # type: ignore[call-overload]


def layout(device: torch.device) -> torch.memory_format:
    """Channels last is quicker, but on MPS its backward pass fails or gives wrong gradients."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def _process_wide(
    setting: Callable[[], AbstractContextManager[None]],
) -> Callable[[], AbstractContextManager[None]]:
    """Holds a setting from the first entry to the last exit, from any number of threads."""
    lock, held, users = threading.Lock(), ExitStack(), 0

    @wraps(setting)
    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                held.enter_context(setting())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    held.close()

    return shared


@_process_wide
@contextmanager
def exact_kernels() -> Iterator[None]:
    """Keeps fp32 from being rounded to TF32 or bf16, and cuDNN from summing in any order."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    with ExitStack() as restore:
        # Not `cudnn.flags`, which raises once a host program has set any `fp32_precision`.
        for flag, value in {"enabled": True, "benchmark": False, "deterministic": True}.items():
            restore.callback(setattr, cudnn, flag, getattr(cudnn, flag))
            setattr(cudnn, flag, value)
        for operation in (backends.cuda.matmul, cudnn.conv, mkldnn.matmul, mkldnn.conv):
            if operation.fp32_precision not in ("none", "ieee"):
                restore.callback(_restore_precision, operation, operation.fp32_precision)
                operation.fp32_precision = "ieee"
        yield


def _restore_precision(operation: Any, precision: str) -> None:
    """A precision that was inherited from `torch.backends` goes on following it."""
    operation.fp32_precision = "none"
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision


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


@contextmanager
def computing() -> Iterator[None]:
    """Fits bns's work to the CPUs and the heap, and leaves the host program's as they were.

    It may be nested, entered from several threads, and used as a decorator.
    """
    with within_quota(), _sleeping_when_busy(), _keeping_freed_memory():
        yield


_sleeping_when_busy = _process_wide(sleeping_when_busy)


@_process_wide
@contextmanager
def _keeping_freed_memory() -> Iterator[None]:
    """Stops glibc from returning each step's temporaries, only to fault them in again.

    It returns only the top of its heap, so an untouched block is held above room for them.
    `mallopt` would do the same, but cannot be undone.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    libc.free(libc.malloc(_HEAP_BLOCK_BYTES))  # Now glibc takes such blocks from its heap.
    *room, lid = sorted(libc.malloc(_HEAP_BLOCK_BYTES) or 0 for _ in range(_HEAP_BLOCKS + 1))
    for block in room:
        # Huge pages, since a step streams all the weights, and a virtual machine pays dearly for
        # each page that it looks up.
        first_page = ctypes.c_void_p(block // mmap.PAGESIZE * mmap.PAGESIZE)
        libc.madvise(first_page, ctypes.c_size_t(_HEAP_BLOCK_BYTES), mmap.MADV_HUGEPAGE)
        libc.free(block)
    try:
        yield
    finally:
        libc.free(lid)
