"""A plan: how to build one candidate network from the layers of earlier tasks."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from bns.core.route import Architecture, Head, Layer

PRETRAINED = "(pretrained)"
"""The source that a pretrained network is. No task may have this name."""


class Action(StrEnum):
    NEW = "new"
    FUSE = "fuse"
    REUSE = "reuse"
    ADAPT = "adapt"
    SHARE = "share"
    SHARE_ADAPT = "share+adapt"

    @property
    def trains_body(self) -> bool:
        return self not in (Action.SHARE, Action.SHARE_ADAPT)

    @property
    def adds_adapter(self) -> bool:
        return self in (Action.ADAPT, Action.SHARE_ADAPT)


@dataclass(frozen=True)
class Choice:
    """What the agent decided for one position."""

    action: Action
    sources: tuple[str, ...] = ()
    """Empty for `new`, several for `fuse`, otherwise one."""
    masked: bool = False

    @property
    def frozen(self) -> bool:
        return self.action is Action.SHARE and not self.masked


@dataclass(frozen=True)
class Source:
    """An earlier task, or a pretrained network (which has no head), to take layers from."""

    name: str
    layers: tuple[Layer, ...]
    head: Head | None


@dataclass(frozen=True)
class Plan:
    choices: tuple[Choice, ...]
    head_source: str | None = None
    """The task whose head rows start this task's, for classes of the same name."""
    lenders: tuple[str, ...] = ()
    """The tasks whose exemplars of those classes it is trained on too."""

    @staticmethod
    def taking(source: str, actions: Iterable[Action], *, head: bool) -> "Plan":
        """Every layer from one source, and perhaps its head."""
        return Plan(
            tuple(Choice(action, (source,)) for action in actions), source if head else None
        )

    @property
    def sources(self) -> tuple[str, ...]:
        names = [name for choice in self.choices for name in choice.sources]
        return tuple(dict.fromkeys(filter(None, [*names, self.head_source, *self.lenders])))

    @property
    def trains_layers(self) -> bool:
        return self.frozen_prefix < len(self.choices)

    @property
    def frozen_prefix(self) -> int:
        """How many layers, from the input on, training leaves alone."""
        trained = (index for index, choice in enumerate(self.choices) if not choice.frozen)
        return next(trained, len(self.choices))


@dataclass(frozen=True)
class Materials:
    """What all the plans for one task have in common."""

    architecture: Architecture
    classes: tuple[str, ...]
    sources: tuple[Source, ...]
    pixel_mean: float
    pixel_deviation: float
    """A new first layer standardises its input with these."""

    def source(self, name: str) -> Source:
        return next(source for source in self.sources if source.name == name)

    def layers(self, choice: Choice, depth: int) -> tuple[Layer, ...]:
        """The stored layers that a choice at this depth starts from."""
        return tuple(self.source(name).layers[depth] for name in choice.sources)
