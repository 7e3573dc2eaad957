"""The search on a pretrained network: a linear probe, unless a costlier plan proves better."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from bns.core.plan import Plan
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
"""The probe's accuracy. Half of the images and few epochs understate what such a task can gain,
so there a tie in the folds is settled by a full training, on the held-out images alone."""
_SCOUTING_ROWS, _SCOUTING_EPOCHS = 128, 2
_PROVEN_LENGTH = 2.5
"""Times the epochs. A task that the pretrained features fail often has much more to learn."""


def improve_on_probe(
    obvious: Sequence[Plan], space: Space, agent: Proposer, rounds: Rounds, effort: Effort
) -> Result:
    """The last of the obvious plans trains adapters. The others only fit a head."""
    *probes, adapted = obvious
    folds: Sequence[int] = range(FOLDS)
    workbench, budget = rounds.workbench, rounds.budget
    both_folds = len(workbench.folds_N[:_SCOUTING_ROWS].unique()) == FOLDS
    if len(workbench.lesson.held_out) >= _ENOUGH_JUDGES or not both_folds:
        folds = ()

    def judge(plan: Plan, fold: int, until: float) -> Outcome:
        return rounds.run("cross-validating", [plan], effort, until=until, fold=fold)[0].outcome

    def fitted(plan: Plan) -> tuple[Result, list[Outcome]]:
        (result,) = rounds.run("fitting a head", [plan], effort, until=0.1, final=True)
        return result, [judge(plan, fold, 0.1) for fold in folds]

    probe, probe_folds = fitted(probes[0])
    for plan in probes[1:] if budget.covers(effort) else ():
        other, other_folds = fitted(plan)
        if rounds.mode.displaces(_all(other, other_folds), _all(probe, probe_folds)):
            probe, probe_folds = other, other_folds
    to_beat = _all(probe, probe_folds)
    mistakes = round((1 - to_beat.accuracy) * len(to_beat.targets_N))
    if mistakes < _FEWEST_MISTAKES or not budget.covers(*[effort] * (2 if folds else 1)):
        return _with(probe, probe_folds)

    plan = adapted
    its_folds: list[Outcome] = []
    scouts = both_folds and budget.covers(*[effort] * 3)
    if scouts and (rival := _scout(adapted, space, agent, rounds, effort)) != adapted:
        # A short training flatters whole layers, whose low rate disturbs the fitted head less.
        pair = rounds.run("cross-validating", [adapted, rival], effort, until=0.4, fold=0)
        leader = rounds.best(*pair)
        plan, its_folds = leader.plan, [leader.outcome]
    if not folds:
        return _judge_by_held_out(plan, probe, rounds, effort)
    mode, hard = rounds.mode, to_beat.accuracy < _HARD_BELOW
    for fold in folds:
        if fold == len(its_folds):
            its_folds.append(judge(plan, fold, 0.3 + 0.35 * (fold + 1) / FOLDS))
        theirs, ours = (reduce(Outcome.joined, x[: fold + 1]) for x in (its_folds, probe_folds))
        if mode.displaces(ours, theirs) if hard else mode.merit(theirs) <= mode.merit(ours):
            return _with(probe, probe_folds)
    proven = mode.displaces(theirs, ours)
    if proven or hard:
        longer = effort.times(_PROVEN_LENGTH)
        (trained,) = rounds.run("training", [plan], longer, until=1.0, final=True)
        pooled = _all(trained, its_folds), to_beat
        if mode.displaces(*(pooled if proven else (trained.outcome, probe.outcome))):
            return _with(trained, its_folds)
    return _with(probe, probe_folds)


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


def _all(result: Result, folds: Sequence[Outcome]) -> Outcome:
    return reduce(Outcome.joined, folds, result.outcome)


def _with(result: Result, folds: Sequence[Outcome]) -> Result:
    return replace(result, cross_validated=reduce(Outcome.joined, folds) if folds else None)
