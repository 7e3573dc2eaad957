"""Searches on behalf of a task that already has a route: to update it, or to refresh it."""

from collections.abc import Mapping
from dataclasses import replace

from bns.core.plan import Action, Choice, Plan, Source
from bns.search.effort import Effort
from bns.search.rounds import Result, Rounds
from bns.search.state import Kinship

_UPDATE_SHARE = 0.3
"""Of the epochs of a full training: the task's route has done the rest."""


def update(own: Source, frozen_depth: int, rounds: Rounds, effort: Effort) -> Result:
    """A new head alone, or also further training of the layers from `frozen_depth` on."""
    plans = [_continue_from(own, depth) for depth in (frozen_depth, len(own.layers))]
    recipe = replace(effort.recipe, epochs=max(1, round(effort.recipe.epochs * _UPDATE_SHARE)))
    shorter = replace(effort, recipe=recipe)
    return rounds.best(
        *rounds.run("updating", list(dict.fromkeys(plans)), shorter, until=1.0, final=True)
    )


def refresh(sources: Mapping[str, Kinship], rounds: Rounds, effort: Effort) -> Result:
    """The better of the latest and the nearest source's whole trunk, under a fitted head."""
    latest = [name for name in sources if sources[name].latest]
    nearest = max(sources, key=lambda name: sources[name].probe)
    plans = []
    for name in dict.fromkeys([*latest, nearest]):
        source = rounds.workbench.materials.source(name)
        plan = _continue_from(source, len(source.layers))
        plans.append(plan if sources[name].head_fits else replace(plan, head_source=None))
    results = rounds.run("refreshing", plans, effort, until=1.0, final=True)
    return max(results, key=lambda result: result.reward)


def _continue_from(source: Source, frozen_depth: int) -> Plan:
    actions = [
        Action.SHARE if d < frozen_depth else Action.REUSE for d in range(len(source.layers))
    ]
    return Plan(tuple(Choice(action, (source.name,)) for action in actions), source.name)
