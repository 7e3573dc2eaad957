"""Opens a model folder, to read it or to change it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bns.core.disk import sync_directory
from bns.core.errors import DamagedFileError, ModelError
from bns.store.change import Change
from bns.store.collection import collect
from bns.store.folder import Folder
from bns.store.layout import (
    ARRAYS,
    FEATURES,
    JOURNAL,
    MANIFEST,
    READERS_LOCK,
    RECORDS,
    TEMPORARIES,
    WRITER_LOCK,
)
from bns.store.locks import as_reader, as_writer
from bns.store.manifest import Manifest, find_manifest
from bns.store.repair import NOTHING_TO_REPAIR, Repaired, needs_repair, repair
from bns.store.snapshot import Records, Snapshot


class Store:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._folder = Folder(self.path)

    def exists(self) -> bool:
        """False until the first commit. Raises if the path holds something other than a model."""
        manifest = find_manifest(self._folder)
        return manifest is not None and manifest.committed

    @contextmanager
    def reading(self) -> Iterator[Snapshot]:
        """The model as it is now, whole until the block ends, whatever a writer does."""
        with as_reader(self._folder):
            yield Snapshot(self._folder, self._committed_manifest())

    @contextmanager
    def writing(self, create: bool = False) -> Iterator[Change]:
        """The one writer. Nothing changes but the journal until it commits."""
        # Checked before locking, to put no file in a folder that is not ours.
        if create:
            find_manifest(self._folder)
        else:
            self._committed_manifest()
        records: Records = {}
        with self._made(), ExitStack() as lock:
            lock.enter_context(as_writer(self._folder))
            try:
                manifest = find_manifest(self._folder) or self._begin()
                collect(self._folder, records)
                yield Change(self._folder, manifest, records)
            finally:
                collect(self._folder, records)
                with suppress(OSError, ModelError):
                    self._clear_if_unused(lock)

    def repair(self) -> Repaired:
        """Rebuilds a lost or damaged manifest from the records. It deletes nothing."""
        with suppress(DamagedFileError):
            self._committed_manifest()  # Raises where there is no model, or one of a newer format.
        if not needs_repair(self._folder):
            return NOTHING_TO_REPAIR
        with as_writer(self._folder):
            # Another repair may have come first.
            return repair(self._folder) if needs_repair(self._folder) else NOTHING_TO_REPAIR

    def _committed_manifest(self) -> Manifest:
        manifest = find_manifest(self._folder)
        if manifest and manifest.committed:
            return manifest
        if manifest or (self._folder.root / WRITER_LOCK).exists():
            raise ModelError(
                f"{self.path} has no tasks yet: its first `bns learn` has not finished. "
                "Wait for it, or run it again."
            )
        raise ModelError(f"There is no model at {self.path}. `bns learn` makes one.")

    @contextmanager
    def _made(self) -> Iterator[None]:
        """Makes the folder and its parents, and takes back those that end up empty."""
        root = self._folder.root
        missing = [path for path in (root, *root.parents) if not path.exists()]
        try:
            with self._folder.explaining("create"):
                root.mkdir(parents=True, exist_ok=True)
                for path in missing:
                    sync_directory(path.parent)
            yield
        finally:
            for path in missing:
                with suppress(OSError):
                    path.rmdir()

    def _begin(self) -> Manifest:
        # Arrays never lie here without a manifest, so a model that has lost its manifest cannot
        # be mistaken for an unfinished one and collected.
        manifest = Manifest({}, None)
        self._folder.write(MANIFEST, manifest.encode())
        self._folder.sync()
        return manifest

    def _clear_if_unused(self, lock: ExitStack) -> None:
        kinds = (RECORDS, ARRAYS, JOURNAL, FEATURES)
        if self.exists() or self._folder.files(*kinds):
            return
        for kind in kinds:
            with suppress(FileNotFoundError):
                (self._folder.root / kind.directory).rmdir()
        self._folder.delete([*self._folder.files(TEMPORARIES), MANIFEST, READERS_LOCK])
        if os.name == "nt":  # Windows deletes no open file, and so none that a rival holds.
            lock.close()
        self._folder.delete([WRITER_LOCK])
