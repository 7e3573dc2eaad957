"""The search for a new task's route: many short trainings, a few longer, one or two in full."""

from collections.abc import Callable, Mapping, Sequence

from bns.core.plan import PRETRAINED, Action, Materials, Plan
from bns.networks.stages import stage_shapes
from bns.search.agent import Proposer
from bns.search.effort import Effort
from bns.search.evidence import best_temperature, costs, standard_error
from bns.search.modes import Mode
from bns.search.probing import improve_on_probe
from bns.search.rounds import Result, Rounds
from bns.search.space import Space, Step, locked_depth
from bns.search.state import Kinship

SCOUTING_SHARE = 1 / 16
_HEAT_SHARE = 1 / 5
_CHALLENGERS_IN_HEAT = 3
_NEGLIGIBLE_MISTAKES = 0.1


def make_space(materials: Materials, sources: Mapping[str, Kinship], mode: Mode) -> Space:
    def possible(action: Action) -> bool:
        return len(sources) >= {Action.NEW: 0, Action.FUSE: 2}.get(action, 1)

    shapes = stage_shapes(materials.architecture)
    total = sum(shape.parameters for shape in shapes)
    locked = locked_depth(materials.architecture)
    steps = tuple(
        Step(
            tuple(filter(possible, mode.actions(shape))),
            shape.parameters / total,
            shape.convolutional,
        )
        for shape in shapes[locked:]
    )
    heads = frozenset(
        source.name
        for source in materials.sources
        if source.head and set(source.head.classes) & set(materials.classes)
    )
    return Space(steps=steps, sources=sources, heads=heads, locked=locked)


def search(space: Space, agent: Proposer, rounds: Rounds, effort: Effort) -> Result:
    obvious = list(dict.fromkeys(rounds.mode.obvious_plans(space)))
    if PRETRAINED in space.sources:
        return improve_on_probe(obvious, space, agent, rounds, effort)
    budget, finalists = rounds.budget, obvious[:1]
    scouting, heat = effort.shortened(SCOUTING_SHARE), effort.shortened(_HEAT_SHARE)
    to_follow = [effort, *[heat] * (1 + _CHALLENGERS_IN_HEAT)]
    if space.sources and budget.covers(*to_follow, *[scouting] * len(obvious)):
        scouted = _scout(obvious, space, agent, rounds, scouting, to_follow)
        finalists = _heat(scouted, rounds, heat, both=lambda: budget.covers(effort, effort))
    winner = rounds.best(*rounds.run("training", finalists, effort, until=0.85, final=True))
    if _mirrors_are_no_harder(winner) and budget.covers(effort):
        name = "training with flips"
        (flipped,) = rounds.run(name, [winner.plan], effort.flipping(), until=1.0, final=True)
        winner = rounds.best(flipped, winner)
    return winner


def _scout(
    obvious: Sequence[Plan],
    space: Space,
    agent: Proposer,
    rounds: Rounds,
    effort: Effort,
    to_follow: Sequence[Effort],
) -> list[Result]:
    """The obvious plans, then the agent's. The plan to beat stays first."""
    tried: dict[Plan, Result] = {}

    def attempt(plans: Sequence[Plan], number: int) -> list[float]:
        untried = [plan for plan in dict.fromkeys(plans) if plan not in tried]
        until = 0.3 * (number + 1) / (effort.rounds + 1)
        tried.update((r.plan, r) for r in rounds.run("trying plans", untried, effort, until=until))
        return [tried[plan].reward for plan in plans]

    attempt(obvious, 0)
    for number in range(1, effort.rounds + 1):
        if rounds.budget.covers(*to_follow, *[effort] * effort.episodes):
            episodes = agent.propose(space, effort.episodes)
            agent.reinforce(episodes, attempt([episode.plan for episode in episodes], number))
    return list(tried.values())


def _heat(
    scouted: Sequence[Result], rounds: Rounds, effort: Effort, both: Callable[[], bool]
) -> list[Plan]:
    """The plan to beat, and the best other plan if a longer training puts that one ahead."""

    def merit(result: Result) -> float:
        return rounds.mode.merit(result.outcome)

    others = sorted(scouted[1:], key=merit, reverse=True)[:_CHALLENGERS_IN_HEAT]
    plans = [result.plan for result in (scouted[0], *others)]
    results = rounds.run("comparing the best", plans, effort, until=0.5)
    leader = max(results, key=merit)
    if not both():
        return [rounds.best(results[0], leader).plan]
    return list(dict.fromkeys([plans[0], leader.plan]))


def _mirrors_are_no_harder(result: Result) -> bool:
    """Whether a network that never saw a mirror image answers them as well as the originals.

    If it does, left and right mean nothing in this task, and flips are free data.
    """
    outcome, targets_N = result.outcome, result.outcome.targets_N
    if not len(outcome.mirrored_NC):
        return False
    temperature = best_temperature(outcome.logits_NC, targets_N)
    plain_N = costs(outcome.logits_NC, targets_N, temperature)
    extra_N = costs(outcome.mirrored_NC, targets_N, temperature) - plain_N
    # The second bound keeps a handful of images, whose noise excuses anything, from deciding.
    noise = min(2 * standard_error(extra_N), plain_N.mean() / 2)
    return bool(extra_N.mean() <= noise + _NEGLIGIBLE_MISTAKES / len(extra_N))
