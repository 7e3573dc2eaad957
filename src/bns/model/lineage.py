"""Where a task's layers came from, through all its updates."""

from dataclasses import replace

from bns.core.plan import Action, Choice, Plan
from bns.core.records import Task, Version

_ONCE_TRAINED = {Action.SHARE: Action.REUSE, Action.SHARE_ADAPT: Action.ADAPT}


def lineage(task: Task) -> list[Version]:
    """The current version, after the kept ones that it descends from."""
    line = [task.version]
    for version in reversed(task.versions):
        if version.number == line[0].parent:
            line.insert(0, version)
    return line


def provenance(task: Task) -> Plan:
    """The task's plan, in which what an update took from the task itself is traced further back."""

    def traced(old: Choice, new: Choice) -> Choice:
        if new.sources != (task.name,):
            return new
        if new.action.trains_body:
            return replace(old, action=_ONCE_TRAINED.get(old.action, old.action))
        return old

    plan, *later = (version.plan for version in lineage(task))
    for revision in later:
        head = plan.head_source if revision.head_source == task.name else revision.head_source
        plan = Plan(tuple(map(traced, plan.choices, revision.choices)), head, plan.lenders)
    return plan
