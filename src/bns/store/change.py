"""The writer's view of a model, and the commit."""

from collections.abc import Iterable

from bns.core.arrays import digest_of, encode_arrays
from bns.core.errors import DamagedFileError, ModelError
from bns.core.records import Settings, Task
from bns.core.route import Arrays, Digest
from bns.store.codec import encode_json
from bns.store.collection import collect, needed_arrays
from bns.store.folder import Folder
from bns.store.journal import Journal
from bns.store.layout import ARRAYS, MANIFEST, RECORDS, Kind
from bns.store.manifest import Manifest
from bns.store.snapshot import Records, Snapshot

READER_PATIENCE_SECONDS = 10.0


class Change(Snapshot):
    def __init__(self, folder: Folder, manifest: Manifest, records: Records) -> None:
        super().__init__(folder, manifest, records)
        self.journal = Journal(folder, manifest)

    def put(self, arrays: Arrays) -> Digest:
        """Readable at once, and kept if the next commit refers to it."""
        return self._store(ARRAYS, encode_arrays(arrays))

    def commit(
        self,
        *,
        tasks: Iterable[Task] = (),
        remove: Iterable[str] = (),
        settings: Settings | None = None,
    ) -> str | None:
        """Removes, adds and replaces tasks in one step, then deletes what nothing needs.

        Returns None once those files are gone. Otherwise the commit still holds, and the result
        tells the user why some stay.
        """
        tasks, remove, settings = tuple(tasks), set(remove), settings or self.settings
        for name in remove:
            self.require(name)
        self._check_arrays_are_stored(*tasks, settings)

        records = {name: file for name, file in self._manifest.tasks.items() if name not in remove}
        records |= {task.name: self._store(RECORDS, encode_json(task)) for task in tasks}
        self._folder.sync(ARRAYS.directory, RECORDS.directory)

        self._swap(Manifest(records, settings))

        # Learning need not wait for readers, but erasing is worth it.
        patience = READER_PATIENCE_SECONDS if remove or not tasks else 0
        return collect(self._folder, self._records, patience=patience, keep_journal=False)

    def _check_arrays_are_stored(self, *owners: Task | Settings) -> None:
        # A file that was lost earlier must not keep its task from being updated or rolled back.
        new = {digest for owner in owners for digest in owner.files()} - needed_arrays(self)[0]
        if absent := new - self._folder.stems(ARRAYS):
            file = self._folder.path / ARRAYS.file(min(absent))
            raise ModelError(f"Cannot commit: {file} is not stored.")

    def _store(self, kind: Kind, content: bytes) -> Digest:
        digest = digest_of(content)
        try:
            self._folder.read(kind.file(digest), digest)
        except DamagedFileError:
            self._folder.write(kind.file(digest), content)
        return digest

    def _swap(self, manifest: Manifest) -> None:
        self._folder.write(MANIFEST, manifest.encode())
        self._manifest, self.journal = manifest, Journal(self._folder, manifest)
        self._folder.sync()
