"""Flushes to the disk, as far as each system and file system can."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF)
"""How shared and network drives say that they have no such flush, which is no failed write."""


def write_new(path: Path, content: bytes) -> None:
    with creating(path) as stream:
        stream.write(content)


@contextmanager
def creating(path: Path) -> Iterator[BinaryIO]:
    """Creates the file, and ends once its content would survive a power cut."""
    with path.open("xb") as stream:
        yield stream
        stream.flush()
        _flush(stream.fileno())


def sync_directory(path: Path) -> None:
    """Makes the names in a directory survive a power cut."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:  # Windows opens no directory, and others none that may not be listed.
        return
    try:
        _flush(descriptor)
    finally:
        os.close(descriptor)


def _flush(descriptor: int) -> None:
    if sys.platform == "darwin":  # Its fsync leaves the data in the drive's own cache.
        import fcntl

        with suppress(OSError):  # Only local disks have this.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
