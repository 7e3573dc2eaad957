"""Runs the search for a new task with the agent's plans, and says why the winner won."""

from dataclasses import dataclass

from bns.core.plan import PRETRAINED, Action, Choice, Plan
from bns.options import Request
from bns.search import actions, paper
from bns.search.actions import Space
from bns.search.agent import Agent
from bns.search.policy import Policy, new_policy
from bns.search.reward import Comparison, Result
from bns.search.search import Search
from bns.tasks.posing import Posed


@dataclass(frozen=True)
class Chosen:
    winner: Result
    why: str
    """A sentence. It names no task, since a task may be renamed or removed."""


def choose(search: Search, posed: Posed, policy: Policy, asked: Request) -> Chosen:
    """The policy learns from what was tried."""
    space, seed, kind = posed.space, posed.full.seed, asked.ablation.plans
    agent, at_random = Agent(policy, space, seed), Agent(new_policy(), space, seed, rate=0)
    if space.mixes or space.locked:
        plans = paper.default_plans(space) if space.mixes else actions.head_plans(space)
        # A trained policy only samples here: a few short trainings would undo what it knows.
        own = agent if space.mixes else Agent(policy, space, seed, rate=0)
        samplers = {"agent": own, "random": at_random} if space.state else {}
        winner = search.run(plans, posed.schedule, samplers.get(kind))
    elif kind == "fixed":
        winner = search.run([actions.fixed_plan(space)], posed.schedule)
    elif kind == "random":
        plans = at_random.sample(len(agent.propose(asked.effort)))
        winner = search.run(_with_head(plans, space), posed.schedule)
    else:
        return _follow(agent, search, posed, asked.effort)
    return Chosen(winner, _by_trial(search, space))


def _follow(agent: Agent, search: Search, posed: Posed, effort: float) -> Chosen:
    space, proposed = posed.space, agent.propose(effort)
    plans = _with_head([*proposed], space)
    winner = search.run(plans, posed.schedule)
    if spares := [plan for plan in _spares(space, winner, posed) if plan not in plans]:
        winner = search.run(spares, posed.schedule, best=winner)
    if len(rewards := {one.plan: one.reward for one in search.finalists}) > 1:
        agent.learn(rewards, len(winner.outcome.rows_N))
    if not space.state:
        return Chosen(winner, _by_trial(search, space))
    if winner.plan != plans[0]:
        return Chosen(winner, "For its size, it beat the agent's first choice on held-out images.")
    return Chosen(winner, _by_agent(winner.plan, proposed[winner.plan], space))


def _with_head(plans: list[Plan], space: Space) -> list[Plan]:
    """A head on the first plan's source costs next to nothing. But a plan that replays trains a
    trunk for all the alike tasks, old and new, and this task's images cannot show that gain."""
    sources = () if plans[0].lenders else plans[0].sources[:1]
    return [*plans, *(actions.head_plan(space, name) for name in sources)]


def _spares(space: Space, winner: Result, posed: Posed) -> list[Plan]:
    """The agent was wrong if its plan does clearly worse than a mere probe. These cannot fail."""
    probes = {name: one.probes[-1] for name, one in space.state.items() if one.probes}
    if not (probes and space.needs.probe):
        return []
    objective, answers = (
        posed.reward.objective,
        (winner.outcome.logits_NC, winner.outcome.targets_N),
    )
    costs_N = objective.costs(*answers, objective.calibrate(*answers))
    best = min(probes, key=probes.__getitem__)
    if not Comparison(costs_N - min(probes[best], space.needs.probe)).exceeds(2):
        return []
    return [actions.head_plan(space, best), space.uniform(Choice(Action.NEW))]


def _by_trial(search: Search, space: Space) -> str:
    if (count := len(search.attempts)) > 1:
        return f"Of {count} candidates, no other did clearly better on images that it had not seen."
    if space.state.keys() - {PRETRAINED}:
        return "No earlier task promised a better start."
    return "No earlier task could serve as a source."


def _by_agent(plan: Plan, chance: float, space: Space) -> str:
    sure = f"The agent preferred it to all others, with a probability of {chance:.0%}"
    sources = [space.state[name] for name in plan.sources[:1]] or space.state.values()
    costs = [one.probes[-1] for one in sources if one.probes]
    if not (costs and space.needs.probe):
        return f"{sure}."
    lead = 1 - min(costs) / space.needs.probe
    layers = "its source's layers" if plan.sources else "the nearest task's layers"
    fit = f"{abs(lead):.0%} {'better' if lead >= 0 else 'worse'}"
    alike = ", and that task's classes mean the same" * any(map(space.is_alike, plan.sources[:1]))
    return f"{sure}: a probe does {fit} on {layers} than on the pixels{alike}."
