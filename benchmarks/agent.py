"""The agent on its own: its best plan beside the best of as many blind or random ones.

    python benchmarks/agent.py DATASETS [--seeds 3]

In `bns bench` every search also has the default plans, which hide what the others are worth.
Here the first four tasks of `mixed`, trained apart, are the sources for its five small tasks.
A sampler gets the search's short rungs, and its best plan is trained in full and tested.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from bns.bench.streams import TaskImages, load_stream
from bns.bench.streams.mixed import SMALL
from bns.core.events import Candidate, Event, ignore
from bns.core.images import HASH_DTYPE, Images
from bns.core.plan import Plan, Source
from bns.core.route import Architecture, Arrays, Digest
from bns.core.schedule import Rung
from bns.data import choose_held_out, class_order
from bns.inference.predictor import Predictor
from bns.networks.backbone import backbone_of
from bns.networks.encoder import load_encoder
from bns.search import state
from bns.search.actions import Space, default_plans, make_space
from bns.search.agent import Agent, new_policy
from bns.search.executor import Executor
from bns.search.reward import Result, Reward
from bns.search.search import Search
from bns.search.trainer import Trainer
from bns.search.trial import TaskData, Trial
from bns.training.objective import Objective

CPU = torch.device("cpu")
SOURCES = 4
EFFORT = 0.3
"""Of the trainings, as on the results page. The agent keeps its default rounds."""


@dataclass(eq=False)
class Problem:
    space: Space
    search: Search
    embedding_F: np.ndarray

    def incumbent(self) -> Plan:
        return default_plans(self.space, self.search.executor.trainer.backbone)[0]

    def best_of(self, agent: Agent) -> Plan:
        """Of the agent's plans in the first rung, the one with the highest reward."""
        events: list[Event] = []
        trying = self.search.executor.trainer.backbone.schedule(1)[0]
        search = replace(self.search, listener=events.append)
        search.run([], (replace(trying, keep=None),), agent)
        tried = [event for event in events if isinstance(event, Candidate)]
        return max(tried, key=lambda candidate: candidate.reward).plan

    def blinded(self) -> Space:
        """What `bns-blind` sees."""
        seen = self.space.state.items()
        return replace(
            self.space, state={n: state.Similarity(head=s.head, latest=s.latest) for n, s in seen}
        )


@dataclass(eq=False)
class Stock:
    """The sources, and all the weights that have been trained."""

    architecture: Architecture
    sources: list[tuple[Source, np.ndarray]] = field(default_factory=list)
    weights: dict[Digest, Arrays] = field(default_factory=dict)

    def add_source(self, task: TaskImages) -> None:
        problem = replace(self, sources=[]).pose(task, seed=0)
        route = self.train(problem, problem.incumbent()).outcome.route
        self.sources.append((Source(task.name, route.layers, route.head), problem.embedding_F))

    def pose(self, task: TaskImages, seed: int) -> Problem:
        none, backbone = np.empty(0, HASH_DTYPE), backbone_of(self.architecture)
        held_N = choose_held_out(task.train, trained=none, held_out=none, seed=seed).held_out
        train, held_out = task.train.take(~held_N), task.train.take(held_N)
        data = TaskData(train, held_out, Objective.of(class_order(train.labels), train.labels))
        materials = data.materials(self.architecture, [source for source, _ in self.sources])
        trainer = Trainer(data, self.architecture, self.weights.__getitem__, CPU)
        embedding_F = state.task_embedding(load_encoder(None), held_out, CPU)
        known = {
            source.name: replace(
                state.similarity(embedding_F, old_F),
                probe=state.probe_accuracy(trainer, source),
                head=state.head_skill(trainer, source),
                latest=float(source is materials.sources[-1]),
            )
            for source, old_F in self.sources
        }
        recipe = backbone.recipe(len(train), EFFORT)
        full = Trial(materials=materials, recipe=recipe, rows=len(train), seed=seed)
        reward = Reward.at_thrift(data.objective, 1, backbone.parameters)
        return Problem(
            make_space(materials, known), Search(Executor(trainer), reward, full), embedding_F
        )

    def train(self, problem: Problem, plan: Plan) -> Result:
        result = problem.search.run([plan], (Rung("training"),))
        self.weights |= result.outcome.fresh
        return result

    def score(self, problem: Problem, plan: Plan, images: Images) -> tuple[float, float]:
        """The accuracy, and the growth in percent of a network."""
        outcome = self.train(problem, plan).outcome
        logits_NC = Predictor(CPU).logits(outcome.route, self.weights.__getitem__, images.pixels)
        right = np.mean(logits_NC.argmax(1) == images.targets(outcome.route.head.classes))
        return 100 * right, 100 * outcome.added / backbone_of(self.architecture).parameters


def compare(stock: Stock, tasks: list[TaskImages], seed: int) -> Iterator[tuple[str, np.ndarray]]:
    """Each sampler's scores, averaged over the tasks. A policy goes on from task to task."""
    seeing, blind, even, scores = new_policy(), new_policy(), new_policy(priors=False), {}
    for number, task in enumerate(tasks):
        problem, draws = stock.pose(task, seed), seed * len(tasks) + number
        plans = {
            "the incumbent": problem.incumbent(),
            "agent": problem.best_of(Agent(seeing, problem.space, draws)),
            "blind": problem.best_of(Agent(blind, problem.blinded(), draws)),
            "random": problem.best_of(Agent(even, problem.space, draws, rate=0)),
        }
        for name, plan in plans.items():
            scores.setdefault(name, []).append(stock.score(problem, plan, task.test))
    return ((name, np.mean(rows, 0)) for name, rows in scores.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    asked = parser.parse_args()
    stream = load_stream("mixed", asked.datasets, None, ignore)
    stock = Stock(stream.architecture)
    for task in stream.tasks[:SOURCES]:
        stock.add_source(task)
    small = [task for task in stream.tasks if len(task.train) <= SMALL]
    runs = [dict(compare(stock, small, seed)) for seed in range(asked.seeds)]
    for name in runs[0]:
        accuracy_S, growth_S = np.array([run[name] for run in runs]).T
        each = ", ".join(f"{one:.1f}" for one in accuracy_S)
        print(f"{name}: {accuracy_S.mean():.1f}% right ({each}), adds {growth_S.mean():.0f}%")


if __name__ == "__main__":
    main()
