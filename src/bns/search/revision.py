"""The search on behalf of a task that already has a route, to update it."""

from bns.core.plan import Action, Choice, Plan, Source
from bns.search.effort import Effort
from bns.search.rounds import Result, Rounds

_UPDATE_SHARE = 0.3
"""Of the epochs of a full training: the task's route has done the rest."""


def update(own: Source, frozen_depth: int, rounds: Rounds, effort: Effort) -> Result:
    """A new head alone, or also further training of the layers from `frozen_depth` on."""
    plans = [continuation(own, depth) for depth in (frozen_depth, len(own.layers))]
    shorter = effort.times(_UPDATE_SHARE)
    return rounds.best(
        *rounds.run("updating", list(dict.fromkeys(plans)), shorter, until=1.0, final=True)
    )


def continuation(source: Source, frozen_depth: int) -> Plan:
    """Where a layer has an adapter, that alone is trained, and the body stays shared."""
    trained = [Action.SHARE_ADAPT if layer.adapter else Action.REUSE for layer in source.layers]
    actions = [Action.SHARE] * frozen_depth + trained[frozen_depth:]
    return Plan(tuple(Choice(action, (source.name,)) for action in actions), source.name)
