"""The search on a pretrained network: a linear probe, unless a costlier plan proves better."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from bns.core.plan import Action, Plan
from bns.search.agent import Proposer
from bns.search.effort import Effort
from bns.search.lesson import FOLDS
from bns.search.rounds import Result, Rounds
from bns.search.space import Space
from bns.search.trial import Outcome

_ENOUGH_JUDGES = 200
"""With fewer held-out images than this, the training images judge too, by cross-validation."""
_FEWEST_MISTAKES = 4
"""A probe that makes fewer leaves no room for evidence of a better plan."""
_HARD_BELOW = 0.9
"""The probe's accuracy. Most such tasks gain from a full training, even those that lose in the
folds, with half of the images and few epochs. So there any lead at the end is enough."""
_SCOUTING_ROWS, _SCOUTING_EPOCHS = 128, 2
_PROVEN_LENGTH = 2.5
"""Times the epochs. A task that the pretrained features fail often has much more to learn."""


@dataclass(frozen=True, eq=False)
class _Judged:
    """A plan trained on all the images, with its outcome on each fold, if there are folds."""

    result: Result
    folds: Sequence[Outcome]

    @property
    def evidence(self) -> Outcome:
        return reduce(Outcome.joined, self.folds, self.result.outcome)

    def as_winner(self) -> Result:
        return replace(self.result, cross_validated=_pooled(self.folds) if self.folds else None)


def improve_on_probe(
    probes: Sequence[Plan], space: Space, agent: Proposer, rounds: Rounds, effort: Effort
) -> Result:
    """`probes` only fit a head, and the first is the plan to beat."""
    workbench, budget = rounds.workbench, rounds.budget
    both_folds = len(workbench.folds_N[:_SCOUTING_ROWS].unique()) == FOLDS
    folds = FOLDS if both_folds and len(workbench.lesson.held_out) < _ENOUGH_JUDGES else 0
    fitted = _fit_probes(probes, folds, rounds, effort)
    probe = fitted[0]
    for other in fitted[1:]:
        if rounds.mode.displaces(other.evidence, probe.evidence):
            probe = other
    mistakes = round((1 - probe.evidence.accuracy) * len(probe.evidence.targets_N))
    if mistakes < _FEWEST_MISTAKES or not budget.covers(*[effort] * (2 if folds else 1)):
        return probe.as_winner()

    # The nearest task may still be unrelated, and its adapters a worse start than none.
    start = max(fitted, key=lambda one: rounds.mode.merit(one.evidence)).result.plan
    (source,) = start.choices[-1].sources
    adapted = space.from_source(source, [Action.SHARE_ADAPT] * len(space.steps))
    plan, first_fold = adapted, []
    scouts = both_folds and budget.covers(*[effort] * 3)
    if scouts and (rival := _scout(adapted, space, agent, rounds, effort)) != adapted:
        # A short training flatters whole layers, whose low rate disturbs the fitted head less.
        pair = rounds.run("cross-validating", [adapted, rival], effort, until=0.4, fold=0)
        leader = rounds.best(*pair)
        plan, first_fold = leader.plan, [leader.outcome]
    if not folds:
        return _judge_by_held_out(plan, probe.result, rounds, effort)
    return _judge_by_folds(plan, first_fold, probe, rounds, effort).as_winner()


def _fit_probes(plans: Sequence[Plan], folds: int, rounds: Rounds, effort: Effort) -> list[_Judged]:
    def fitted(plan: Plan) -> _Judged:
        (result,) = rounds.run("fitting a head", [plan], effort, until=0.1, final=True)
        return _Judged(result, [_on_fold(plan, fold, 0.1, rounds, effort) for fold in range(folds)])

    return [fitted(plans[0]), *map(fitted, plans[1:] if rounds.budget.covers(effort) else ())]


def _judge_by_folds(
    plan: Plan, known: Sequence[Outcome], probe: _Judged, rounds: Rounds, effort: Effort
) -> _Judged:
    """`known` are the plan's outcomes on those of the first folds that have been run."""
    mode, hard, folds = rounds.mode, probe.evidence.accuracy < _HARD_BELOW, list(known)

    def leads(challenger: Outcome, incumbent: Outcome) -> bool:
        return mode.merit(challenger) > mode.merit(incumbent)

    for done in range(1, FOLDS + 1):
        if len(folds) < done:
            folds.append(_on_fold(plan, done - 1, 0.3 + 0.35 * done / FOLDS, rounds, effort))
        theirs, ours = _pooled(folds[:done]), _pooled(probe.folds[:done])
        if not (hard or leads(theirs, ours)):
            return probe
    if not (hard or mode.displaces(theirs, ours)):
        return probe
    (result,) = rounds.run("training", [plan], effort.times(_PROVEN_LENGTH), until=1.0, final=True)
    trained = _Judged(result, folds)
    pooled, held_out = (trained.evidence, probe.evidence), (result.outcome, probe.result.outcome)
    wins = (leads(*pooled) or leads(*held_out)) if hard else mode.displaces(*pooled)
    return trained if wins else probe


def _judge_by_held_out(plan: Plan, probe: Result, rounds: Rounds, effort: Effort) -> Result:
    best = rounds.best(probe, *rounds.run("training", [plan], effort, until=0.5, final=True))
    longer = effort.times(_PROVEN_LENGTH)
    if best is probe or not rounds.budget.covers(longer):
        return best
    return rounds.best(best, *rounds.run("training longer", [plan], longer, until=1.0, final=True))


def _scout(adapted: Plan, space: Space, agent: Proposer, rounds: Rounds, effort: Effort) -> Plan:
    """The adapters' plan, unless a short training on one fold clearly favours the agent's."""
    epochs = min(effort.recipe.epochs, _SCOUTING_EPOCHS)
    short = replace(effort, rows=min(effort.rows, _SCOUTING_ROWS)).with_epochs(epochs)
    if not (episodes := agent.propose(space, effort.episodes)):
        return adapted
    plans = [adapted, *(episode.plan for episode in episodes)]
    results = rounds.run("trying plans", plans, short, until=0.3, fold=0)
    agent.reinforce(episodes, [result.reward for result in results[1:]])
    # A plan that trains no layer has been judged already, and a short training flatters it.
    return rounds.best(*(r for r in results if r.plan.trains_layers)).plan


def _on_fold(plan: Plan, fold: int, until: float, rounds: Rounds, effort: Effort) -> Outcome:
    return rounds.run("cross-validating", [plan], effort, until=until, fold=fold)[0].outcome


def _pooled(outcomes: Sequence[Outcome]) -> Outcome:
    return reduce(Outcome.joined, outcomes)
