"""The plans that are open to the agent for one task."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bns.core.plan import PRETRAINED, Action, Choice, Plan
from bns.core.route import Architecture
from bns.networks.stages import is_pretrained, stage_shapes
from bns.search.state import Kinship


def locked_depth(architecture: Architecture) -> int:
    """A pretrained network's lower stages are always shared: they cost the most to train."""
    depth = len(stage_shapes(architecture))
    return depth - max(1, depth // 3) if is_pretrained(architecture) else 0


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
    sources: Mapping[str, Kinship]
    heads: frozenset[str] = frozenset()
    """The sources whose heads may be inherited."""
    lenders: tuple[str, ...] = ()
    """The sources whose exemplars may be trained on."""
    locked: int = 0

    def is_alike(self, name: str) -> bool:
        """Whether the source's classes mean what this task's do, so that its head may serve."""
        return name in self.heads and self.sources[name].head_fits

    def from_source(self, name: str, actions: Iterable[Action]) -> Plan:
        """With the source's head too, where that fits."""
        choices = tuple(Choice(action, (name,)) for action in actions)
        return self.plan(choices, name if self.is_alike(name) else None)

    def plan(self, choices: tuple[Choice, ...], head_source: str | None = None) -> Plan:
        locked = (Choice(Action.SHARE, (PRETRAINED,)),) * self.locked
        return Plan(locked + choices, head_source)

    def uniform(self, choice: Choice, head_source: str | None = None) -> Plan:
        return self.plan((choice,) * len(self.steps), head_source)
