"""The actions: which plans are open to the agent for one task, and which are tried unasked."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from bns.core.plan import PRETRAINED, Action, Choice, Materials, Plan
from bns.networks.backbone import Backbone, StageShape, backbone_of
from bns.search.state import State

_PROBE_NOISE = 0.02
"""The latest task may carry the learning of all the others, so it wins a tie this near."""


@dataclass(frozen=True)
class Step:
    """One position that the agent decides."""

    actions: tuple[Action, ...]
    share: float
    """Of the trunk's parameters."""


@dataclass(frozen=True, kw_only=True)
class Space:
    steps: tuple[Step, ...]
    state: State
    heads: frozenset[str] = frozenset()
    """The sources whose heads may be inherited."""
    locked: int = 0
    """How many layers lie below the steps. They are the backbone's own in every plan."""

    def is_alike(self, name: str) -> bool:
        """Whether the source's classes mean what this task's do, so that its head may serve."""
        return name in self.heads and self.state[name].same_classes

    def plan(self, choices: Iterable[Choice], head_source: str | None = None) -> Plan:
        return Plan((*[Choice(Action.SHARE, (PRETRAINED,))] * self.locked, *choices), head_source)

    def uniform(self, choice: Choice) -> Plan:
        return self.plan([choice] * len(self.steps))


def make_space(materials: Materials, state: State, actions: Iterable[Action] = Action) -> Space:
    def possible(shape: StageShape) -> Callable[[Action], bool]:
        needs = {Action.NEW: 0, Action.FUSE: 2}
        # The paper's adapter is a 1x1 convolution.
        return lambda a: len(state) >= needs.get(a, 1) and (shape.convolutional or a != "adapt")

    backbone, classes = backbone_of(materials.architecture), set(materials.classes)
    steps = tuple(
        Step(tuple(filter(possible(shape), actions)), shape.parameters / backbone.parameters)
        for shape in backbone.shapes[backbone.locked_depth :]
    )
    heads = frozenset(s.name for s in materials.sources if s.head and classes & {*s.head.classes})
    return Space(steps=steps, state=state, heads=heads, locked=backbone.locked_depth)


def default_plans(space: Space, backbone: Backbone, replayed: tuple[str, ...] = ()) -> list[Plan]:
    """The first is the incumbent, which any other plan has to beat.

    `replayed` names the tasks whose exemplars the incumbent trains on too.
    """

    def taking(name: str, actions: Iterable[Action]) -> Plan:
        choices = (Choice(action, (name,)) for action in actions)
        return space.plan(choices, name if space.is_alike(name) else None)

    state, usual = space.state, backbone.default_actions()
    if space.locked:  # Most sources have the same layers here, and differ only in their heads.
        best_layers = max([PRETRAINED, *state], key=lambda name: state[name].probe)
        best_head = sorted(filter(space.is_alike, state), key=lambda name: -state[name].head)[:1]
        return [taking(name, usual[0]) for name in (PRETRAINED, best_layers, *best_head)]
    nearest = sorted(state, key=lambda n: -state[n].probe - _PROBE_NOISE * state[n].latest)[:1]
    plans = [taking(name, actions) for name in nearest for actions in usual]
    plans += [taking(name, usual[0]) for name in state if state[name].latest]
    replaying = [replace(plan, lenders=replayed) for plan in plans[:1]]
    return [*replaying, *plans, space.uniform(Choice(Action.NEW))]


def with_adapters(plan: Plan, locked: int) -> Plan:
    adapted = (replace(choice, action=Action.SHARE_ADAPT) for choice in plan.choices[locked:])
    return replace(plan, choices=(*plan.choices[:locked], *adapted))
