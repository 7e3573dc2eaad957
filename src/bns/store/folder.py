"""File operations that are atomic, durable, and confined to one folder."""

import errno
import hashlib
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from bns.core.disk import sync_directory, write_new
from bns.core.errors import DamagedFileError, ModelError
from bns.core.route import Digest
from bns.store.layout import MANIFEST, TEMPORARIES, Kind, max_bytes

_REMEDIES: dict[int | None, str] = {
    errno.ENOSPC: "Free some disk space",
    errno.EDQUOT: "Free some of your disk quota",
    errno.EACCES: "Check the permissions, or work on a copy of the folder",
    errno.EPERM: "Check the permissions, or work on a copy of the folder",
    errno.EROFS: "Copy the folder to a writable disk",
}
_REPLACE_RETRY_SECONDS = (0.01, 0.05, 0.25, 1.0)


class DiskFullError(ModelError):
    """The disk or the user's quota has no room for a write."""


class Folder:
    """Files are given relative to the root, as `layout` names them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        """As the user gave it, for messages."""
        self.root = Path(os.path.realpath(path))

    def damaged(self, file: PurePosixPath, problem: str) -> DamagedFileError:
        remedy = "Rebuild it with `bns repair`" if file == MANIFEST else "Restore it from a backup"
        return DamagedFileError(f"{self.path / file} {problem}. {remedy}.")

    @contextmanager
    def explaining(self, verb: str) -> Iterator[None]:
        """Turns the system's errors into ones with a cause and a remedy."""
        try:
            yield
        except OSError as error:
            remedy = _REMEDIES.get(error.errno, "Check the path and the disk")
            cause = error.strerror or error
            kind = DiskFullError if error.errno in (errno.ENOSPC, errno.EDQUOT) else ModelError
            raise kind(f"Cannot {verb} {self.path}: {cause}. {remedy}.") from error

    def locate(self, file: PurePosixPath) -> Path:
        """Where `file` is or would be, if no link leads elsewhere and opening it cannot hang."""
        path = self.root / file
        if not self._is_direct(path):
            raise self.damaged(file, "is reached through a link, which bns does not follow")
        if path.exists() and not path.is_file():
            raise self.damaged(file, "is not a regular file")
        return path

    def read(self, file: PurePosixPath, checksum: Digest | None = None) -> bytes:
        with self.explaining(f"read {file} in"):
            path = self.locate(file)
            if not path.exists():
                raise self.damaged(file, "is missing")
            if path.stat().st_size > max_bytes(file):
                raise self.damaged(file, "is larger than any file that bns writes")
            with path.open("rb") as stream:
                # A pass of its own, so that a huge impostor never fills the memory.
                if checksum and hashlib.file_digest(stream, "sha256").hexdigest() != checksum:
                    raise self.damaged(file, "does not match its checksum")
                stream.seek(0)
                return stream.read()

    def write(self, file: PurePosixPath, content: bytes) -> None:
        """The file appears whole or not at all. Its name is durable only after `sync`."""
        if len(content) > max_bytes(file):
            raise ModelError(f"Cannot store {len(content):,} bytes in one file of {self.path}.")
        target = self.root / file
        if not self._is_direct(target.parent):
            raise self.damaged(file.parent, "is a link, which bns does not follow")
        temporary = self.root / TEMPORARIES.file(secrets.token_hex(16))
        with self.explaining("write to"):
            target.parent.mkdir(exist_ok=True)
            write_new(temporary, content)
            _replace(temporary, target)

    def sync(self, *directories: PurePosixPath) -> None:
        """Makes the names in `directories`, then those in the root, survive a power cut."""
        with self.explaining("write to"):
            for path in [*(self.root / directory for directory in directories), self.root]:
                if self._is_directory(path):
                    sync_directory(path)

    def files(self, *kinds: Kind) -> set[PurePosixPath]:
        return {kind.file(stem) for kind in kinds for stem in self.stems(kind)}

    def stems(self, kind: Kind) -> set[str]:
        """Far cheaper than `files` where there are thousands."""
        with self.explaining("read"):
            if not self._is_directory(self.root / kind.directory):
                return set()
            with os.scandir(self.root / kind.directory) as entries:
                names = [one.name for one in entries if not one.is_dir(follow_symlinks=False)]
        return {name.removesuffix(kind.suffix) for name in names if kind.matches(name)}

    def size(self, files: Iterable[PurePosixPath]) -> int:
        total = 0
        for file in set(files):
            with suppress(OSError, DamagedFileError):
                total += self.locate(file).stat().st_size
        return total

    def delete(self, files: Iterable[PurePosixPath]) -> None:
        with self.explaining("delete files in"):
            for file in files:
                (self.root / file).unlink(missing_ok=True)

    def _is_directory(self, path: Path) -> bool:
        return self._is_direct(path) and path.is_dir()

    @staticmethod
    def _is_direct(path: Path) -> bool:
        # Unlike `is_symlink`, this covers every parent, and Windows' junctions.
        return not path.is_symlink() and Path(os.path.realpath(path)) == path


def _replace(source: Path, target: Path) -> None:
    # Windows refuses for the moment that a reader or a virus scanner has either file open.
    for pause in _REPLACE_RETRY_SECONDS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)
