"""The agent on its own: its best plan beside the best of as many blind or random ones.

    python benchmarks/agent.py DATASETS [--seeds 3]

In `bns bench` every search also has the obvious plans, which hide what the others are worth.
Here the first four tasks of `mixed`, trained apart, are the sources for its five small tasks.
A proposer gets the search's short rounds, and its best plan is trained in full and tested.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from bns.bench.mixed import SMALL
from bns.bench.reading import TaskImages
from bns.bench.streams import load_stream
from bns.core.events import ignore
from bns.core.images import Images
from bns.core.plan import Plan, Source
from bns.core.route import Architecture, Arrays, Digest
from bns.data import choose_held_out, class_order
from bns.model.intake import NO_HASHES
from bns.networks.build import load_network
from bns.networks.encoder import load_encoder
from bns.networks.stages import stage_shapes
from bns.search.ablation import Dice
from bns.search.agent import Agent, Policy, Proposer
from bns.search.effort import Effort, choose_effort
from bns.search.executor import Executor
from bns.search.kinship import probe, try_head
from bns.search.lesson import Lesson
from bns.search.materials import gather
from bns.search.modes import default_mode
from bns.search.rounds import Result, Rounds
from bns.search.search import SCOUTING_SHARE, make_space
from bns.search.space import Space
from bns.search.state import Kinship, similarity
from bns.search.workbench import Workbench
from bns.training.hardware import place, seeded
from bns.training.inference import infer

CPU = torch.device("cpu")
SOURCES = 4
EFFORT = 0.3
"""Of the trainings, as on the results page. The agent keeps its default rounds."""


@dataclass(eq=False)
class Problem:
    space: Space
    rounds: Rounds
    effort: Effort
    signature_F: np.ndarray

    def obvious(self) -> Plan:
        return self.rounds.mode.obvious_plans(self.space)[0]

    def best_of(self, proposer: Proposer, space: Space) -> Plan:
        tried: list[Result] = []
        for _ in range(self.effort.rounds):
            episodes = proposer.propose(space, self.effort.episodes)
            plans, effort = [one.plan for one in episodes], self.effort.shortened(SCOUTING_SHARE)
            results = self.rounds.run("trying plans", plans, effort, until=1.0)
            proposer.reinforce(episodes, [result.reward for result in results])
            tried += results
        return max(tried, key=lambda result: result.reward).plan

    def blinded(self) -> Space:
        """What `bns-blind` sees."""
        sources = self.space.sources.items()
        seen = {name: Kinship(head=one.head, latest=one.latest) for name, one in sources}
        return replace(self.space, sources=seen)


@dataclass(eq=False)
class Stock:
    """The sources, and all the weights that have been trained."""

    architecture: Architecture
    sources: list[tuple[Source, np.ndarray]] = field(default_factory=list)
    weights: dict[Digest, Arrays] = field(default_factory=dict)

    def add_source(self, task: TaskImages) -> None:
        problem = replace(self, sources=[]).pose(task, seed=0)
        route = self.train(problem, problem.obvious()).outcome.route
        self.sources.append((Source(task.name, route.layers, route.head), problem.signature_F))

    def pose(self, task: TaskImages, seed: int) -> Problem:
        held_N = choose_held_out(
            task.train, trained=NO_HASHES, held_out=NO_HASHES, seed=seed
        ).held_out
        train, held_out = task.train.take(~held_N), task.train.take(held_N)
        sources = tuple(source for source, _ in self.sources)
        materials = gather(self.architecture, class_order(train.labels), sources, train)
        workbench = Workbench(Lesson(train, held_out), materials, self.weights.__getitem__, CPU)
        signature_F = infer(place(load_encoder(None), CPU), held_out.pixels[:64], CPU).mean(0)
        kinship = {}
        for source, old_F in self.sources:
            related = replace(similarity(signature_F, old_F), latest=float(source is sources[-1]))
            kinship[source.name] = try_head(workbench, source, probe(workbench, source, related))
        mode = default_mode(materials, held_out)
        effort = choose_effort(self.architecture, len(train))
        rounds = Rounds(Executor(workbench), mode, seed, ignore)
        space = make_space(materials, kinship, mode)
        return Problem(space, rounds, effort.times(EFFORT), signature_F)

    def train(self, problem: Problem, plan: Plan) -> Result:
        (result,) = problem.rounds.run("training", [plan], problem.effort, until=1.0, final=True)
        self.weights |= result.outcome.fresh
        return result

    def score(self, problem: Problem, plan: Plan, images: Images) -> tuple[float, float]:
        """The accuracy, and the growth in percent of a network."""
        outcome = self.train(problem, plan).outcome
        network = place(load_network(outcome.route, self.weights.__getitem__), CPU)
        answers_N = infer(network, images.pixels, CPU).argmax(1)
        right = np.mean(answers_N == images.targets(outcome.route.head.classes))
        whole = sum(shape.parameters for shape in stage_shapes(self.architecture))
        return 100 * right, 100 * outcome.growth / whole


def fresh_policy() -> Policy:
    with seeded(0):
        return Policy()


def compare(stock: Stock, tasks: list[TaskImages], seed: int) -> Iterator[tuple[str, np.ndarray]]:
    """Each proposer's scores, averaged over the tasks. A policy goes on from task to task."""
    seeing, blind, scores = fresh_policy(), fresh_policy(), {}
    for number, task in enumerate(tasks):
        problem, draws = stock.pose(task, seed), seed * len(tasks) + number
        plans = {
            "the plan to beat": problem.obvious(),
            "agent": problem.best_of(Agent(seeing, draws), problem.space),
            "blind": problem.best_of(Agent(blind, draws), problem.blinded()),
            "random": problem.best_of(Dice(draws), problem.space),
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
