"""The actions: which plans are open to the agent for one task."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from bns.core.plan import PRETRAINED, Action, Choice, Materials, Plan
from bns.networks.backbone import StageShape, backbone_of
from bns.search.state import Needs, Similarity, State

ACTIONS = (Action.NEW, Action.REUSE, Action.SHARE, Action.SHARE_ADAPT)
"""Those of the default mode."""
_MOST_SHORTFALL = 0.2


@dataclass(frozen=True)
class Step:
    """One position that the agent decides."""

    actions: tuple[Action, ...]
    share: float
    """Of the trunk's parameters."""
    convolutional: bool = False


@dataclass(frozen=True, kw_only=True)
class Space:
    steps: tuple[Step, ...]
    state: State
    needs: Needs = field(default_factory=Needs)
    heads: frozenset[str] = frozenset()
    """The sources whose heads may be inherited."""
    lenders: tuple[str, ...] = ()
    """The sources whose exemplars may be replayed, all together."""
    locked: int = 0
    """How many layers lie below the steps. They are the backbone's own in every plan."""
    mixes: bool = False
    """Whether each layer has a source of its own and may be masked, as in the paper. Layers from
    different networks seldom fit together."""
    continues: bool = False
    """In paper mode, whether every earlier task's classes mean what this task's do."""

    def is_alike(self, name: str) -> bool:
        """Whether the source's classes mean what this task's do, so that its head may serve."""
        return name in self.heads and self.state[name].same_classes

    def shortfall(self, source: Similarity) -> float:
        """How far the source's head is behind a probe on the same layers, in Youden's J.

        Much of it means that only some of the equal class names mean the same.
        """
        if not source.probes:
            return 0.0
        guessing = 0.75 * (1 - 1 / self.needs.classes)  # The cost of even answers.
        return max(0.0, 1 - source.probes[-1] / guessing - source.head)

    def may_lend(self, name: str) -> bool:
        """Wrongly labelled exemplars do lasting harm, which a wrong head does not."""
        return self.is_alike(name) and self.shortfall(self.state[name]) < _MOST_SHORTFALL

    def plan(
        self, choices: Iterable[Choice], head_source: str | None = None, replays: bool = False
    ) -> Plan:
        locked = [Choice(Action.SHARE, (PRETRAINED,))] * self.locked
        plan = Plan((*locked, *choices), head_source)
        return replace(plan, lenders=self.lenders) if replays and plan.trains_layers else plan

    def uniform(self, choice: Choice) -> Plan:
        return self.plan([choice] * len(self.steps))

    def taking(
        self, source: str, actions: Iterable[Action], head: bool, replays: bool = False
    ) -> Plan:
        choices = (Choice(one, () if one is Action.NEW else (source,)) for one in actions)
        return self.plan(choices, source if head else None, replays)


def make_space(materials: Materials, state: State, actions: Iterable[Action] = ACTIONS) -> Space:
    def possible(shape: StageShape) -> Callable[[Action], bool]:
        needs = {Action.NEW: 0, Action.FUSE: 2}
        # The paper's adapter is a 1x1 convolution.
        return lambda a: len(state) >= needs.get(a, 1) and (shape.convolutional or a != "adapt")

    backbone, classes = backbone_of(materials.architecture), set(materials.classes)
    steps = tuple(
        Step(
            tuple(filter(possible(shape), actions)),
            shape.parameters / backbone.parameters,
            shape.convolutional,
        )
        for shape in backbone.shapes[backbone.locked_depth :]
    )
    heads = frozenset(s.name for s in materials.sources if s.head and classes & {*s.head.classes})
    return Space(steps=steps, state=state, heads=heads, locked=backbone.locked_depth)


def fixed_plan(space: Space) -> Plan:
    """The agent's rival in benchmarks: the one plan that does best over its whole table."""
    if not space.state:
        return space.uniform(Choice(Action.NEW))
    name = min(space.state, key=lambda name: space.state[name].probes[-1:])
    actions = [Action.REUSE] * 3 + [Action.SHARE_ADAPT] * (len(space.steps) - 3)
    return space.taking(name, actions, space.is_alike(name), name in space.lenders)


def head_plan(space: Space, source: str) -> Plan:
    return space.taking(source, [Action.SHARE] * len(space.steps), space.is_alike(source))


def head_plans(space: Space) -> list[Plan]:
    """On a pretrained network, where most sources have the same layers and differ in their heads.

    The first learns alone, and any other has to beat it.
    """
    state = space.state
    best_layers = min([PRETRAINED, *state], key=lambda name: state[name].probes[-1:])
    best_head = sorted(filter(space.is_alike, state), key=lambda name: -state[name].head)[:1]
    return [head_plan(space, name) for name in (PRETRAINED, best_layers, *best_head)]


def with_adapters(plan: Plan, locked: int) -> Plan:
    adapted = (replace(choice, action=Action.SHARE_ADAPT) for choice in plan.choices[locked:])
    return replace(plan, choices=(*plan.choices[:locked], *adapted))
