"""Values that the schema's types allow and no model can have. A checksum does not rule them out."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise

from bns.core.label_sets import SEPARATOR
from bns.core.plan import Action, Choice
from bns.core.records import Memory, Settings, Task, Version
from bns.core.route import Architecture, Head, Layer, Route

MAX_LAYERS = 256
MAX_FACTOR = 1e6
"""Far beyond any real temperature, thrift or reward, and far short of overflowing a float."""


def task_faults(task: Task) -> Iterator[str]:
    """What is impossible in a task's record, as clauses."""
    if not task.name:
        yield "the task has no name"
    if not 0 <= task.thrift <= MAX_FACTOR:
        yield f"its thrift is {task.thrift}"
    if any(a >= b for a, b in pairwise([0, *(version.number for version in task.versions)])):
        yield "the numbers of its versions do not rise from 1"
    for version in task.versions:
        yield from (f"in version {version.number}, {fault}" for fault in _version_faults(version))
    routes = [version.route for version in task.versions]
    if task.origin:
        routes.append(task.origin.route)
        yield from (f"in its origin, {fault}" for fault in _route_faults(task.origin.route))
    if len({(*_shape(route.architecture), len(route.layers)) for route in routes}) > 1:
        yield "its versions differ in network or image size"


def settings_faults(settings: Settings) -> Iterator[str]:
    """What is impossible in a model's settings, as clauses."""
    if settings.mode == "paper" and settings.pretrained:
        yield "paper mode has a pretrained network"
    if repeats(network.architecture for network in settings.pretrained):
        yield "a pretrained network is listed twice"
    for network in settings.pretrained:
        yield from (f"in a pretrained network, {fault}" for fault in _layer_faults(network.layers))
        if any(layer != Layer(layer.body) for layer in network.layers):
            yield "a pretrained network has a task's adapters or gates"


def repeats(values: Iterable[Hashable]) -> bool:
    listed = list(values)
    return len(set(listed)) < len(listed)


def _version_faults(version: Version) -> Iterator[str]:
    if version.parent is not None and version.parent >= version.number:
        yield "the parent is no earlier version"
    if version.created.tzinfo is None or not 1 < version.created.year < 9999:
        yield f"the date is {version.created}"
    if not all(
        0 <= one.accuracy <= 1 and abs(one.reward) <= MAX_FACTOR for one in version.attempts
    ):
        yield "a candidate's accuracy or reward is out of range"
    if not all(map(_has_its_sources, version.plan.choices)):
        yield "a layer has too many or too few sources"
    yield from _route_faults(version.route)
    if version.memory:
        yield from _memory_faults(version.memory)


def _has_its_sources(choice: Choice) -> bool:
    if choice.action is Action.FUSE:
        return bool(choice.sources)
    return len(choice.sources) == (0 if choice.action is Action.NEW else 1)


def _route_faults(route: Route) -> Iterator[str]:
    yield from _layer_faults(route.layers)
    if repeats(route.head.classes):
        yield "a class is listed twice"
    if not 1 / MAX_FACTOR <= route.head.temperature <= MAX_FACTOR:
        yield f"the temperature is {route.head.temperature}"
    yield from _head_faults(route.head)
    if any(a >= b for a, b in pairwise([*route.head.reads, len(route.layers) - 1])):
        yield "the head reads layers that the route lacks"
    if not route.head.weights.parameters:
        yield "the head has no parameters"


def _head_faults(head: Head) -> Iterator[str]:
    named = [one.name for one in head.thresholds]
    if repeats(named) or not {*named} <= {*head.classes} or (named[1:] and not head.multi_label):
        yield "its thresholds do not fit its classes"
    if {len(head.slopes), len(head.intercepts)} != {len(head.classes) * head.multi_label}:
        yield "its calibration does not fit its classes"
    if any(abs(value) > MAX_FACTOR for value in (*head.slopes, *head.intercepts)):
        yield "its calibration is out of range"
    if head.multi_label and any(SEPARATOR in name for name in head.classes):
        yield "a class has the separator of labels in its name"


def _layer_faults(layers: Sequence[Layer]) -> Iterator[str]:
    if not 0 < len(layers) <= MAX_LAYERS:
        yield f"there are {len(layers):,} layers"
    if not all(layer.body.parameters for layer in layers):
        yield "a layer has no parameters"


def _memory_faults(memory: Memory) -> Iterator[str]:
    if not memory.packs:
        yield "no file of images is listed"
    if repeats([memory.ledger, memory.signature, *memory.packs]):
        yield "one file is listed twice"


def _shape(architecture: Architecture) -> tuple[str, int, int]:
    return architecture.network, architecture.channels, architecture.size
