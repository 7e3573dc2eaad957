"""The verbs that need only the records, and so no PyTorch: inspect, history, rollback, remove."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from bns.core.errors import DamagedFileError, ModelError
from bns.core.plan import PRETRAINED, Action, Choice, Plan
from bns.core.records import Settings, Task
from bns.core.route import Weights
from bns.options import REMOVED, unavailable_in_paper_mode
from bns.results import Removed, Summary, TaskSummary, VersionSummary
from bns.store import Change, Snapshot

Holders = dict[Weights, list[str]]
_ONCE_TRAINED = {Action.SHARE: Action.REUSE, Action.SHARE_ADAPT: Action.ADAPT}


def require_own_routes(snapshot: Snapshot, verb: str) -> None:
    if snapshot.settings.mode == "paper":
        raise unavailable_in_paper_mode(verb)


def readable_tasks(snapshot: Snapshot) -> list[Task]:
    tasks = []
    for name in snapshot.names:
        with suppress(DamagedFileError):
            tasks.append(snapshot.task(name))
    return tasks


def holders(settings: Settings, tasks: Iterable[Task]) -> Holders:
    """Who uses each stored part now. A plan only says who did when it was made."""
    found = defaultdict(list)
    for network in settings.pretrained:
        for layer in network.layers:
            found[layer.body].append(PRETRAINED)
    for task in tasks:
        origin = task.origin.route.weights() if task.origin else ()
        for weights in {*task.version.route.weights(), *origin}:
            found[weights].append(task.name)
    return found


def licence(task: Task) -> str | None:
    """Format 1 did not record it, so timm is asked for the weights of that name."""
    version = task.version
    if version.licence or "." not in version.route.architecture.network:
        return version.licence
    from bns.networks.backbone import backbone_of

    return backbone_of(version.route.architecture).licence(None)


def provenance(task: Task) -> Plan:
    """The task's plan, in which what an update took from the task itself is traced further back."""

    def traced(old: Choice, new: Choice) -> Choice:
        if new.sources != (task.name,):
            return new
        if new.action.trains_body:
            return replace(old, action=_ONCE_TRAINED.get(old.action, old.action))
        return old

    plan, *later = (version.plan for version in task.lineage)
    for revision in later:
        head = plan.head_source if revision.head_source == task.name else revision.head_source
        plan = Plan(tuple(map(traced, plan.choices, revision.choices)), head, plan.lenders)
    return plan


def summarise(snapshot: Snapshot) -> Summary:
    tasks = readable_tasks(snapshot)
    users = holders(snapshot.settings, tasks)
    return Summary(
        mode=snapshot.settings.mode,
        tasks=tuple(_summarise_task(task, users) for task in tasks),
        stored_parameters=sum(weights.parameters for weights in users),
        live_bytes=snapshot.size(weights.digest for weights in users),
        disk_bytes=snapshot.size_on_disk(),
        damage=snapshot.damage(),
    )


def _summarise_task(task: Task, users: Holders) -> TaskSummary:
    version, route = task.version, task.version.route
    return TaskSummary(
        name=task.name,
        classes=route.head.classes,
        multi_label=route.head.multi_label,
        thresholds=route.head.thresholds,
        version=version.number,
        network=route.architecture.network,
        image_size=route.architecture.size,
        licence=licence(task),
        private=task.private,
        plan=provenance(task),
        ancestors=version.ancestors,
        held_out_images=version.held_out.images,
        held_out_accuracy=version.held_out.accuracy,
        parameters=sum(weights.parameters for weights in route.weights()),
        shared_parameters=sum(w.parameters for w in route.weights() if len(users[w]) > 1),
    )


def history(task: Task) -> list[VersionSummary]:
    return [
        VersionSummary(
            task=task.name,
            version=version.number,
            current=version.number == task.current,
            created=version.created,
            command=version.command,
            release=version.release,
            images=version.images,
            data_hash=version.data_hash,
            seed=version.seed,
            sources=version.plan.sources,
            held_out_images=version.held_out.images,
            held_out_accuracy=version.held_out.accuracy,
        )
        for version in task.versions
    ]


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
    changed = [marked for task in others if (marked := with_mentions_of(task, name, None)) != task]
    leftovers = change.commit(tasks=changed, remove=[name], settings=settings)
    return Removed(task=name, heirs=inheritors, leftovers=leftovers)


def with_mentions_of(task: Task, old: str, new: str | None) -> Task:
    """The task's record, once a task that it may mention has been renamed, or else removed."""

    def marked(names: Iterable[str]) -> tuple[str, ...]:
        return tuple((new or old + REMOVED) if name == old else name for name in names)

    def in_plan(plan: Plan) -> Plan:
        choices = tuple(replace(choice, sources=marked(choice.sources)) for choice in plan.choices)
        head_source = plan.head_source and marked([plan.head_source])[0]
        return Plan(choices, head_source, marked(plan.lenders))

    versions = tuple(
        replace(version, plan=in_plan(version.plan), ancestors=marked(version.ancestors))
        for version in task.versions
    )
    allowed = task.allowed_sources and marked(n for n in task.allowed_sources if new or n != old)
    return replace(task, versions=versions, allowed_sources=allowed)
