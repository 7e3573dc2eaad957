"""`rename`: gives a task or its classes other names. Classes that get one name are merged."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from bns.core import label_sets
from bns.core.errors import ModelError
from bns.core.events import Context
from bns.core.records import Task
from bns.core.route import Route
from bns.data.labels import class_name
from bns.options import class_named, new_name
from bns.results import Renamed
from bns.store import Change
from bns.tasks import versions
from bns.tasks.upkeep import readable_tasks, require_own_routes, with_mentions_of


def rename(
    change: Change,
    task: Task,
    to: str | None,
    classes: Mapping[str, str],
    context: Callable[[], Context],
) -> Renamed:
    """`context` is only called to merge, since nothing else needs PyTorch."""
    was, head = task.name, task.version.route.head
    name = was if to is None else new_name(to, "--to")
    if name != was and name in change.names:
        raise ModelError(f"The model already has a task {name!r}. Give --to another name.")
    given = {class_named(old, task): _new_class(new, task) for old, new in classes.items()}
    names = {old: given.get(old, old) for old in head.classes}
    if name == was and (*names.values(),) == head.classes:
        raise ModelError("No name would change. Give a new one with --to, or with --class OLD=NEW.")
    merged = tuple(new for new, olds in Counter(names.values()).items() if olds > 1)
    notes: tuple[str, ...] = ()
    if merged:
        require_own_routes(change, "merging of classes")
        from bns.tasks.update import merge_classes

        task = merge_classes(change, task, names, told := context())
        notes = tuple(told.notes)
    elif (*names.values(),) != head.classes:
        task = _with_classes(task, names)

    others = [one for one in readable_tasks(change) if one.name != was]
    changed = [new for one in others if (new := with_mentions_of(one, was, name)) != one]
    task = replace(with_mentions_of(task, was, name), name=name)
    change.commit(tasks=[*changed, task], rename={was: name})
    return Renamed(
        task=name,
        was=was,
        version=task.current,
        classes=task.version.route.head.classes,
        merged=merged,
        notes=notes,
    )


def _new_class(name: object, task: Task) -> str:
    found = class_name(name, "--class")
    if found is None or (task.version.route.head.multi_label and label_sets.SEPARATOR in found):
        raise ModelError(f"{name!r} cannot name a class of {task.name!r}. Give another name.")
    return found


def _with_classes(task: Task, names: Mapping[str, str]) -> Task:
    """The split index and the stored answers go by a class's row, so they stay as they are."""

    def renamed(route: Route) -> Route:
        head = route.head
        thresholds = tuple(replace(one, name=names[one.name]) for one in head.thresholds)
        classes = tuple(names[old] for old in head.classes)
        return replace(route, head=replace(head, classes=classes, thresholds=thresholds))

    version = replace(task.version, route=renamed(task.version.route), **versions.stamp("rename"))
    origin = task.origin and replace(task.origin, route=renamed(task.origin.route))
    return replace(versions.advance(task, version), origin=origin)
