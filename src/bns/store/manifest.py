"""The one file that is ever replaced. It says what the model is."""

import os
from dataclasses import dataclass

import msgspec

from bns.core.arrays import digest_of
from bns.core.errors import ModelError
from bns.core.records import Settings
from bns.core.route import Digest
from bns.store.checks import repeats, settings_faults
from bns.store.codec import decode_json, encode_json
from bns.store.folder import Folder
from bns.store.layout import (
    ARRAYS,
    LITTER,
    MANIFEST,
    READERS_LOCK,
    RECORDS,
    TEMPORARIES,
    WRITER_LOCK,
)

FORMAT = 2
"""The format that is written. Every earlier one is read too: it only lacks optional fields."""


@dataclass(frozen=True)
class Manifest:
    tasks: dict[str, Digest]
    """Each task's record, in the order learned."""
    settings: Settings | None
    """None until the first commit."""

    def __post_init__(self) -> None:
        if self.tasks and self.settings is None:
            raise ValueError("it has tasks and no settings")
        if "" in self.tasks or repeats(self.tasks.values()):
            raise ValueError("a task has no name, or has another's record")

    @property
    def committed(self) -> bool:
        return self.settings is not None

    def encode(self) -> bytes:
        return _seal(encode_json(self), FORMAT)


@dataclass(frozen=True)
class _Header:
    """All that a later format is sure to keep."""

    format: int


@dataclass(frozen=True)
class _Envelope:
    model: msgspec.Raw


def _seal(model: bytes, number: int) -> bytes:
    # Spelled out, as it is compared byte for byte. With no line break, git cannot convert it.
    return b'{"format":%d,"sha256":"%b","model":%b}' % (number, digest_of(model).encode(), model)


def read_manifest(folder: Folder) -> Manifest:
    return decode_manifest(folder, folder.read(MANIFEST))


def decode_manifest(folder: Folder, content: bytes) -> Manifest:
    found = decode_json(folder, MANIFEST, content, _Header).format
    if found > FORMAT:
        raise ModelError(
            f"{folder.path} is a model of format {found}, and this release of bns reads "
            f"formats up to {FORMAT}. Upgrade bns to open it."
        )
    model = bytes(decode_json(folder, MANIFEST, content, _Envelope).model)
    if found < 1 or content != _seal(model, found):
        raise folder.damaged(MANIFEST, "does not match its checksum")
    manifest = decode_json(folder, MANIFEST, model, Manifest)
    if fault := next(settings_faults(manifest.settings or Settings()), None):
        raise folder.damaged(MANIFEST, f"is not a valid record ({fault})")
    return manifest


def find_manifest(folder: Folder) -> Manifest | None:
    """None where a model may be made: there is no folder, or nothing of worth in it."""
    with folder.explaining("read"):
        if not folder.root.exists():
            return None
        if not folder.root.is_dir():
            raise ModelError(f"{folder.path} is a file, and a model is a folder.")
        # Listed first, since a writer makes the manifest before anything that counts here.
        others = sorted(path.name for path in folder.root.iterdir() if _has_worth(path.name))
    if os.path.lexists(folder.root / MANIFEST):
        return read_manifest(folder)
    if folder.files(RECORDS, ARRAYS):
        raise folder.damaged(MANIFEST, "is missing")
    if others:
        raise ModelError(
            f"{folder.path} is not a bns model: it holds {others[0]!r} and no {MANIFEST}. "
            "Name a model's folder, or a new or empty one to start a model in."
        )
    return None


def _has_worth(name: str) -> bool:
    is_lock = name in (WRITER_LOCK.name, READERS_LOCK.name)
    return not (is_lock or TEMPORARIES.matches(name) or LITTER.fullmatch(name))
