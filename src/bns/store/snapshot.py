"""A model as one manifest describes it."""

import difflib
from collections.abc import Iterable
from functools import cache

from bns.core.errors import ModelError
from bns.core.records import Settings, Task
from bns.core.route import Arrays, Digest
from bns.store.codec import decode_arrays, decode_json
from bns.store.folder import Folder
from bns.store.layout import ARRAYS, JOURNAL, MANIFEST, RECORDS, TEMPORARIES
from bns.store.manifest import Manifest

WHOLE_MODEL = ""
"""The key in `Snapshot.damage()` for the files of the settings, which are no task's."""

_NAMES_LISTED = 10

Records = dict[Digest, Task]


class Snapshot:
    def __init__(self, folder: Folder, manifest: Manifest, records: Records | None = None) -> None:
        """The snapshots of one command share `records`, so that each is read once."""
        self._folder = folder
        self._manifest = manifest
        self._records = {} if records is None else records

    @property
    def names(self) -> tuple[str, ...]:
        """In the order learned."""
        return tuple(self._manifest.tasks)

    @property
    def settings(self) -> Settings:
        return self._manifest.settings or Settings()

    def task(self, name: str) -> Task:
        self.require(name)
        digest = self._manifest.tasks[name]
        if digest not in self._records:
            file = RECORDS.file(digest)
            content = self._folder.read(file, digest)
            self._records[digest] = decode_json(self._folder, file, content, Task)
        if self._records[digest].name != name:
            raise self._folder.damaged(RECORDS.file(digest), f"is not the record of {name!r}")
        return self._records[digest]

    def arrays(self, digest: Digest) -> Arrays:
        """A fresh, writable copy, checked against its name."""
        file = ARRAYS.file(digest)
        return decode_arrays(self._folder, file, self._folder.read(file, digest))

    def damage(self) -> dict[str, list[str]]:
        """Reads every file that the model needs. Sound tasks are not listed."""

        @cache
        def problem(digest: Digest) -> str | None:
            try:
                self.arrays(digest)
            except ModelError as error:
                return str(error)
            return None

        def problems(digests: Iterable[Digest]) -> list[str]:
            return list(filter(None, map(problem, dict.fromkeys(digests))))

        found = {WHOLE_MODEL: problems(self.settings.files())}
        for name in self.names:
            try:
                found[name] = problems(self.task(name).files())
            except ModelError as error:
                found[name] = [str(error)]
        return {name: listed for name, listed in found.items() if listed}

    def size(self, digests: Iterable[Digest]) -> int:
        """The bytes of these array files, each counted once. A missing one counts nothing."""
        return self._folder.size(map(ARRAYS.file, digests))

    def size_on_disk(self) -> int:
        """The bytes of all the store's files, needed or not."""
        files = self._folder.files(RECORDS, ARRAYS, JOURNAL, TEMPORARIES)
        return self._folder.size({MANIFEST, *files})

    def require(self, name: str) -> None:
        if name in self._manifest.tasks:
            return
        listed = ", ".join(map(repr, self.names[:_NAMES_LISTED])) or "none"
        if len(self.names) > _NAMES_LISTED:
            listed += f" and {len(self.names) - _NAMES_LISTED} more"
        close = difflib.get_close_matches(name, self.names, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise ModelError(f"{self._folder.path} has no task {name!r}.{hint} Its tasks: {listed}.")
