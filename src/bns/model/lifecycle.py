"""`rollback` and `remove`: changes to the records alone. Neither needs PyTorch."""

from collections.abc import Iterable
from dataclasses import replace

from bns.core.errors import ModelError
from bns.core.plan import Plan
from bns.core.records import Task
from bns.model.inspecting import history, readable_tasks
from bns.model.names import REMOVED
from bns.model.results import Removed, VersionSummary
from bns.store import Change, Snapshot


def unavailable_in_paper_mode(what: str) -> ModelError:
    return ModelError(
        f"Paper mode has no {what}, since one trunk serves all its tasks. "
        "Use a model in the default mode."
    )


def require_own_routes(snapshot: Snapshot, verb: str) -> None:
    if snapshot.settings.mode == "paper":
        raise unavailable_in_paper_mode(verb)


def roll_back(change: Change, name: str, to: int | None) -> VersionSummary:
    """Later versions stay, so that a rollback can itself be undone."""
    require_own_routes(change, "rollback")
    task = change.task(name)
    kept = [version.number for version in task.versions]
    number = task.version.parent if to is None else to
    if number is None or number not in kept:
        missing = f"version before {task.current}" if to is None else f"version {to}"
        raise ModelError(
            f"{name!r} has no {missing}. Its versions are {', '.join(map(str, kept))}; "
            "name one with --to."
        )
    task = replace(task, current=number)
    for weights in task.version.route.weights():
        change.arrays(weights.digest)  # A sound version is not given up for a damaged one.
    change.commit(tasks=[task])
    return history(task)[kept.index(number)]


def heirs(snapshot: Snapshot, name: str) -> tuple[str, ...]:
    """The tasks with any kept version that inherited from this one, directly or not."""
    snapshot.require(name)
    return tuple(
        task.name
        for task in readable_tasks(snapshot)
        if any(name in version.ancestors for version in task.versions)
    )


def remove(change: Change, name: str) -> Removed:
    inheritors = heirs(change, name)
    others = [task for task in readable_tasks(change) if task.name != name]
    in_use = {version.route.architecture for task in others for version in task.versions}
    pretrained = tuple(one for one in change.settings.pretrained if one.architecture in in_use)
    settings = replace(change.settings, pretrained=pretrained)
    if not others:
        settings = replace(settings, policy=None)
    changed = [marked for task in others if (marked := _mark_removed(task, name)) != task]
    leftovers = change.commit(tasks=changed, remove=[name], settings=settings)
    return Removed(task=name, heirs=inheritors, leftovers=leftovers)


def _mark_removed(task: Task, removed: str) -> Task:
    def marked(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name + REMOVED if name == removed else name for name in names)

    def in_plan(plan: Plan) -> Plan:
        choices = tuple(replace(choice, sources=marked(choice.sources)) for choice in plan.choices)
        head_source = plan.head_source and marked([plan.head_source])[0]
        return Plan(choices, head_source, marked(plan.lenders))

    versions = tuple(
        replace(version, plan=in_plan(version.plan), ancestors=marked(version.ancestors))
        for version in task.versions
    )
    allowed = task.allowed_sources and tuple(n for n in task.allowed_sources if n != removed)
    return replace(task, versions=versions, allowed_sources=allowed)
