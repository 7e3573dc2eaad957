"""Adds a version to a task's record."""

from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version as installed_version
from typing import Any

from bns.core.records import Task, Version

KEPT_VERSIONS = 12


def stamp(command: str) -> dict[str, Any]:
    """The fields that say how a version came about. A search adds its own attempts."""
    now, release = datetime.now(UTC).replace(microsecond=0), installed_version("bns")
    return {"created": now, "command": command, "release": release, "attempts": ()}


def advance(task: Task, version: Version) -> Task:
    """The task with this as its next version. Its parent is always among those kept."""
    number = task.versions[-1].number + 1
    version = replace(version, number=number, parent=task.current)
    by_worth = sorted(task.versions, key=lambda old: (old.number == task.current, old.number))
    kept = sorted(by_worth[1 - KEPT_VERSIONS :], key=lambda old: old.number)
    return replace(task, current=number, versions=(*kept, version))
