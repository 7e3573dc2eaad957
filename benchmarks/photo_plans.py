"""Whether a search over frozen features pays on photos: the agent, random plans and a fixed plan.

    python benchmarks/photo_plans.py MODEL SET... --cache CACHE [--seeds 0 1 2] [--test]

MODEL and CACHE are from `photos.py`, run on the same SETs. A plan has a step for each pooled
statistic of each depth, and a last one for the hidden layer of one earlier task's head. It says
which of them a ridge classifier reads, so an episode is solved in closed form. The agent keeps its
policy from task to task, and the random search gets the agent's CPU time. The fixed plan reads
every statistic and no earlier task, as bns does.

A seed sets aside a fifth of the training photos to score the plans that won. With `--test`, the
test photos score them.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from agent_worth import with_interval
from network_cache import cached_network
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from torch import Tensor

from bns.core.images import Images
from bns.core.plan import PRETRAINED, Action, Plan
from bns.core.route import Route
from bns.data import open_dataset
from bns.networks.cross_fit import over_rows
from bns.networks.patch_head import MEMBERS, PatchHead
from bns.search.actions import Space, Step
from bns.search.agent import Agent
from bns.search.policy import new_policy
from bns.search.reading import Reader
from bns.search.state import Similarity, shortlist
from bns.search.trial import TaskData
from bns.store import Snapshot, Store
from bns.store.replay import ReplayBuffer
from bns.training.objective import Objective

UPDATES, EPISODES = 30, 10
WIDTH = 384
"""Of one statistic in DINOv2-small."""
PENALTY, LOGIT = 0.1, 5.0
CPU = torch.device("cpu")


class Ridge:
    """A task's classifier for any plan, from the Gram matrix of each part that it can read."""

    def __init__(
        self, data: TaskData, statistics: Sequence[Tensor], hidden: dict[str, Tensor]
    ) -> None:
        """The features' rows are those of `data`, whose held-out images score the winner."""
        self.data, self.rows = data, len(data.train)
        self.statistics = [self.gram(x) for x in statistics]
        self.hidden = {name: self.gram(x) for name, x in hidden.items()}
        targets_R = torch.from_numpy(data.targets_N[: self.rows])
        self.wanted_RC = LOGIT * torch.eye(len(data.objective.classes))[targets_R]
        weights_R = targets_R.bincount().rsqrt()[targets_R]
        self.penalties_RR = (PENALTY * weights_R.mean() / weights_R).diag()
        self.folds = [np.flatnonzero(data.folds(MEMBERS) == fold) for fold in range(MEMBERS)]

    def gram(self, x_NF: Tensor) -> Tensor:
        variance_F, mean_F = torch.var_mean(x_NF[: self.rows], 0)
        x_NF = (x_NF - mean_F) / (variance_F + variance_F.mean() / self.rows).sqrt()
        return x_NF @ x_NF[: self.rows].T / x_NF.shape[1]

    def solve(self, plan: Plan) -> tuple[Tensor, Tensor]:
        grams = [*self.statistics, self.hidden.get(next(iter(plan.sources), ""))]
        read = [x for x, c in zip(grams, plan.choices, strict=True) if c.frozen and x is not None]
        # The constant is the bias.
        gram_NR = sum(read, torch.zeros_like(grams[0])) / max(1, len(read)) + 1
        return gram_NR, torch.linalg.inv(gram_NR[: self.rows] + self.penalties_RR)

    def reward(self, plan: Plan) -> float:
        """From out-of-fold answers, which follow from the one inverse."""
        inverse_RR = self.solve(plan)[1]
        duals_RC, logits_RC = inverse_RR @ self.wanted_RC, self.wanted_RC.clone()
        for rows in self.folds:
            logits_RC[rows] -= torch.linalg.solve(inverse_RR[rows][:, rows], duals_RC[rows])
        level = self.data.objective.level(logits_RC.numpy(), self.data.targets_N[: self.rows])
        return -float(np.log(level))

    def scores(self, plan: Plan) -> tuple[float, float]:
        gram_NR, inverse_RR = self.solve(plan)
        answers_M = (gram_NR[self.rows :] @ inverse_RR @ self.wanted_RC).argmax(1)
        pair = self.data.targets_N[self.rows :], answers_M
        return 100 * accuracy_score(*pair), 100 * balanced_accuracy_score(*pair)


def parts_read(
    snapshot: Snapshot, route: Route, images: Images, sources: Sequence[str]
) -> tuple[Sequence[Tensor], dict[str, Tensor]]:
    reader = Reader(route.architecture, route.layers, route.head.reads, snapshot.arrays, CPU)
    features_NF = torch.cat([*map(reader, torch.from_numpy(images.pixels).split(4))])
    heads = {
        n: PatchHead.load(snapshot.task(n).version.route.head, snapshot.arrays) for n in sources
    }
    hidden = {n: over_rows(head.units, features_NF).flatten(1) for n, head in heads.items()}
    pooled = PatchHead.load(route.head, snapshot.arrays).pooled.in_features
    return features_NF[:, :pooled].float().split(WIDTH, 1), hidden


def posed(
    snapshot: Snapshot, sets: Sequence[Path], seeds: Sequence[int], test: bool
) -> Iterator[tuple[int, Space, Ridge]]:
    replay, embeddings = ReplayBuffer(snapshot), {}
    for folder in sets:
        task = snapshot.task(folder.name)
        route, images = task.version.route, replay.images(task)[0]
        state = shortlist(replay.embedding(task), embeddings)
        embeddings[task.name], count = replay.embedding(task), len(images)
        objective = Objective.of(route.head.classes, images.labels)
        folds_N = TaskData(images, images.take(slice(0)), objective).folds(5)
        if test:
            with open_dataset(folder) as dataset:
                tests = dataset.parts["test"].load(route.architecture.image_format).images
            images = Images.join(images, tests)
        statistics, hidden = parts_read(snapshot, route, images, [*state])
        steps = (Step((Action.NEW, Action.SHARE), 0.0),) * (len(statistics) + 1)
        space = Space(steps=steps, state={PRETRAINED: Similarity(cosine=1.0), **state})
        for seed in seeds:
            aside_N = np.arange(len(images)) >= count if test else folds_N == seed % 5
            data = TaskData(images.take(~aside_N), images.take(aside_N), objective)
            order = np.argsort(aside_N, stable=True)
            ordered = [x[order] for x in statistics], {n: x[order] for n, x in hidden.items()}
            yield seed, space, Ridge(data, *ordered)


def episodes(agent: Agent, ridge: Ridge, learns: bool) -> dict[Plan, float]:
    with torch.set_grad_enabled(learns):
        plans = agent.sample(EPISODES)
    rewards = [ridge.reward(plan) for plan in plans]
    if learns:
        agent.reinforce(rewards)
    return dict(zip(plans, rewards, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--test", action="store_true")
    asked = parser.parse_args()
    policies = {seed: new_policy(seed) for seed in asked.seeds}
    figures: dict[str, list[tuple[float, ...]]] = {"agent": [], "random": [], "fixed": []}
    with Store(asked.model).reading() as snapshot, cached_network(asked.cache):
        for seed, space, ridge in posed(snapshot, asked.sets, asked.seeds, asked.test):
            fixed = space.taking(PRETRAINED, [Action.SHARE] * len(space.steps), head=False)
            tried = {name: {fixed: ridge.reward(fixed)} for name in figures}
            agent, start = Agent(policies[seed], space, seed), time.process_time()
            for _ in range(UPDATES):
                tried["agent"] |= episodes(agent, ridge, learns=True)
            at_random, stop = Agent(new_policy(), space, seed), 2 * time.process_time() - start
            while time.process_time() < stop:
                tried["random"] |= episodes(at_random, ridge, learns=False)
            for name, rewards in tried.items():
                best = max(rewards, key=rewards.__getitem__)
                figures[name].append((*ridge.scores(best), rewards[best], len(rewards)))

    # A task's seeds share their photos, so the intervals are over tasks.
    shape = len(asked.sets), len(asked.seeds), -1
    by_task = {name: np.reshape(rows, shape).mean(1) for name, rows in figures.items()}
    print("| Search | Accuracy | Balanced | Reward | Plans | Agent's lead | Balanced |")
    for name, own_TF in by_task.items():
        leads = (with_interval([*x_T]) for x_T in (by_task["agent"] - own_TF).T[:2])
        print("", name, *(f"{mean(x_T):.2f}" for x_T in own_TF.T), *leads, "", sep=" | ")


if __name__ == "__main__":
    main()
