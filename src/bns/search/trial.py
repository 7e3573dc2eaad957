"""One candidate's training: a `Trial` goes in and an `Outcome` comes out, both as plain data.

An outcome depends on the trial and the images alone, never on earlier trials.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bns.core.images import Images, Rows
from bns.core.label_sets import strata
from bns.core.plan import Materials, Plan, Source
from bns.core.route import Architecture, Arrays, Digest, Route
from bns.training.objective import (
    Flags,
    Floats,
    Objective,
    Targets,
    are_right,
)
from bns.training.recipe import Recipe

_SAMPLE = 512
"""Images enough to measure a mean or a spread."""

Fold = tuple[int, int]
"""Which one, of how many."""
Report = Callable[[float], None]


@dataclass(frozen=True, eq=False)
class TaskData:
    """The images of one search. Rows count through `train`, and on through `held_out`."""

    train: Images
    """Any leading part is a fair sample."""
    held_out: Images
    objective: Objective
    seen: Mapping[str, Flags] = field(default_factory=dict)
    """For each source, the rows that have shaped its weights, and so cannot judge them."""
    old_tasks: Mapping[str, Images] = field(default_factory=dict)
    """In paper mode, their held-out images."""
    replayed: Images | None = None
    """Exemplars of tasks whose classes mean the same, for the plans that name lenders."""
    as_given: Images | None = None
    """Where `held_out` is as the model remembers it, those of them that the user has just given."""
    remembered: float = 1.0
    """In an update, the share of all the task's training images that `train` holds."""
    bias_C: Floats | None = None
    """In an update, the `class_bias` that a new patch head keeps. A folder of one class says
    nothing of how common that class is, and would otherwise crowd out the others."""

    @cached_property
    def targets_N(self) -> Targets:
        parts = self.train, self.held_out
        return np.concatenate([self.objective.targets(part) for part in parts])

    def folds(self, count: int) -> Targets:
        """Each training image's fold. Every class is dealt out evenly, a group at a time."""
        groups = range(len(self.train)) if self.train.groups is None else self.train.groups.tolist()
        dealt: Counter[tuple[str, int]] = Counter()
        fold_of: dict[int, int] = {}
        sizes = [0] * count
        labels = strata(self.train.labels, self.objective.multi_label)
        for label, group in zip(labels, groups, strict=True):
            emptiest = min(range(count), key=lambda fold: (dealt[label, fold], sizes[fold]))
            dealt[label, fold_of.setdefault(group, emptiest)] += 1
            sizes[fold_of[group]] += 1
        return np.array([fold_of[group] for group in groups])

    def rows(self, plan: Plan, fold: Fold | None = None) -> tuple[Rows, Rows]:
        """Those that a plan is trained on, and those that judge it."""
        taught_N = np.arange(len(self.targets_N)) < len(self.train)
        judges_N = ~taught_N
        if fold:
            judges_N = np.pad(self.folds(fold[1]) == fold[0], (0, len(self.held_out)))
            taught_N &= ~judges_N
            if not self.objective.multi_label:
                judges_N &= np.isin(self.targets_N, self.targets_N[taught_N])
        for name in self.seen.keys() & plan.sources:
            judges_N &= ~self.seen[name]
        return np.flatnonzero(taught_N), np.flatnonzero(judges_N)

    def materials(self, architecture: Architecture, sources: Sequence[Source] = ()) -> Materials:
        counts = np.bincount(self.train.pixels[:_SAMPLE, :, ::2, ::2].ravel(), minlength=256)
        levels = np.arange(256) / 255
        mean = float(np.average(levels, weights=counts))
        deviation = max(float(np.sqrt(np.average((levels - mean) ** 2, weights=counts))), 0.01)
        return Materials(architecture, self.objective.classes, tuple(sources), mean, deviation)


@dataclass(frozen=True, kw_only=True)
class Trial:
    materials: Materials
    plan: Plan = field(default_factory=lambda: Plan(()))
    recipe: Recipe
    rows: int
    """It trains on this many of the training images, from the first."""
    seed: int
    fold: Fold | None = None
    """If given, this fold of the training images judges it, and it trains on the others."""
    seconds: float | None = None
    """If its training would take longer, it hurries through the schedule."""
    final: bool = False
    """Only a finalist returns its weights."""
    tries_flips: bool = False
    """Whether it takes the mirror test, a third of the way through its training."""
    mirrors: int = 0
    """As for a `Rung`."""
    restandardises: bool = False
    """Whether a reused first layer takes these images' mean and deviation. With another task's, its
    inputs can be large enough to wreck the training."""
    protects: bool = False
    """Whether gates claim weights, and masks protect the claimed ones."""
    old_tasks: tuple[tuple[str, Route], ...] = ()
    """To be scored on this candidate's trunk."""


@dataclass(frozen=True, eq=False)
class Outcome:
    rows_N: Rows
    """The images that judge it, of which it was trained on none."""
    targets_N: Targets
    logits_NC: Floats
    flipped: bool = False
    """Whether it passed the mirror test, and was trained with flips from then on."""
    scale: float = 1.0
    """The spread of its logits on images that it was trained on."""
    added: int = 0
    """The parameters that the model would gain."""
    retained: tuple[tuple[bool, ...], ...] = ()
    """For each old task, which of its held-out images it answers right."""
    seconds: float = 0.0
    route: Route | None = None
    fresh: dict[Digest, Arrays] = field(default_factory=dict)
    """The weights of the route that no source holds."""

    @property
    def correct(self) -> int:
        return int(are_right(self.logits_NC, self.targets_N).sum())

    @property
    def accuracy(self) -> float:
        return self.correct / max(1, len(self.targets_N))

    def on(self, rows: Rows) -> "Outcome":
        """Its answers to those of these images that judge it."""
        kept_N = np.isin(self.rows_N, rows)
        return Outcome(self.rows_N[kept_N], self.targets_N[kept_N], self.logits_NC[kept_N])

    def with_folds(self, folds: Sequence["Outcome"], training_rows: int) -> "Outcome":
        """With the folds' answers in place of any earlier ones, made as sure as its own."""
        own_N = self.rows_N >= training_rows
        scaled = (fold.logits_NC * (self.scale / fold.scale) for fold in folds)
        return replace(
            self,
            rows_N=np.concatenate([self.rows_N[own_N], *(fold.rows_N for fold in folds)]),
            targets_N=np.concatenate([self.targets_N[own_N], *(fold.targets_N for fold in folds)]),
            logits_NC=np.concatenate([self.logits_NC[own_N], *scaled]),
        )
