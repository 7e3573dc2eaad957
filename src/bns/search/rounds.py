"""Trains plans a round at a time, and tells the listener how far the whole has come."""

from collections.abc import Sequence
from dataclasses import dataclass

from bns.core.events import Candidate, Listener, Progress
from bns.core.plan import Plan
from bns.core.records import Attempt
from bns.core.seeds import derive_seed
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


class Rounds:
    def __init__(self, executor: Executor, mode: Mode, seed: int, listener: Listener) -> None:
        self.workbench, self.mode = executor.workbench, mode
        self.targets_N = self.workbench.lesson.held_out.targets(self.workbench.materials.classes)
        self._executor, self._seed, self._listener = executor, seed, listener
        self._done = 0.0
        self.attempts: tuple[Attempt, ...] = ()

    def run(
        self, name: str, plans: Sequence[Plan], effort: Effort, *, until: float, final: bool = False
    ) -> list[Result]:
        """`until` is the share of the whole work that is done when this round is."""
        trials = [
            Trial(
                materials=self.workbench.materials,
                plan=plan,
                recipe=effort.recipe,
                rows=effort.rows,
                # One seed for a round's plans, so that luck in the batches is no difference.
                seed=derive_seed(self._seed, name),
                final=final,
            )
            for plan in plans
        ]
        start, self._done = self._done, until
        outcomes = self._executor.run(
            [self.mode.complete(trial) for trial in trials],
            lambda done: self._listener(Progress(name, start + done * (until - start))),
        )
        results = []
        for plan, outcome in zip(plans, outcomes, strict=True):
            reward = self.mode.reward(outcome)
            accuracy = float((outcome.logits_NC.argmax(1) == self.targets_N).mean())
            self._listener(Candidate(name, plan, reward, accuracy, outcome.seconds))
            self.attempts += (Attempt(name, reward, accuracy),)
            results.append(Result(plan, outcome, reward, effort.recipe.augmentation.flip))
        return results

    def best(self, incumbent: Result, *challengers: Result) -> Result:
        for challenger in challengers:
            if self.mode.displaces(challenger.outcome, incumbent.outcome):
                incumbent = challenger
        return incumbent
