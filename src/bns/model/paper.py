"""Paper mode's commit rule: the newest trunk takes over every task on its architecture."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from bns.core.images import Images
from bns.core.records import Origin, Task
from bns.core.route import Architecture
from bns.model.job import Job
from bns.model.memory import recall_held_out
from bns.model.versions import score, stamp
from bns.search.protection import transplant
from bns.store import Snapshot


def served_tasks(snapshot: Snapshot, architecture: Architecture) -> dict[str, Images]:
    """The replay buffer of each task that the next trunk will serve."""
    return {
        task.name: recall_held_out(snapshot, task)
        for task in map(snapshot.task, snapshot.names)
        if task.origin and task.origin.route.architecture == architecture
    }


def origins(snapshot: Snapshot, names: Iterable[str]) -> list[tuple[str, Origin]]:
    return [(name, origin) for name in names if (origin := snapshot.task(name).origin)]


def move_onto(new: Task, served: Mapping[str, Images], snapshot: Snapshot, job: Job) -> list[Task]:
    moved = []
    for name, held_out in served.items():
        task = snapshot.task(name)
        old = task.version
        route = transplant(old.route, new.version.route)
        ancestors = dict.fromkeys([*old.ancestors, new.name, *new.version.ancestors])
        version = replace(
            old,
            number=old.number + 1,
            **stamp("learn"),
            ancestors=tuple(ancestor for ancestor in ancestors if ancestor != name),
            held_out=score(route, held_out, snapshot.arrays, job.device),
            route=route,
        )
        if version.held_out.correct < old.held_out.correct:
            job.say(
                f"On the new trunk, the held-out accuracy of {name!r} falls from "
                f"{old.held_out.accuracy:.1%} to {version.held_out.accuracy:.1%}."
            )
        moved.append(replace(task, current=version.number, versions=(version,)))
    return moved
