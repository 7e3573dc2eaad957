"""Task names."""

import unicodedata

from bns.core.errors import ModelError
from bns.core.plan import PRETRAINED
from bns.store import Snapshot

REMOVED = " (removed)"
"""Marks a removed task where others' records mention it, so that its name can be used again."""
ALL, AUTO = "all", "auto"
"""What `predict` takes in place of a task's name."""
_RESERVED = (ALL, AUTO, PRETRAINED)
_MAX_LENGTH = 200


def normalise(name: str) -> str:
    """macOS spells accents in folder names otherwise than a keyboard does."""
    return unicodedata.normalize("NFC", name).strip()


def new_name(name: str | None) -> str:
    if name is None:
        raise ModelError("The task needs a name, and the data suggests none. Give one with --task.")
    name = normalise(name)
    if name in _RESERVED or name.endswith(REMOVED):
        raise ModelError(f"The task name {name!r} is reserved. Give another with --task.")
    unprintable = any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
    if unprintable or not 0 < len(name) <= _MAX_LENGTH:
        raise ModelError(
            f"{name[:_MAX_LENGTH]!r} cannot name a task. "
            f"Give 1 to {_MAX_LENGTH} printable characters with --task."
        )
    return name


def every_name(snapshot: Snapshot) -> tuple[str, ...]:
    if not snapshot.names:
        raise ModelError("The model has no tasks. Add one with `bns learn`.")
    return snapshot.names


def named_or_only(snapshot: Snapshot, name: str | None) -> str:
    if name is not None:
        return normalise(name)
    if len(every_name(snapshot)) > 1:
        raise ModelError(
            f"The model has {len(snapshot.names)} tasks, such as {snapshot.names[-1]!r}. "
            "Name one with --task; `bns inspect` lists them."
        )
    return snapshot.names[0]
