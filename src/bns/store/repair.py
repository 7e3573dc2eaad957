"""Rebuilds a lost or damaged manifest from the records, each of which names its task."""

import json
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import msgspec

from bns.core.errors import DamagedFileError, ModelError
from bns.core.plan import PRETRAINED
from bns.core.records import Pretrained, Settings, Task
from bns.core.route import Architecture, Digest, Layer
from bns.store.folder import Folder
from bns.store.layout import ARRAYS, MANIFEST, RECORDS, SET_ASIDE_PREFIX
from bns.store.manifest import Manifest, decode_manifest, read_manifest
from bns.store.snapshot import read_record


@dataclass(frozen=True)
class Repaired:
    tasks: tuple[str, ...]
    """The tasks restored, in their new order. Empty if the manifest needed no repair."""
    notes: tuple[str, ...]
    """What could not be known, and what was set aside, in whole sentences."""


NOTHING_TO_REPAIR = Repaired((), ("The manifest is sound, so nothing was changed.",))


def needs_repair(folder: Folder) -> bool:
    """Also if the manifest lists a record that another has replaced, as an old backup's does."""
    try:
        manifest = read_manifest(folder)
    except DamagedFileError:
        return True
    stored = folder.stems(RECORDS)
    lost = {name for name, digest in manifest.tasks.items() if digest not in stored}
    return bool(lost) and any(task.name in lost for task in _sound_records(folder).values())


def repair(folder: Folder) -> Repaired:
    """For the writer alone. An interrupted repair can be run again."""
    remains = b""
    with suppress(DamagedFileError):
        remains = folder.read(MANIFEST)
    if manifest := _undo_reformatting(folder, remains):
        folder.write(MANIFEST, manifest.encode())
        folder.sync()
        note = "The manifest had only been reformatted, so it is restored exactly."
        return Repaired(tuple(manifest.tasks), (note,))

    records = _sound_records(folder)
    if not records:
        raise ModelError(
            f"{folder.path} has no sound record of any task, so there is nothing to rebuild its "
            "manifest from. Restore the model from a backup, or start one in a new folder."
        )
    listed = list(dict.fromkeys(re.findall("[0-9a-f]{64}", remains.decode("latin-1"))))
    stored = folder.stems(ARRAYS)
    chosen = _choose(folder, records, listed, stored)
    tasks = [records[digest] for digest in chosen]
    settings = Settings(
        mode="paper" if any(task.origin for task in tasks) else "default",
        policy=_policy(remains, stored),
        pretrained=tuple(_pretrained(tasks)),
    )
    notes = [
        *_record_notes(folder, records, chosen, listed),
        *_array_notes(tasks, settings, stored),
    ]

    # Before the manifest is written, since the next writer deletes all that it does not list.
    needed = {*settings.files(), *(digest for task in tasks for digest in task.files())}
    unlisted = folder.files(RECORDS, ARRAYS) - {
        *map(RECORDS.file, chosen),
        *map(ARRAYS.file, needed),
    }
    if aside := _set_aside(folder, [*sorted(unlisted), MANIFEST]):
        notes.append(
            f"Nothing was deleted: the files that the model no longer lists are in {aside}. "
            "They may hold images and weights, so delete that folder once you are satisfied."
        )
    folder.write(MANIFEST, Manifest({records[one].name: one for one in chosen}, settings).encode())
    folder.sync()
    return Repaired(tuple(task.name for task in tasks), tuple(notes))


def _undo_reformatting(folder: Folder, remains: bytes) -> Manifest | None:
    """The checksum shows whether an editor changed only the spacing or the encoding."""
    with suppress(ValueError, RecursionError, DamagedFileError):
        if (compact := msgspec.json.encode(json.loads(remains))) != remains:
            return decode_manifest(folder, compact)
    return None


def _sound_records(folder: Folder) -> dict[Digest, Task]:
    records = {}
    for digest in sorted(folder.stems(RECORDS)):
        with suppress(DamagedFileError):
            task = records[digest] = read_record(folder, digest)
            written = msgspec.json.decode(folder.read(RECORDS.file(digest)))
            # Only the manifest had the format's number, and the schema passes over new fields.
            if not _knows_fields(msgspec.to_builtins(task), written):
                raise ModelError(
                    f"A newer release of bns wrote the task {task.name!r} in {folder.path}. "
                    "Upgrade bns to repair it."
                )
    return records


def _knows_fields(understood: object, written: object) -> bool:
    if isinstance(written, dict) and isinstance(understood, dict):
        return all(
            key in understood and _knows_fields(understood[key], value)
            for key, value in written.items()
        )
    if isinstance(written, list) and isinstance(understood, list | tuple):
        return all(map(_knows_fields, understood, written))
    return True


def _choose(
    folder: Folder, records: dict[Digest, Task], listed: Sequence[Digest], stored: set[Digest]
) -> list[Digest]:
    """One record for each task, in the likeliest order. What the old manifest listed goes first."""
    position = {digest: index for index, digest in enumerate(listed)}
    with folder.explaining("read"):
        written = {one: folder.locate(RECORDS.file(one)).stat().st_mtime_ns for one in records}

    def likelihood(digest: Digest) -> tuple[object, ...]:
        task = records[digest]
        last, whole = task.versions[-1], stored.issuperset(task.files())
        return digest in position, whole, last.created, last.number, written[digest]

    def order(digest: Digest) -> tuple[object, ...]:
        # A task whose first versions are gone, as in paper mode, is older than its dates say.
        first = records[digest].versions[0]
        return position.get(digest, len(listed)), -first.number, first.created, written[digest]

    by_name = {records[digest].name: digest for digest in sorted(records, key=likelihood)}
    return sorted(by_name.values(), key=order)


def _policy(remains: bytes, stored: set[Digest]) -> Digest | None:
    found = re.search(r'"policy":\s*"(\w+)"', remains.decode("latin-1"))
    return found[1] if found and found[1] in stored else None


def _pretrained(tasks: Iterable[Task]) -> Iterator[Pretrained]:
    """The pretrained networks of which the tasks' plans show every layer to be unchanged."""
    layers: dict[tuple[Architecture, int], dict[int, Layer]] = defaultdict(dict)
    for version in (version for task in tasks for version in task.versions if version.memory):
        route = version.route
        for depth, (choice, layer) in enumerate(
            zip(version.plan.choices, route.layers, strict=True)
        ):
            if choice.sources == (PRETRAINED,) and not choice.action.trains_body:
                layers[route.architecture, len(route.layers)][depth] = Layer(layer.body)
    for (architecture, count), known in layers.items():
        if len(known) == count:
            yield Pretrained(architecture, tuple(known[depth] for depth in range(count)))


def _record_notes(
    folder: Folder, records: dict[Digest, Task], chosen: Sequence[Digest], listed: Sequence[Digest]
) -> Iterator[str]:
    guessed = [records[digest].name for digest in chosen if digest not in listed]
    if guessed and len(chosen) > 1:
        yield "The order of the tasks was worked out from their dates, and may differ from before."
    if guessed:
        yield (
            "A task that was removed, or whose `bns learn` was interrupted, comes back if its "
            "record was still on disk. Check the list of tasks, and `bns remove` any such one."
        )
    for name in sorted({records[one].name for one in records.keys() - chosen} & {*guessed}):
        yield (
            f"The task {name!r} had several records, and the newest whole one was taken. "
            "Check its current version with `bns history`."
        )
    for digest in sorted(folder.stems(RECORDS) - records.keys()):
        yield (
            f"The record {RECORDS.file(digest)} is damaged, so its task is missing or has an older "
            "record. Restore the model from a backup, or learn that task again."
        )


def _array_notes(tasks: Sequence[Task], settings: Settings, stored: set[Digest]) -> Iterator[str]:
    for task in tasks:
        if not stored.issuperset(task.files()):
            yield f"Files of the task {task.name!r} are missing. Restore them, or remove the task."
    if not settings.policy:
        yield (
            "Only the manifest said which file held the search agent, so the agent starts afresh. "
            "That changes no task."
        )
    used = {task.version.route.architecture for task in tasks if task.version.memory}
    unlisted = used - {network.architecture for network in settings.pretrained}
    # Only a pretrained network's name has a tag.
    for network in sorted({one.network for one in unlisted if "." in one.network}):
        yield (
            f"The records do not show which layers are the unchanged {network}. Its tasks answer "
            "as before, but the next `bns learn` on it needs its weights again, and until then "
            "--task 'auto' is slower and may choose differently."
        )


def _set_aside(folder: Folder, files: Sequence[PurePosixPath]) -> Path | None:
    """Moves those of the files that exist into a new folder, which it returns."""
    with folder.explaining("write to"):
        present = [file for file in files if os.path.lexists(folder.root / file)]
        if not present:
            return None
        aside = PurePosixPath(Path(tempfile.mkdtemp(prefix=SET_ASIDE_PREFIX, dir=folder.root)).name)
        for file in present:
            (folder.root / aside / file.parent).mkdir(exist_ok=True)
            (folder.root / file).replace(folder.root / aside / file)
    directories = RECORDS.directory, ARRAYS.directory
    folder.sync(*(aside / one for one in directories), aside, *directories)
    return folder.path / aside
