"""Arrays that lie in memory up to a limit, and beyond it in files without a name.

Either kind is an ordinary array. The pages of a file count as the process's memory from when they
are touched until `release`, so whatever walks through a large array calls that as it goes.
"""

import errno
import math
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bns.core.errors import BnsError

_SMALL_SHARE = 1 / 64
"""Arrays below this share of the limit always stay in memory: a process has few files to open."""
_ALIGNMENT = 64
"""As PyTorch's. Kernels may round differently on memory that is aligned differently."""
_SPARE_DISK_BYTES = 256 << 20
"""Left free for the model itself."""
_BLOCK_BYTES = 4 << 20

_in_memory: WeakValueDictionary[int, NDArray[np.uint8]] = WeakValueDictionary()
_on_disk: WeakValueDictionary[int, mmap.mmap] = WeakValueDictionary()


class NoRoomError(BnsError):
    """The disk cannot take an array."""


def limit(variable: str, default_gb: float) -> int:
    """In bytes, from an environment variable in gigabytes."""
    text = os.environ.get(variable) or str(default_gb)
    try:
        if (size := int(float(text) * 2**30)) >= 0:
            return size
    except (ValueError, OverflowError):
        pass
    raise BnsError(f"{variable} is {text!r}. Set it to a number of gigabytes, such as 0.5 or 8.")


def allocate(shape: Sequence[int], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    """Like `np.empty`. The memory or the file is given back with the array's last view."""
    size, most = math.prod(shape) * np.dtype(dtype).itemsize, limit("BNS_MEMORY_GB", 1)
    if size > most * _SMALL_SHARE and size + _bytes_in_memory() > most:
        mapping = _map_file(size)
        _on_disk[id(mapping)] = mapping
        return np.frombuffer(mapping, dtype).reshape(shape)
    try:
        block = np.empty(size + _ALIGNMENT, np.uint8)
    except MemoryError:
        raise BnsError(
            f"{size / 2**30:,.1f} GB more do not fit in memory. Lower BNS_MEMORY_GB, so that "
            "images and features go to disk."
        ) from None
    _in_memory[id(block)] = block
    start = -block.ctypes.data % _ALIGNMENT
    return block[start : start + size].view(dtype).reshape(shape)


def release() -> None:
    """Hands the touched pages of all the files over to the system's cache. No value changes."""
    if hasattr(mmap, "MADV_DONTNEED"):  # Windows trims a process's pages by itself.
        for reference in _on_disk.valuerefs():
            if (mapping := reference()) is not None:
                mapping.madvise(mmap.MADV_DONTNEED)


def select(parts: Sequence[NDArray[Any]], rows: NDArray[np.intp]) -> NDArray[Any]:
    """`np.concatenate(parts)[rows]`, in one copy and in bounded memory."""
    shape = parts[0].shape[1:]
    if any(part.shape[1:] != shape for part in parts):
        raise ValueError(f"rows differ in shape: {[part.shape for part in parts]}")
    chosen = allocate((len(rows), *shape), parts[0].dtype)
    starts = np.cumsum([0, *map(len, parts)])
    step = max(1, _BLOCK_BYTES // max(1, chosen[:1].nbytes))
    for part, start in zip(parts, starts, strict=False):
        places = np.flatnonzero((start <= rows) & (rows < start + len(part)))
        for block in np.split(places, range(step, len(places), step)):
            chosen[block] = part[rows[block] - start]
            release()
    return chosen


def _bytes_in_memory() -> int:
    blocks = (reference() for reference in _in_memory.valuerefs())
    return sum(block.nbytes for block in blocks if block is not None)


def _map_file(size: int) -> mmap.mmap:
    folder = spill_folder()
    try:
        if (free := shutil.disk_usage(folder).free) < size + _SPARE_DISK_BYTES:
            raise OSError(errno.ENOSPC, f"only {free / 2**30:,.2f} GB are free")
        with tempfile.TemporaryFile(prefix="bns-", dir=folder) as file:
            _reserve(file, size)
            return mmap.mmap(file.fileno(), size)
    except OSError as error:
        raise NoRoomError(
            f"Cannot put {size / 2**30:,.2f} GB of images or features in {folder}: "
            f"{error.strerror}. Set BNS_SPILL_DIR to a folder with room, or raise BNS_MEMORY_GB "
            "to keep more in memory."
        ) from error


def _reserve(file: IO[bytes], size: int) -> None:
    """Takes the space now: on a full disk, a write to a sparse file's page kills the process."""
    if sys.platform == "linux":
        os.posix_fallocate(file.fileno(), 0, size)
    else:
        for start in range(0, size, _BLOCK_BYTES):
            file.write(bytes(min(_BLOCK_BYTES, size - start)))
        file.flush()


def spill_folder() -> str:
    return os.environ.get("BNS_SPILL_DIR") or folder_on_a_disk()


def folder_on_a_disk() -> str:
    """Many Linux systems keep /tmp in memory, where a file would save nothing."""
    usual = tempfile.gettempdir()
    folders = (usual, "/var/tmp", os.environ.get("HOME", usual))
    return next((f for f in folders if os.access(f, os.W_OK) and not _is_in_memory(f)), usual)


def _is_in_memory(folder: str) -> bool:
    mounts = Path("/proc/self/mountinfo")
    if sys.platform != "linux" or not mounts.exists():
        return False
    device = Path(folder).stat().st_dev
    return any(
        line.split()[2] == b"%d:%d" % (os.major(device), os.minor(device))
        and line.partition(b" - ")[2].startswith((b"tmpfs ", b"ramfs "))
        for line in mounts.read_bytes().splitlines()
    )
