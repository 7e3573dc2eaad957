"""Outcomes of finished search trials, from which an interrupted command resumes."""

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
        file = self._file(key)
        try:
            entry = decode_arrays(self._folder, file, self._folder.read(file))
            for checksum, wrapped in entry.items():
                if digest_of(content := wrapped.tobytes()) == checksum:
                    return decode_arrays(self._folder, file, content)
        except ModelError:
            pass
        return None

    def put(self, key: str, arrays: Arrays) -> None:
        # The file's name is taken by the key, so the checksum names the one array inside it.
        content = encode_arrays(arrays)
        entry = {digest_of(content): np.frombuffer(content, np.uint8)}
        self._folder.write(self._file(key), encode_arrays(entry))

    def files(self) -> set[PurePosixPath]:
        return {file for file in self._folder.files(JOURNAL) if file.name.startswith(self._prefix)}

    def _file(self, key: str) -> PurePosixPath:
        return JOURNAL.file(f"{self._prefix}-{digest_of(key.encode())}")
