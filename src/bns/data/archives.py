"""The files in a zip or a tar archive. Any number of threads may read them at once."""

import lzma
import tarfile
import tempfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from bns.core.errors import DataError
from bns.core.spill import spill_folder
from bns.core.text import to_text
from bns.data.limits import GIB, MAX_ARCHIVE_BYTES, MAX_BLOCK_BYTES, check_bytes, check_count

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, BadZipFile, tarfile.TarError)
_UTF8_FLAG = 0x800
_MOST_GROWTH, _FREE_GROWTH = 100, GIB // 4
"""A tar archive states no total, so one that swells this much is refused on the way."""

Entry = tuple[ZipFile, ZipInfo]


def open_archive(path: Path, encoding: str | None, keep: ExitStack) -> dict[str, Entry]:
    """By their names. The archive stays open as long as `keep`."""
    try:
        with ExitStack() as stack:
            if path.suffix.lower() == ".zip":
                entries = _zip(path, stack.enter_context(ZipFile(path)), encoding)
            else:
                copy = stack.enter_context(
                    tempfile.TemporaryFile(prefix="bns-", dir=spill_folder())
                )
                with path.open("rb") as packed:
                    entries = _tar(path, packed, stack.enter_context(ZipFile(copy, "w")))
            keep.push(stack.pop_all())
            return entries
    except (*DAMAGE, NotImplementedError, ValueError, LookupError) as error:
        cause = f"its names need --encoding ({error})" if isinstance(error, UnicodeError) else error
        raise DataError(
            f"{path} cannot be read: {cause}. Unpack it and give the folder."
        ) from error


def _zip(path: Path, archive: ZipFile, encoding: str | None) -> dict[str, Entry]:
    entries = archive.infolist()
    check_bytes(path, sum(entry.file_size for entry in entries), MAX_ARCHIVE_BYTES)
    # macOS writes names in UTF-8 without saying so, and Windows in the code page of its console.
    unmarked = [entry.filename for entry in entries if not entry.flag_bits & _UTF8_FLAG]
    text, _ = to_text("/:/".join(unmarked).encode("cp437"), encoding, "cp850")
    names = dict(zip(unmarked, text.split("/:/"), strict=False))
    for entry in entries:
        # zipfile unpacks the other methods without a bound on memory, or not at all.
        if entry.flag_bits & 1 or entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise BadZipFile("it has a password or an unusual compression")
        check_bytes(f"{entry.filename} in {path}", entry.file_size, MAX_BLOCK_BYTES)
    return {names.get(entry.filename, entry.filename): (archive, entry) for entry in entries}


def _tar(path: Path, packed: IO[bytes], copy: ZipFile) -> dict[str, Entry]:
    """A compressed tar can only be read in order, so its files are copied once, into a zip."""
    entries: dict[str, Entry] = {}
    total = copied = 0
    archive: Any
    with tarfile.open(fileobj=packed) as archive:
        for count, member in enumerate(archive):
            check_count(path, count)
            check_bytes(f"{member.name} in {path}", member.size, MAX_BLOCK_BYTES)
            check_bytes(path, total := total + member.size, MAX_ARCHIVE_BYTES)
            if member.issym():
                raise OSError(f"it holds symbolic links, such as {member.name}")
            if member.islnk():
                entries[member.name] = entries[member.linkname]
            elif member.isfile():
                source, entry = archive.extractfile(member), ZipInfo(str(count))
                with copy.open(entry, "w", force_zip64=True) as target:
                    while chunk := source.read(2**20):
                        copied += target.write(chunk)
                        if copied > _FREE_GROWTH + _MOST_GROWTH * packed.tell():
                            raise OSError(f"it passes the limit of {_MOST_GROWTH} times its size")
                entries[member.name] = copy, entry
        # tarfile takes a damaged header for the end, which a second block of zeros must mark.
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it is cut short or damaged")
    return entries
