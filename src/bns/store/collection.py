"""Deletes the files that nothing needs."""

from bns.core.errors import DamagedFileError, ModelError
from bns.core.route import Digest
from bns.store.folder import Folder
from bns.store.journal import Journal
from bns.store.layout import ARRAYS, FEATURES, JOURNAL, RECORDS, SET_ASIDE_PREFIX, TEMPORARIES
from bns.store.locks import outwait_readers
from bns.store.manifest import read_manifest
from bns.store.snapshot import Records, Snapshot, read_record


def needed_arrays(snapshot: Snapshot) -> tuple[set[Digest], list[str]]:
    """The arrays known to be needed, and the tasks whose needs cannot be read."""
    needed, unreadable = set(snapshot.settings.files()), []
    for name in snapshot.names:
        try:
            needed.update(snapshot.task(name).files())
        except ModelError:
            unreadable.append(name)
    return needed, unreadable


def collect(
    folder: Folder, known: Records, *, patience: float = 0, keep_journal: bool = True
) -> str | None:
    """For the writer alone. Returns None if all is gone, or else says why some files stay."""
    try:
        _collect(folder, known, patience, keep_journal)
    except ModelError as obstacle:
        return str(obstacle)
    return None


def records_set_aside(folder: Folder) -> str | None:
    """Says so if a repair has put records where a removal does not reach them."""
    found = min(folder.root.glob(f"{SET_ASIDE_PREFIX}*/{RECORDS.directory}"), default=None)
    if found is None:
        return None
    return (
        f"`bns repair` moved old records and their files to {folder.path / found.parent.name}, "
        "and they may include this task's. Delete that folder to be rid of them."
    )


def _collect(folder: Folder, known: Records, patience: float, keep_journal: bool) -> None:
    # Only the disk knows whether an interrupted commit got as far as the swap.
    manifest = read_manifest(folder)
    journal = Journal(folder, manifest).files() if keep_journal else set()
    folder.delete(folder.files(TEMPORARIES, JOURNAL) - journal)

    needed, unreadable = needed_arrays(Snapshot(folder, manifest, known))
    # No reader opens features, so these need not wait.
    if orphans := [one for one in folder.stems(FEATURES) if one.partition("-")[0] not in needed]:
        folder.delete(map(FEATURES.file, orphans))
        folder.sync(FEATURES.directory)
    unlisted = folder.stems(RECORDS) - set(manifest.tasks.values())
    records = {RECORDS.file(one) for one in unlisted if not _stands_in(folder, one, unreadable)}
    arrays = set(map(ARRAYS.file, folder.stems(ARRAYS) - needed))
    if not records and not arrays:
        return
    if not outwait_readers(folder, patience):
        raise ModelError(
            f"Another program is reading {folder.path}, so files that the model no longer needs "
            "are still on disk. The next change to the model deletes them."
        )
    # Or a power cut could bring back the old manifest, without its files.
    folder.sync()
    folder.delete(records if unreadable else records | arrays)
    folder.sync(RECORDS.directory, ARRAYS.directory, JOURNAL.directory)
    if unreadable and arrays:
        raise ModelError(
            f"The record of task {unreadable[0]!r} is damaged, so weights and images that may be "
            "its own are still on disk. Restore the record, or remove that task."
        )


def _stands_in(folder: Folder, record: Digest, unreadable: list[str]) -> bool:
    """Whether it is a sound record of a task whose own is lost, which `bns repair` could take."""
    try:
        return bool(unreadable) and read_record(folder, record).name in unreadable
    except DamagedFileError:
        return False
