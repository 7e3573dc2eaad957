"""`inspect` and `history`: what a model holds. Neither needs PyTorch."""

from collections import Counter
from contextlib import suppress

from bns.core.errors import DamagedFileError
from bns.core.records import Task
from bns.core.route import Weights
from bns.model.lineage import provenance
from bns.model.results import Summary, TaskSummary, VersionSummary
from bns.store import Snapshot


def readable_tasks(snapshot: Snapshot) -> list[Task]:
    tasks = []
    for name in snapshot.names:
        with suppress(DamagedFileError):
            tasks.append(snapshot.task(name))
    return tasks


def summarise(snapshot: Snapshot) -> Summary:
    tasks = readable_tasks(snapshot)
    users: Counter[Weights] = Counter()
    for task in tasks:
        users.update(
            {*task.version.route.weights(), *(task.origin.route.weights() if task.origin else ())}
        )
    for network in snapshot.settings.pretrained:
        users.update({layer.body for layer in network.layers})
    return Summary(
        mode=snapshot.settings.mode,
        tasks=tuple(_summarise_task(task, users) for task in tasks),
        stored_parameters=sum(weights.parameters for weights in users),
        live_bytes=snapshot.size(weights.digest for weights in users),
        disk_bytes=snapshot.size_on_disk(),
        damage=snapshot.damage(),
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


def _summarise_task(task: Task, users: Counter[Weights]) -> TaskSummary:
    version = task.version
    route = version.route
    return TaskSummary(
        name=task.name,
        classes=route.head.classes,
        version=version.number,
        network=route.architecture.network,
        image_size=route.architecture.size,
        private=task.private,
        plan=provenance(task),
        ancestors=version.ancestors,
        held_out_accuracy=version.held_out.accuracy,
        parameters=sum(weights.parameters for weights in route.weights()),
        shared_parameters=sum(w.parameters for w in route.weights() if users[w] > 1),
    )
