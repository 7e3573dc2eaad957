"""Trains the policy that bns ships, and judges it on datasets that it was not trained on.

    python benchmarks/agent_training.py TABLE [--ship]

A plan's regret is how far its reward is below that of the best plan tried on the same task. Each
dataset's tasks are judged by a policy that saw no row with that dataset, as a task or as a source
that was tried. A plan that the table lacks counts as the worst one that it has.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from agent_table import Row, Tried, read_table
from safetensors.torch import save_file
from scipy.stats import sem, t
from torch import Tensor

from bns.core.plan import Plan
from bns.search.actions import Space, fixed_plan
from bns.search.agent import Agent
from bns.search.observation import Observation, as_decisions, observe
from bns.search.policy import SHIPPED, Policy, listed_loss, new_policy

THRIFTS = {0: 0.2, 1: 0.5, 3: 0.15, 10: 0.15}
"""With their shares of the training. The table keeps cost and size apart, so it serves them all."""
BLIND_SHARE = 0.15
STEPS, RATE, DECAY = 150, 0.03, 3e-4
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


class Lesson(NamedTuple):
    """The episodes of all the tasks on one network."""

    seen: Observation
    decisions_EX: Tensor
    rewards_E: Tensor
    tasks_E: Tensor
    shares_T: Tensor


def lesson(rows: Sequence[Row]) -> Lesson:
    seen, decisions, rewards, tasks, shares = [], [], [], [], []
    for row in rows:
        views = [(offered(row, thrift), share) for thrift, share in THRIFTS.items()]
        for space, share in [*views, (blinded(offered(row)), BLIND_SHARE)]:
            seen.append(observe(space, SLOTS).repeated(len(row.tried)))
            decisions += [as_decisions(space, one.plan(space)) for one in row.tried]
            rewards += [one.reward(space.needs.thrift) for one in row.tried]
            tasks += [len(shares)] * len(row.tried)
            shares.append(share)
    joined = Observation(*map(torch.cat, zip(*seen, strict=True)))
    return Lesson(joined, *map(torch.tensor, (decisions, rewards, tasks, shares)))


def train(rows: Sequence[Row], seed: int = 0) -> Policy:
    networks = sorted({row.network for row in rows})
    lessons = [lesson([row for row in rows if row.network == name]) for name in networks]
    policy = new_policy(seed)
    optimiser = torch.optim.Adam(policy.parameters(), RATE, weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for _ in range(STEPS):
        for one in lessons:
            log_probabilities_E = policy(one.seen, one.decisions_EX)[1]
            losses_T = listed_loss(log_probabilities_E, one.rewards_E, one.tasks_E)
            (losses_T @ one.shares_T / len(rows)).backward()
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
    found = (one for one in row.tried if one.plan(row.space) == plan)
    return next(found, min(row.tried, key=lambda one: one.reward(1)))


def by_rule(row: Row) -> Plan:
    """The first plan of release 0.1.0, from the source with the best probe."""
    plan, space = fixed_plan(offered(row)), row.space
    if row.network != "alexnet":
        return plan
    name = plan.sources[0]
    return Tried(name, "RRRAA", space.is_alike(name), name in space.lenders).plan(space)


def judge(rows: Sequence[Row]) -> None:
    policies = left_out(rows)

    def first(row: Row, view: Callable[[Space], Space] = lambda space: space) -> list[Tried]:
        agent = Agent(policies[family(row.dataset)], view(offered(row)), seed=0)
        return [outcome(row, next(iter(agent.ranked())))]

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
        lead_R = own_R - rewards_R
        print(
            f"| {name} | {(best_R - rewards_R).mean():.3f} "
            f"| {lead_R.mean():+.3f} ± {t.ppf(0.975, len(rows) - 1) * sem(lead_R):.3f} "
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
