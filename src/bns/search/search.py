"""The search: successive halving over the default plans and the agent's. Every verb runs it."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from itertools import pairwise

from bns.core.events import Candidate, Listener, Progress, ignore
from bns.core.plan import Plan
from bns.core.records import Attempt
from bns.core.schedule import Rung, Schedule
from bns.core.seeds import derive_seed
from bns.search.actions import with_adapters
from bns.search.agent import Sampler
from bns.search.executor import Executor
from bns.search.reward import Result, Reward
from bns.search.state import State
from bns.search.trial import Outcome, Trial
from bns.training.budget import Budget

_ROW_STEP = 128
"""A short training takes whole chunks of the cached features."""
_ENOUGH_TO_CHOOSE, _ENOUGH_OF_A_CLASS = 200, 5
"""Held-out images. With fewer, the training images are cross-validated to choose between close
plans, and to give each class's recall."""
_FOLDS, _HEAD_FOLDS = 2, 5
"""Two trainings on half of the images cost one. A head alone costs nearly nothing."""
_FEWEST_MISTAKES = 4
"""A head that makes fewer leaves no room for evidence of a better plan."""


@dataclass(eq=False)
class Search:
    executor: Executor
    reward: Reward
    full: Trial
    """A full training, of no plan yet."""
    listener: Listener = ignore
    task: str = ""
    state: State = field(default_factory=dict)
    budget: Budget = field(default_factory=Budget)

    def __post_init__(self) -> None:
        self.attempts: list[Attempt] = []
        self.finalists: list[Result] = []
        """The given plans' results in the final rungs, from the incumbent on."""
        self._data, self._backbone = self.executor.trainer.data, self.executor.trainer.backbone
        self._began, self._done, self._planned = time.monotonic(), 0.0, 1.0
        self._mirrored = 0
        """How many mirror images of each image the network has read."""

    def run(
        self,
        plans: Sequence[Plan],
        schedule: Schedule,
        sampler: Sampler | None = None,
        best: Result | None = None,
    ) -> Result:
        """The first plan is the incumbent: it stays in the race until a final rung beats it.

        `best` is the winner of an earlier run.
        """
        plans = list(dict.fromkeys(plans))
        for number, rung in enumerate(schedule):
            if best and (rung.adapts or rung.mirrors):
                if not self.has_room(best):
                    break
                locked = self._backbone.locked_depth
                plans = [with_adapters(best.plan, locked) if rung.adapts else best.plan]
            if self._skips(rung, len(plans), best, sampler):
                continue
            while len(plans) > 1 and not self._affords(*[rung.share] * len(plans)):
                plans.pop()

            self._plan_progress(schedule[number:], len(plans))
            results = self._train(rung, plans)
            self._mirrored = max(self._mirrored, rung.mirrors)
            if rung.final:
                self.finalists += results
            for _ in range(rung.updates):
                if sampler and self._affords(1, *[rung.share] * rung.episodes):
                    proposed = self._train(rung, sampler.sample(rung.episodes))
                    sampler.reinforce([result.reward for result in proposed])
                    results += proposed
                if rung.final:  # Each holds its weights.
                    results = [self._winner(results)]

            winner = self._winner(results)
            plans = self._survivors(results, rung.keep) if rung.keep else [winner.plan]
            # A later rung has had more training, so here the earlier winner is the challenger.
            judged = len(winner.outcome.rows_N)
            if rung.final and (not best or (judged and not self.reward.beats(best, winner))):
                best = winner
        assert best, "a schedule has a final rung"
        return best

    def has_room(self, best: Result) -> bool:
        """Whether another plan could show a gain over this one."""
        answers = best.outcome.logits_NC, best.outcome.targets_N
        return self._data.objective.mistakes(*answers) >= _FEWEST_MISTAKES

    def estimate(self, winner: Result) -> Result:
        """The winner, judged on enough images to give each class's recall."""
        held_C = self._data.objective.counts(self._data.targets_N[self.full.rows :])
        if held_C.min() >= _ENOUGH_OF_A_CLASS or self._is_cross_validated(winner.outcome):
            return winner
        self.listener(Progress("cross-validating"))
        self._planned = 0.0
        if not winner.plan.trains_layers:
            return self._cross_validate(winner, _HEAD_FOLDS, 1.0)
        return self._cross_validate(winner, _FOLDS, 1.0) if self._affords(1) else winner

    def _is_cross_validated(self, outcome: Outcome) -> bool:
        is_patch_head = outcome.route is not None and bool(outcome.route.head.reads)
        return is_patch_head or bool((outcome.rows_N < self.full.rows).any())

    def _skips(self, rung: Rung, plans: int, best: Result | None, sampler: Sampler | None) -> bool:
        """A budget drops what does not fit, but never the first training that can be stored."""
        if rung.final:
            passes = max(0, rung.mirrors - self._mirrored)
            return best is not None and not self._affords(rung.share / 2, passes=passes)
        has_rivals = plans > 1 or (sampler and rung.updates)
        return not (has_rivals and self._affords(1, *[rung.share] * plans))

    def _winner(self, results: Sequence[Result]) -> Result:
        return reduce(
            lambda best, other: other if self.reward.beats(other, best) else best, results
        )

    def _survivors(self, results: Sequence[Result], keep: int) -> list[Plan]:
        ranked = sorted(results, key=lambda result: -self.reward.compare(result, results[0]).gain)
        best = list(dict.fromkeys(result.plan for result in ranked))[:keep]
        return list(dict.fromkeys([results[0].plan, *best]))

    def _train(self, rung: Rung, plans: Sequence[Plan]) -> list[Result]:
        full, rows = self.full, self.full.rows
        recipe = full.recipe
        if not rung.final:  # Fewer epochs first, down to two, and then fewer images.
            rows = min(
                rows, _ROW_STEP * math.ceil(rung.share * recipe.epochs * rows / 2 / _ROW_STEP)
            )
        if any(plan.trains_layers for plan in plans):  # A head alone is cheap at any length.
            recipe = recipe.with_epochs(rung.share * recipe.epochs * full.rows / rows)
        # A finalist also takes the mirror test.
        seconds = self.budget.spare(trials=3 * len(plans)) / max(1, len(plans))
        trials = [
            replace(
                full,
                plan=plan,
                recipe=replace(recipe, rate=recipe.rate * self._backbone.rate_factor(plan)),
                rows=rows,
                # One seed for a rung's plans, so that luck in the batches is no difference.
                seed=derive_seed(full.seed, rung.name),
                seconds=max(0.0, seconds) if rung.final and seconds < math.inf else None,
                final=rung.final,
                tries_flips=full.tries_flips and rung.final,
                mirrors=rung.mirrors,
                fold=None if rung.final or len(self._data.held_out) else (0, _HEAD_FOLDS),
            )
            for plan in plans
        ]
        results = []
        for trial, outcome in zip(trials, self._run(rung.name, trials, rung.share), strict=True):
            recipe = trial.recipe.with_flips() if outcome.flipped else trial.recipe
            result = Result(trial.plan, recipe, outcome)
            few = len(self._data.held_out) < _ENOUGH_TO_CHOOSE
            wanted = rung.folds and few and not self._is_cross_validated(outcome)
            if wanted and self._affords(rung.folds):
                result = self._cross_validate(result, _FOLDS, rung.folds / rung.share)
            results.append(replace(result, reward=self.reward(result.outcome)))
            self._record(rung, trial, results[-1])
        return results

    def _cross_validate(self, result: Result, folds: int, share: float) -> Result:
        recipe = result.recipe.with_epochs(share * result.recipe.epochs)
        trial = replace(self.full, plan=result.plan, recipe=recipe, tries_flips=False, old_tasks=())
        trials = [
            replace(trial, fold=(fold, folds))
            for fold in range(folds)
            if len(self._data.rows(result.plan, (fold, folds))[1])
        ]
        cost = share / folds * result.plan.trains_layers
        outcomes = self._run("cross-validating", trials, cost)
        return replace(result, outcome=result.outcome.with_folds(outcomes, self.full.rows))

    def _affords(self, *shares: float, passes: int = 0) -> bool:
        """Whether trainings of these shares of a full one fit the budget, beside forward passes."""
        images = sum(shares) * self.full.recipe.epochs * self.full.rows
        return self.budget.spare(len(shares), images, passes * self.full.rows) >= 0

    def _plan_progress(self, rungs: Schedule, plans: int) -> None:
        entrants = [plans, *(1 + (before.keep or 0) for before, _ in pairwise(rungs))]
        self._planned = sum(
            (count + rung.updates * rung.episodes) * (rung.share + rung.folds)
            for count, rung in zip(entrants, rungs, strict=True)
        )

    def _run(self, name: str, trials: Sequence[Trial], share: float) -> list[Outcome]:
        """Progress is the cost that is done over the cost that is planned, or the time spent."""
        cost, start, planned = share * len(trials), self._done, self._planned
        self._done += (1 - start) * cost / max(planned, cost, 1e-9)
        self._planned -= cost

        def report(done: float) -> None:
            done = max(start + done * (self._done - start), self.budget.spent_since(self._began))
            self.listener(Progress(name, done if planned else None))

        return self.executor.run(trials, report)

    def _record(self, rung: Rung, trial: Trial, result: Result) -> None:
        outcome, state = result.outcome, {name: asdict(one) for name, one in self.state.items()}
        self.attempts.append(Attempt(rung.name, result.reward, outcome.accuracy))
        facts = result.reward, outcome.accuracy, outcome.seconds, self.task, state
        sizes = trial.rows, trial.recipe.epochs, outcome.added
        self.listener(Candidate(rung.name, result.plan, *facts, *sizes))
