"""The files of a folder or an archive, seen alike."""

import os
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeVar

from bns.core.errors import DataError
from bns.data.archives import ARCHIVE_SUFFIXES, DAMAGE, Entry, open_archive
from bns.data.limits import MAX_BLOCK_BYTES, check_bytes

T = TypeVar("T")

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".heic", ".heif", ".ppm", ".pgm", ".pbm", ".jp2"),
)
_CLUTTER = re.compile(
    r"(\._|~\$).*|\.\.|\.git|\.ds_store|__macosx|thumbs\.db|desktop\.ini|@eadir", re.IGNORECASE
)
"""What systems and programs leave beside people's files."""
_HIDDEN = re.compile(r"\.\D")
"""A dot before a digit starts a number, as in the calibre .22."""


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


@dataclass(frozen=True, slots=True)
class File:
    path: Path
    """As shown to the user; a file in an archive lies below the archive's own path."""
    entry: Entry | None = field(default=None, compare=False)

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
    failures: tuple[type[Exception], ...] = (*DAMAGE, *also)
    try:
        yield
    except failures as error:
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
    """All that lies in a folder or an archive; for a single file, all that lies beside it."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        is_archive = path.name.lower().endswith(ARCHIVE_SUFFIXES) and not path.is_dir()
        self.single = None if is_archive or path.is_dir() else File(path)
        self.root = path.parent if self.single else path
        self._block: dict[Hashable, Any] = {}
        self._computed: dict[Hashable, Any] = {}
        self._encoding = encoding
        self._archives: dict[Path, dict[str, File]] = {}
        self._stack = ExitStack()
        self._entries = self._archive(path) if is_archive else None

    def close(self) -> None:
        self._block.clear()
        self._stack.close()

    @property
    def files(self) -> list[File]:
        """Sorted, and without hidden files."""
        return self._all[False]

    @property
    def hidden(self) -> list[File]:
        return self._all[True]

    @cached_property
    def images(self) -> list[File]:
        return [file for file in self.files if is_image_name(file.path.name)]

    def folders(self, file: File) -> tuple[str, ...]:
        """The folders between the root and `file`."""
        return file.path.parts[len(self.root.parts) : -1]

    def beside(self, file: File) -> list[File]:
        near = map(File, sorted(self.root.iterdir())) if self.single else self.files
        return [one for one in near if one.path.parent == file.path.parent and one != file]

    def within(self, file: File) -> str:
        """The path from the root."""
        return file.path.as_posix().removeprefix(self.root.as_posix() + "/")

    def at(self, path: Path) -> File | None:
        """The file at a path, which may lead through an archive, as those of `predict` do."""
        if self._entries is not None:
            return self._entries.get(os.path.normpath(path))
        if os.path.isfile(path):  # noqa: PTH113 (never raises)
            return File(path)
        for depth, name in enumerate(path.parts[:-1], 1):
            if name.lower().endswith(ARCHIVE_SUFFIXES) and self.at(Path(*path.parts[:depth])):
                return self._archive(Path(*path.parts[:depth])).get(os.path.normpath(path))
        return None

    def block(self, key: Hashable, unpack: Callable[[], T]) -> T:
        """Keeps the piece of a data file that was unpacked last, as rows are read in order."""
        if key not in self._block:
            self._block.clear()
            self._block[key] = unpack()
        return self._block[key]

    def once(self, compute: Callable[["Tree"], T]) -> T:
        """Keeps what was worked out about these files, for every reading that is tried."""
        if compute not in self._computed:
            self._computed[compute] = compute(self)
        return self._computed[compute]

    @cached_property
    def _all(self) -> tuple[list[File], list[File]]:
        found: tuple[list[File], list[File]] = [], []
        with reading(self.root):
            packed = sorted((self._entries or {}).values(), key=lambda file: file.path.parts)
            for file in (
                packed
                if self._entries is not None
                else _walk(self.root, frozenset(), strict=not self.single)
            ):
                found[any(map(_HIDDEN.match, file.path.parts[len(self.root.parts) :]))].append(file)
        return found

    def _archive(self, path: Path) -> dict[str, File]:
        if path not in self._archives:
            files = {}
            for name, entry in open_archive(path, self._encoding, self._stack).items():
                steps = [step for step in re.split(r"[/\\]", name) if step not in ("", ".")]
                if steps and name[-1] not in "/\\" and not any(map(_CLUTTER.fullmatch, steps)):
                    file = File(path.joinpath(*steps), entry)
                    files[os.path.normpath(file.path)] = file
            self._archives[path] = files
        return self._archives[path]


def _walk(folder: Path, above: frozenset[Path], *, strict: bool) -> Iterator[File]:
    real = folder.resolve()
    if real in above:  # A link back up the tree.
        return
    if not strict and not os.access(folder, os.R_OK | os.X_OK):  # A neighbour, not the data.
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if _CLUTTER.fullmatch(entry.name):
            continue
        if not entry.is_dir():
            yield File(folder / entry.name)
        elif (is_shown := not _HIDDEN.match(entry.name)) or strict:
            yield from _walk(folder / entry.name, above | {real}, strict=strict and is_shown)
