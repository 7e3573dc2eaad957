"""The writer's view of a model, and the commit."""

from collections.abc import Iterable, Mapping
from itertools import chain

from bns.core.arrays import digest_of, encode_arrays
from bns.core.errors import DamagedFileError, ModelError
from bns.core.records import Settings, Task
from bns.core.route import Arrays, Digest
from bns.store.checks import settings_faults, task_faults
from bns.store.codec import encode_json
from bns.store.collection import collect, needed_arrays, records_set_aside
from bns.store.features import FeatureCache
from bns.store.folder import DiskFullError, Folder
from bns.store.journal import Journal
from bns.store.layout import ARRAYS, FEATURES, JOURNAL, MANIFEST, RECORDS, TEMPORARIES, Kind
from bns.store.locks import outwait_readers
from bns.store.manifest import Manifest
from bns.store.packs import packed_hashes
from bns.store.snapshot import Records, Snapshot

READER_PATIENCE_SECONDS = 10.0


class Change(Snapshot):
    def __init__(self, folder: Folder, manifest: Manifest, records: Records) -> None:
        super().__init__(folder, manifest, records)
        self.journal = Journal(folder, manifest)

    def put(self, arrays: Arrays) -> Digest:
        """Readable at once, and kept if the next commit refers to it."""
        return self._store(ARRAYS, encode_arrays(arrays))

    def features(self, packs: Iterable[Digest]) -> FeatureCache:
        """All that are kept. Those of these packs' images can be added."""
        hashes = {pack: packed_hashes(self.arrays(pack)).tolist() for pack in packs}
        return FeatureCache(self._folder, {one: pack for pack in hashes for one in hashes[pack]})

    def commit(
        self,
        *,
        tasks: Iterable[Task] = (),
        remove: Iterable[str] = (),
        rename: Mapping[str, str] | None = None,
        settings: Settings | None = None,
    ) -> str | None:
        """Removes, adds and replaces tasks in one step, then deletes what nothing needs.

        Returns None once those files are gone. Otherwise the commit still holds, and the result
        tells the user why some stay. A task to `rename` keeps its place, and is among `tasks`.
        """
        tasks, remove, settings = tuple(tasks), set(remove), settings or self.settings
        for name in remove:
            self.require(name)
        if fault := next(chain(settings_faults(settings), *map(task_faults, tasks)), None):
            raise ModelError(f"Cannot store a record that could not be read back: {fault}.")
        self._check_arrays_are_stored(*tasks, settings)

        listed, new_names = self._manifest.tasks.items(), rename or {}
        kept = {new_names.get(name, name): file for name, file in listed if name not in remove}
        try:
            self._write(kept, tasks, settings)
        except DiskFullError:
            if not remove:
                raise
            self._make_room(kept, *tasks, settings)
            try:
                self._write(kept, tasks, settings)
            except DiskFullError as error:
                raise DiskFullError(f"{error} Then finish the removal by repeating it.") from error

        # Learning need not wait for readers, but erasing is worth it.
        patience = READER_PATIENCE_SECONDS if remove or not tasks else 0
        leftovers = collect(self._folder, self._records, patience=patience, keep_journal=False)
        return leftovers or (records_set_aside(self._folder) if remove else None)

    def abandon(self) -> None:
        """Deletes what this change has stored, and its journal. The manifest stays as it is."""
        collect(self._folder, self._records, patience=READER_PATIENCE_SECONDS, keep_journal=False)

    def _write(self, kept: dict[str, Digest], tasks: Iterable[Task], settings: Settings) -> None:
        records = kept | {task.name: self._store(RECORDS, encode_json(task)) for task in tasks}
        self._folder.sync(ARRAYS.directory, RECORDS.directory)
        self._swap(Manifest(records, settings))

    def _make_room(self, kept: dict[str, Digest], *new: Task | Settings) -> None:
        """Deletes, ahead of the commit, the files that only the tasks being removed need.

        An interruption then leaves those tasks listed as damaged, and every other task whole.
        """
        folder = self._folder
        folder.delete(folder.files(TEMPORARIES, JOURNAL, FEATURES))
        if not outwait_readers(folder, READER_PATIENCE_SECONDS):
            raise ModelError(
                "The disk is full, and no room can be made while another program is reading "
                f"{folder.path}. Stop that program or free some disk space, then try again."
            )
        others = Snapshot(folder, Manifest(kept, self.settings), self._records)
        needed, unreadable = needed_arrays(others)
        if not unreadable:
            needed.update(digest for owner in new for digest in owner.files())
            folder.delete(map(ARRAYS.file, folder.stems(ARRAYS) - needed))
        folder.delete(map(RECORDS.file, {*self._manifest.tasks.values()} - {*kept.values()}))
        # Some file systems reuse the space only once the deletions are on disk.
        folder.sync(ARRAYS.directory, RECORDS.directory)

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
