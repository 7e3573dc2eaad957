"""Outcomes of finished search trials, from which an interrupted command resumes."""

from contextlib import suppress
from pathlib import PurePosixPath

import numpy as np

from bns.core.arrays import digest_of, encode_arrays
from bns.core.errors import ModelError
from bns.core.route import Arrays
from bns.store.codec import decode_arrays
from bns.store.folder import Folder
from bns.store.layout import JOURNAL
from bns.store.manifest import Manifest


class Journal:
    """Entries are named after the manifest too, so the swap that commits also voids them."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder = folder
        self._prefix = digest_of(manifest.encode())[:16]

    def get(self, key: str) -> Arrays | None:
        """None for an entry that is absent or damaged, since a trial can always run again."""
        return read_checked(self._folder, self._file(key))

    def put(self, key: str, arrays: Arrays) -> None:
        write_checked(self._folder, self._file(key), arrays)

    def files(self) -> set[PurePosixPath]:
        return {file for file in self._folder.files(JOURNAL) if file.name.startswith(self._prefix)}

    def _file(self, key: str) -> PurePosixPath:
        return JOURNAL.file(f"{self._prefix}-{digest_of(key.encode())}")


def write_checked(folder: Folder, file: PurePosixPath, arrays: Arrays) -> None:
    """For a file whose name is taken by a key: the checksum names the one array inside it."""
    content = encode_arrays(arrays)
    folder.write(file, encode_arrays({digest_of(content): np.frombuffer(content, np.uint8)}))


def read_checked(folder: Folder, file: PurePosixPath) -> Arrays | None:
    with suppress(ModelError):
        for checksum, wrapped in decode_arrays(folder, file, folder.read(file)).items():
            if digest_of(content := wrapped.tobytes()) == checksum:
                return decode_arrays(folder, file, content)
    return None
