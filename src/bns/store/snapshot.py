"""A model as one manifest describes it."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain

from bns.core.errors import ModelError
from bns.core.records import Settings, Task
from bns.core.route import Arrays, Digest
from bns.store.checks import task_faults
from bns.store.codec import decode_arrays, decode_json
from bns.store.folder import Folder
from bns.store.layout import ARRAYS, FEATURES, JOURNAL, MANIFEST, RECORDS, TEMPORARIES
from bns.store.manifest import Manifest
from bns.store.packs import glance_at_shape

WHOLE_MODEL = ""
"""The key in `Snapshot.damage()` for the files of the settings, which are no task's."""

_NAMES_LISTED = 10

Records = dict[Digest, Task]


def read_record(folder: Folder, digest: Digest) -> Task:
    """A task's record, if it is whole and its values are possible."""
    file = RECORDS.file(digest)
    task = decode_json(folder, file, folder.read(file, digest), Task)
    if fault := next(chain(task_faults(task), _pack_faults(folder, task)), None):
        raise folder.damaged(file, f"is not a valid record ({fault})")
    return task


def _pack_faults(folder: Folder, task: Task) -> Iterator[str]:
    """A convolutional network runs at any size, so only its images show that the size is wrong."""
    architecture, memory = task.version.route.architecture, task.version.memory
    expected = [architecture.channels, architecture.size, architecture.size]
    for pack in memory.packs if memory else ():
        # A pack that is itself damaged is no fault of the record, and predicting needs none.
        with suppress(ModelError, OSError):
            if glance_at_shape(folder.locate(ARRAYS.file(pack)))[1:] != expected:
                _read_arrays(folder, pack)
                yield "its remembered images are not of its network's size"


def _read_arrays(folder: Folder, digest: Digest) -> Arrays:
    file = ARRAYS.file(digest)
    return decode_arrays(folder, file, folder.read(file, digest))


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
            self._records[digest] = read_record(self._folder, digest)
        if self._records[digest].name != name:
            raise self._folder.damaged(RECORDS.file(digest), f"is not the record of {name!r}")
        return self._records[digest]

    def arrays(self, digest: Digest) -> Arrays:
        """A fresh, writable copy, checked against its name."""
        return _read_arrays(self._folder, digest)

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
        files = self._folder.files(RECORDS, ARRAYS, FEATURES, JOURNAL, TEMPORARIES)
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
