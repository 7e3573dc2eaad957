"""One writer, many readers. The system holds the locks, so they die with their process."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from portalocker import AlreadyLocked, Lock, LockException, LockFlags

from bns.core.errors import ModelError
from bns.store.folder import Folder
from bns.store.layout import READERS_LOCK, WRITER_LOCK


@contextmanager
def as_reader(folder: Folder) -> Iterator[None]:
    """Keeps a writer from deleting files, but not from adding them or committing."""
    with ExitStack() as stack:
        # No writer has been in a folder without the file, and none can work without locks.
        unlockable = (FileNotFoundError, NotADirectoryError, LockException)
        with folder.explaining("read"), suppress(*unlockable):
            stack.enter_context(Lock(folder.locate(READERS_LOCK), "rb", flags=LockFlags.SHARED))
        yield


@contextmanager
def as_writer(folder: Folder) -> Iterator[None]:
    busy = ModelError(
        f"Another bns command is changing {folder.path}. Wait until it ends, then try again."
    )
    with ExitStack() as stack:
        with folder.explaining("write to"):
            path = folder.locate(WRITER_LOCK)
            try:
                held = stack.enter_context(Lock(path, "ab", timeout=0))
            except AlreadyLocked:
                raise busy from None
            except LockException as error:
                raise ModelError(
                    f"Cannot lock {folder.path}: {error}. Move it to a disk with file locks."
                ) from error
            # A writer that abandons a new folder deletes this file, perhaps after we opened it.
            if not (path.exists() and os.path.samestat(os.fstat(held.fileno()), path.stat())):
                raise busy
            folder.locate(READERS_LOCK).open("ab").close()
        yield


def outwait_readers(folder: Folder, seconds: float) -> bool:
    """Whether all present readers have left. Later ones can only see the current manifest."""
    with (
        folder.explaining("write to"),
        suppress(AlreadyLocked),
        Lock(folder.locate(READERS_LOCK), "ab", timeout=seconds, check_interval=0.01),
    ):
        return True
    return False
