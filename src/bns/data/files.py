"""The files of a folder or a zip, seen alike. A zip is read in place."""

import os
import re
import unicodedata
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeVar

from bns.core.errors import DataError
from bns.data.limits import MAX_BLOCK_BYTES, MAX_ZIP_BYTES, check_bytes

T = TypeVar("T")

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".heic", ".heif", ".ppm", ".pgm", ".pbm"),
)
_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


@dataclass(frozen=True, slots=True)
class File:
    path: Path
    """As shown to the user; an entry of a zip lies below the zip's own path."""
    entry: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = None

    def __str__(self) -> str:
        return str(self.path)

    def open(self) -> IO[bytes]:
        if self.entry:
            return self.entry[0].open(self.entry[1])
        if not self.path.is_file():  # Opening a named pipe would wait for ever.
            raise OSError("there is no such file")
        return self.path.open("rb")

    def size(self) -> int:
        return self.entry[1].file_size if self.entry else self.path.stat().st_size

    def read(self) -> bytes:
        with reading(self), self.open() as stream:
            check_bytes(self, self.size(), MAX_BLOCK_BYTES)
            return stream.read()


@contextmanager
def reading(what: object, *also: type[Exception]) -> Iterator[None]:
    """Reports the failures of the disk and of decompression as the user's to put right."""
    failures: tuple[type[Exception], ...] = (OSError, EOFError, zlib.error, zipfile.BadZipFile)
    try:
        yield
    except failures + also as error:
        raise DataError(
            f"{what} cannot be read: {error}. Check that it is whole and readable."
        ) from error


def existing(path: str | os.PathLike[str]) -> Path:
    found = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for "~nobody")
    with reading(found):
        if not os.fspath(path) or not found.exists():
            raise DataError(f"{os.fspath(path)!r} does not exist. Check the path.")
    return found


class Tree:
    """All that lies in a folder or a zip; for a single file, all that lies beside it."""

    def __init__(self, path: Path) -> None:
        is_zip = path.suffix.lower() == ".zip" and not path.is_dir()
        self._archive = _open_zip(path) if is_zip else None
        self.single = None if is_zip or path.is_dir() else File(path)
        self.root = path.parent if self.single else path
        self._block: dict[Hashable, Any] = {}

    def close(self) -> None:
        self._block.clear()
        if self._archive:
            self._archive.close()

    @cached_property
    def files(self) -> list[File]:
        """Sorted, and without hidden files."""
        if self._archive:
            return sorted(_entries(self._archive, self.root), key=lambda file: file.path.parts)
        with reading(self.root):
            return list(_walk(self.root, frozenset(), strict=not self.single))

    @cached_property
    def images(self) -> list[File]:
        return [file for file in self.files if is_image_name(file.path.name)]

    def folders(self, file: File) -> tuple[str, ...]:
        """The folders between the root and `file`."""
        return file.path.parts[len(self.root.parts) : -1]

    def at(self, path: Path) -> File | None:
        if self._archive:
            return self._by_path.get(os.path.normpath(path))
        return File(path) if os.path.isfile(path) else None  # noqa: PTH113 (never raises)

    def find(self, listed: str, beside: File) -> list[File]:
        """The images that a path written in the file `beside` can mean."""
        listed = listed.replace("\\", "/")
        if exact := self.at(beside.path.parent / listed):
            return [exact]
        steps = _steps(listed)
        if not re.match(r"/|[a-zA-Z]:/", listed):
            # Tables leave out the images' folder, or begin with the name of their own.
            found = self._by_ending.get(steps, [])
            if found or steps[:1] != _steps(beside.path.absolute().parent.name):
                return found
        # A path from another machine counts if it ends in all of a file's path from here.
        endings = ("/".join(steps[start:]) for start in range(1, len(steps)))
        here = (self._by_folded_path.get(_steps(f"{beside.path.parent}/{end}")) for end in endings)
        return next(([file] for file in here if file), [])

    def block(self, key: Hashable, unpack: Callable[[], T]) -> T:
        """Keeps the piece of a data file that was unpacked last, as rows are read in order."""
        if key not in self._block:
            self._block.clear()
            self._block[key] = unpack()
        return self._block[key]

    @cached_property
    def _by_path(self) -> dict[str, File]:
        return {os.path.normpath(file.path): file for file in self.files}

    @cached_property
    def _by_folded_path(self) -> dict[tuple[str, ...], File]:
        return {_steps(file.path.as_posix()): file for file in self.images}

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[File]]:
        index = defaultdict(list)
        for file in self.images:
            for name in file.path.name, file.path.stem:
                steps = _steps("/".join((*self.folders(file), name)))
                for start in range(len(steps)):
                    index[steps[start:]].append(file)
        return index


def _steps(path: str) -> tuple[str, ...]:
    """A path as Windows and macOS compare it."""
    folded = unicodedata.normalize("NFC", path).casefold()
    return tuple(step for step in folded.split("/") if step not in ("", "."))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def _walk(folder: Path, above: frozenset[Path], *, strict: bool) -> Iterator[File]:
    real = folder.resolve()
    if real in above:  # A link back up the tree.
        return
    if not strict and not os.access(folder, os.R_OK | os.X_OK):  # A neighbour, not the data.
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if _is_hidden(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, above | {real}, strict=strict)
        else:
            yield File(folder / entry.name)


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:
        # macOS writes names in UTF-8 without saying so.
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except (OSError, zipfile.BadZipFile, UnicodeDecodeError, NotImplementedError) as error:
        raise DataError(
            f"{path} is no whole zip with names in UTF-8: {error}. Unpack it and give the folder."
        ) from error


def _entries(archive: zipfile.ZipFile, root: Path) -> Iterator[File]:
    check_bytes(root, sum(entry.file_size for entry in archive.infolist()), MAX_ZIP_BYTES)
    for entry in archive.infolist():
        name = entry.filename.replace("\\", "/")
        steps = [step for step in name.split("/") if step not in ("", ".")]
        if name.endswith("/") or not steps or any(map(_is_hidden, steps)):
            continue
        # zipfile unpacks the other methods without a bound on memory.
        if entry.flag_bits & 1 or entry.compress_type not in (
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        ):
            raise DataError(
                f"{root} has a password or an unusual compression. Unpack it and give the folder."
            )
        file = File(root.joinpath(*steps), (archive, entry))
        check_bytes(file, entry.file_size, MAX_BLOCK_BYTES)
        yield file
