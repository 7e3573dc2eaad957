"""Trains plans a round at a time, and tells the listener how far the whole has come."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from bns.core.events import Candidate, Listener, Progress
from bns.core.plan import Plan
from bns.core.records import Attempt
from bns.core.seeds import derive_seed
from bns.search.budget import UNLIMITED, Budget
from bns.search.effort import Effort
from bns.search.executor import Executor
from bns.search.modes import Mode
from bns.search.trial import Outcome, Trial


@dataclass(frozen=True, eq=False)
class Result:
    plan: Plan
    outcome: Outcome
    reward: float
    flips: bool
    cross_validated: Outcome | None = None
    """The same plan's answers to training images that it was trained without."""


@dataclass(eq=False)
class Rounds:
    executor: Executor
    mode: Mode
    seed: int
    listener: Listener
    task: str = ""
    budget: Budget = UNLIMITED

    def __post_init__(self) -> None:
        self.workbench = self.executor.workbench
        self.attempts: tuple[Attempt, ...] = ()
        self._done, self._began = 0.0, time.monotonic()

    def run(
        self,
        name: str,
        plans: Sequence[Plan],
        effort: Effort,
        *,
        until: float,
        final: bool = False,
        fold: int | None = None,
    ) -> list[Result]:
        """`until` is the share of the whole work that is done when this round is."""
        trials = [
            Trial(
                materials=self.workbench.materials,
                plan=plan,
                recipe=effort.recipe_for(plan),
                rows=effort.rows,
                # One seed for a round's plans, so that luck in the batches is no difference.
                seed=derive_seed(self.seed, name),
                fold=fold,
                seconds=self.budget.allowance(len(plans)) if final else None,
                final=final,
            )
            for plan in plans
        ]
        start, self._done = self._done, until
        outcomes = self.executor.run(
            [self.mode.complete(trial) for trial in trials],
            lambda done: self._report(name, start + done * (until - start)),
        )
        results = []
        for plan, outcome in zip(plans, outcomes, strict=True):
            reward, accuracy = self.mode.reward(outcome), outcome.accuracy
            self.listener(Candidate(name, plan, reward, accuracy, outcome.seconds, self.task))
            self.attempts += (Attempt(name, reward, accuracy),)
            results.append(Result(plan, outcome, reward, effort.recipe.augmentation.flip))
        return results

    def best(self, incumbent: Result, *challengers: Result) -> Result:
        for challenger in challengers:
            if self.mode.displaces(challenger.outcome, incumbent.outcome):
                incumbent = challenger
        return incumbent

    def _report(self, name: str, done: float) -> None:
        """The work ends with the budget, however much of it was planned."""
        self.listener(Progress(name, max(done, self.budget.spent_since(self._began))))
