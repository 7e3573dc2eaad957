"""A pretrained network's features of the remembered images, kept so that `update` is quick.

Each file is named after the pack that holds its image, and is deleted with that pack.
"""

import shutil
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from bns.core.errors import ModelError
from bns.core.route import Digest
from bns.core.spill import limit
from bns.store.folder import Folder
from bns.store.journal import read_checked, write_checked
from bns.store.layout import FEATURES


class FeatureCache:
    def __init__(self, folder: Folder, pack_of: Mapping[bytes, Digest]) -> None:
        """`pack_of` has the hashes of the images whose features may be kept."""
        self._folder, self._pack_of, self._most = folder, pack_of, limit("BNS_FEATURES_GB", 1)
        facts = {file: (folder.root / file).lstat() for file in folder.files(FEATURES)}
        self._files = {file.stem.partition("-")[2]: file for file in facts}
        self._size = sum(one.st_size for one in facts.values())
        others = (file for file in facts if file.stem.partition("-")[0] not in {*pack_of.values()})
        self._spare = sorted(others, key=lambda file: -facts[file].st_mtime)

    def __contains__(self, key: Digest) -> bool:
        return key in self._files

    def get(self, key: Digest) -> np.ndarray | None:
        """None for one that is absent or damaged, since it can always be computed again."""
        arrays = key in self and read_checked(self._folder, self._files[key])
        return arrays.get("features") if arrays else None

    def put(self, key: Digest, image: bytes, features_F: np.ndarray) -> None:
        """Other tasks' features give way, from the oldest on. The model itself comes first."""
        if image not in self._pack_of or shutil.disk_usage(self._folder.root).free < self._most:
            return
        with suppress(ModelError):
            while self._spare and self._size + features_F.nbytes > self._most:
                self._size -= self._folder.size([oldest := self._spare.pop()])
                self._folder.delete([oldest])
            if self._size + features_F.nbytes <= self._most:
                file = self._files[key] = FEATURES.file(f"{self._pack_of[image]}-{key}")
                write_checked(self._folder, file, {"features": features_F})
                self._size += self._folder.size([file])
