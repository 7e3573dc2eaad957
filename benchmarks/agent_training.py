"""Trains the policy that bns ships, and judges it on datasets that it was not trained on.

    python benchmarks/agent_training.py TABLE [--ship]

The table is too small for the LSTM, which would learn its noise. So a forest learns the rewards,
and the policy learns from the forest, on many imagined tasks near the table's. It leaves the best
fixed plan only where the trees agree.

A plan's regret is how far its reward is below that of the best plan tried on the same task. Each
dataset's tasks are judged by a policy that saw no row with that dataset, as a task or as a source
that was tried. The agent chooses among the plans that were tried.
"""

import argparse
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from agent_table import PLANS, Row, Tried, read_table
from agent_worth import with_interval
from safetensors.torch import save_file
from sklearn.ensemble import ExtraTreesRegressor
from torch import Tensor
from torch.nn.functional import one_hot

from bns.core.plan import Plan
from bns.search.actions import Space, fixed_plan
from bns.search.agent import Agent
from bns.search.observation import ALL_ACTIONS, Observation, as_decisions, observe
from bns.search.policy import SHIPPED, TEMPERATURE, Policy, new_policy
from bns.search.reward import SIZE_PRICE

VIEWS = [(1, False), (0, False), (1, False), (3, False), (1, True), (1, False), (10, False)]
"""Each with its thrift, and whether it is blind. The table keeps cost and size apart."""
DRAWS, NOISE = 6, 0.2
"""How often each view of a task is imagined anew, and how far its features move."""
CAUTION = 0.5
"""A plan loses this much of the trees' disagreement about its lead over the fixed plan."""
WORST = 1.5
"""A training that failed counts as this far behind the best, and no further."""
STEPS, RATE, OUTPUT_RATE, DECAY = 400, 0.02, 0.1, 1e-4
SLOTS = 3
FAMILIES = {"cifar10": "cifar", "cifar100": "cifar"}
"""These two are too much alike to judge each other."""


def offered(row: Row, thrift: float = 1) -> Space:
    """With only the sources that were tried."""
    state = {n: s for n, s in row.space.state.items() if any(n == t.source for t in row.tried)}
    return replace(row.space, state=state, needs=replace(row.space.needs, thrift=thrift))


def blinded(space: Space) -> Space:
    """What `bns-blind` sees."""
    hidden = {"cosine": 0.0, "divergence": 0.0, "distance": 0.0, "probes": ()}
    state = {name: replace(one, **hidden) for name, one in space.state.items()}
    return replace(space, state=state, needs=replace(space.needs, probe=None))


class Episodes(NamedTuple):
    """The listed plans of all the tasks on one network."""

    seen: Observation
    decisions_EX: Tensor
    tasks_E: Tensor

    def facts(self) -> np.ndarray:
        """Of each plan and its source, for the reward model."""
        rows_E, sources_E = torch.arange(len(self.tasks_E)), self.decisions_EX[:, 0]
        actions_EDA = one_hot(self.decisions_EX[:, 1:-2:3], len(ALL_ACTIONS)).float()
        # A new network is judged beside the source that fits best.
        fits_EK = self.seen.steps_EKDG[:, :, -1, 0].masked_fill(~self.seen.offered_EK, -math.inf)
        at = rows_E, torch.where(sources_E > 0, sources_E, 1 + fits_EK[:, 1:].argmax(1))
        steps_EDG = self.seen.steps_EKDG[at]
        state = self.seen.sources_EKF[at][:, :-1], steps_EDG[:, 0], steps_EDG[:, -1, [1, 5]]
        plan = actions_EDA.mean(1), actions_EDA[:, 0], actions_EDA[:, -1], self.decisions_EX[:, -2:]
        return torch.cat([*state, *plan, actions_EDA.prod(1)], 1).numpy()

    def imagined(self, generator: torch.Generator) -> "Episodes":
        """Tasks near these. The last source feature is the thrift, which stays."""
        seen, count = Observation(*map(torch.clone, self.seen)), int(self.tasks_E.max()) + 1
        for x in seen.sources_EKF[:, 1:, :-1], seen.steps_EKDG[:, 1:, :, :3]:
            x += NOISE * torch.randn(count, *x.shape[1:], generator=generator)[self.tasks_E]
        return self._replace(seen=seen)


def episodes(rows: Sequence[Row], thrift: float = 1, blind: bool = False) -> Episodes:
    spaces = [blinded(offered(row, thrift)) if blind else offered(row, thrift) for row in rows]
    pairs = list(zip(rows, spaces, strict=True))
    seen = (observe(space, SLOTS).repeated(len(row.tried)) for row, space in pairs)
    decisions = [as_decisions(space, one.plan(space)) for row, space in pairs for one in row.tried]
    tasks = [number for number, row in enumerate(rows) for _ in row.tried]
    joined = Observation(*map(torch.cat, zip(*seen, strict=True)))
    return Episodes(joined, torch.tensor(decisions), torch.tensor(tasks))


def fixed_episodes(rows: Sequence[Row]) -> Tensor:
    """Where each task's fixed plan is among the episodes."""
    tried = ((row, one) for row in rows for one in row.tried)
    fixed = [one.plan(row.space) == fixed_plan(offered(row)) for row, one in tried]
    return torch.tensor(fixed).nonzero()[:, 0]


def reward_model(groups: Sequence[Sequence[Row]], blind: bool) -> ExtraTreesRegressor:
    """It predicts how far a plan is ahead of the task's others, before the price of its size."""
    leads = []
    for row in chain(*groups):
        rewards_P = np.array([one.reward(thrift=0) for one in row.tried])
        rewards_P = rewards_P.clip(rewards_P.max() - WORST)
        leads += [*rewards_P - rewards_P.mean()]
    facts_EF = np.concatenate([episodes(rows, blind=blind).facts() for rows in groups])
    forest = ExtraTreesRegressor(min_samples_leaf=4, max_features=0.6, random_state=0)
    return forest.fit(facts_EF, leads)


def lessons(rows: Sequence[Row], seed: int) -> Iterator[list[tuple[Episodes, Tensor]]]:
    """For each network, imagined tasks with the probability that each plan should have."""
    groups = [[row for row in rows if row.network == name] for name in PLANS]
    groups, generator = [*filter(None, groups)], torch.Generator().manual_seed(seed)
    models = {blind: reward_model(groups, blind) for blind in (False, True)}

    real = {view: [episodes(rows, *view) for rows in groups] for view in set(VIEWS)}
    fixed = [fixed_episodes(rows) for rows in groups]

    def lesson(group: int, thrift: float, blind: bool) -> tuple[Episodes, Tensor]:
        rows, one = groups[group], real[thrift, blind][group].imagined(generator)
        added_E = torch.tensor([tried.added for row in rows for tried in row.tried])
        facts_EF = one.facts()
        guesses_KE = torch.tensor(np.array([tree.predict(facts_EF) for tree in models[blind]]))
        doubts_E = (guesses_KE - guesses_KE[:, fixed[group][one.tasks_E]]).std(0)
        rewards_E = guesses_KE.mean(0) - CAUTION * doubts_E - thrift * SIZE_PRICE * added_E
        by_task = (rewards_E / TEMPERATURE).split([len(row.tried) for row in rows])
        return one, torch.cat([x.softmax(0) for x in by_task]).float()

    for thrift, blind in VIEWS * DRAWS:
        yield [lesson(group, thrift, blind) for group in range(len(groups))]


def train(rows: Sequence[Row], seed: int = 0) -> Policy:
    policy = new_policy(seed)
    # The output layers start at zero, and have far to go.
    outputs = [p for name, p in policy.named_parameters() if not name.startswith("lstm")]
    groups = [{"params": policy.lstm.parameters()}, {"params": outputs, "lr": OUTPUT_RATE}]
    optimiser = torch.optim.Adam(groups, RATE, weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for lesson in islice(cycle(lessons(rows, seed)), STEPS):
        for one, wanted_E in lesson:
            (-wanted_E @ policy(one.seen, one.decisions_EX)[1] / len(rows)).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return policy


def family(dataset: str) -> str:
    return FAMILIES.get(dataset, dataset)


def left_out(rows: Sequence[Row]) -> dict[str, Policy]:
    def has(row: Row, name: str) -> bool:
        return name in map(family, (row.dataset, *(row.sources[n] for n in offered(row).state)))

    names = {family(row.dataset) for row in rows}
    return {name: train([row for row in rows if not has(row, name)]) for name in names}


def outcome(row: Row, plan: Plan) -> Tried:
    return next(one for one in row.tried if one.plan(row.space) == plan)


def by_rule(row: Row) -> Plan:
    """The first plan of release 0.1.0, from the source with the best probe."""
    plan, space = fixed_plan(offered(row)), row.space
    if row.network != "convnet":
        return plan
    name = plan.sources[0]
    return Tried(name, "RRRR", space.is_alike(name), name in space.lenders).plan(space)


def judge(rows: Sequence[Row]) -> None:
    policies = left_out(rows)

    def first(row: Row, view: Callable[[Space], Space] = lambda space: space) -> list[Tried]:
        agent = Agent(policies[family(row.dataset)], view(offered(row)), seed=0)
        chances_P = agent.log_probabilities([one.plan(row.space) for one in row.tried])
        return [row.tried[chances_P.argmax()]]

    choosers: dict[str, Callable[[Row], list[Tried]]] = {
        "the agent": first,
        "the blind agent": lambda row: first(row, blinded),
        "the fixed plan": lambda row: [outcome(row, fixed_plan(offered(row)))],
        "0.1.0's first plan": lambda row: [outcome(row, by_rule(row))],
        "a random listed plan": lambda row: row.tried,
        "a new network": lambda row: row.tried[:1],
        "the best plan": lambda row: [max(row.tried, key=lambda one: one.reward(1))],
    }
    best_R = np.array([max(one.reward(1) for one in row.tried) for row in rows])
    print(f"{len(rows)} tasks, {sum(len(row.tried) for row in rows)} trainings")
    print("| Plan | Regret | Less the agent's, with its 95% interval | Accuracy | Added |")
    own_R = None
    for name, choose in choosers.items():
        picks = [[(p.reward(1), p.accuracy, p.added) for p in choose(row)] for row in rows]
        rewards_R, accuracies_R, added_R = np.array([np.mean(one, 0) for one in picks]).T
        own_R = rewards_R if own_R is None else own_R
        print(
            f"| {name} | {(best_R - rewards_R).mean():.3f} "
            f"| {with_interval([*own_R - rewards_R], digits=3)} "
            f"| {accuracies_R.mean():.1%} | {added_R.mean():.0%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--ship", action="store_true", help="train on all, and replace the file")
    asked = parser.parse_args()
    rows = read_table(asked.table)
    if asked.ship:
        save_file(train(rows).state_dict(), str(SHIPPED))
    else:
        judge(rows)


if __name__ == "__main__":
    main()
