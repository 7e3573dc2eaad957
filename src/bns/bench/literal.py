"""BNS as the paper states it: every candidate trained in full, by plain SGD and plain REINFORCE."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import torch

from bns.baselines.learner import Learner, Logits, Pixels, Settings, Setup, Task, Tensors
from bns.core.plan import Plan
from bns.core.records import Origin
from bns.core.route import Arrays, Digest
from bns.core.schedule import Rung
from bns.core.score import Score
from bns.core.seeds import derive_seed
from bns.networks.build import load_network
from bns.networks.encoder import load_encoder
from bns.networks.state import arrays_of, assign
from bns.search import paper
from bns.search.agent import Agent
from bns.search.executor import Executor
from bns.search.policy import new_policy
from bns.search.search import Search
from bns.search.state import similarity
from bns.search.trainer import Trainer
from bns.search.trial import TaskData, Trial
from bns.training.hardware import place
from bns.training.inference import infer
from bns.training.objective import Objective
from bns.training.recipe import Recipe

_AGENT_RATE = 1e-4


class _Constant(Recipe):
    def rate_at(self, step: float, steps: int) -> float:
        return self.rate


@dataclass(frozen=True)
class _Learned:
    origin: Origin
    plan: Plan
    signature: list[float]


class BnsLiteral(Learner):
    stores = "a trunk per task; held-out images"
    uses_imagenet = True
    grid = ({"iterations": 200, "finalists": 5, "epochs": 100, "batch": 64, "rate": 0.1},)

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        self._tasks: list[Task] = []
        self._learned: list[_Learned] = []
        self._repository: dict[Digest, Arrays] = {}
        self.policy = new_policy(setup.seed)

    def learn(self, task: Task) -> None:
        old = {str(index): learned for index, learned in enumerate(self._learned)}
        embedding, settings = self._embedding(task), self.settings
        state = {name: similarity(embedding, np.array(old[name].signature)) for name in old}
        sources = tuple(paper.trunk_of(name, old[name].origin.route) for name in old)
        materials = replace(task.materials, sources=sources)
        space = paper.space(materials, state)

        even_C = np.ones(len(task.classes))
        held_out = {name: self._tasks[int(name)].held_out for name in old}
        data = TaskData(
            task.train, task.held_out, Objective(task.classes, even_C, even_C), {}, held_out
        )
        trainer = Trainer(
            data, materials.architecture, self._repository.__getitem__, self.setup.device
        )
        full = Trial(
            materials=materials,
            recipe=_Constant(
                **{name: settings[name] for name in ("epochs", "batch", "rate")},
                momentum=0.0,
                max_gradient_norm=math.inf,
            ),
            rows=len(task.train),
            seed=derive_seed(self.setup.seed, len(old)),
            protects=True,
            old_tasks=tuple((name, old[name].origin.route) for name in old),
        )
        learned = tuple(one.origin.held_out.accuracy for one in old.values())
        search = Search(
            Executor(trainer),
            paper.PaperReward(data.objective, learned=learned, literal=True),
            full,
        )
        if old:
            schedule = (
                Rung("searching", updates=settings["iterations"], episodes=1),
                Rung("finalists", updates=1, episodes=settings["finalists"]),
            )
            winner = search.run(
                [], schedule, Agent(self.policy, space, full.seed, _AGENT_RATE, baseline=False)
            )
        else:
            winner = search.run(paper.default_plans(space), (Rung("training"),))

        outcome = winner.outcome
        assert outcome.route is not None, "a finalist returns its route"
        origin = Origin(outcome.route, Score(outcome.correct, len(task.held_out)))
        self._repository |= outcome.fresh
        self._learned.append(_Learned(origin, winner.plan, embedding.tolist()))
        self._tasks.append(task)

    def logits(self, pixels: Pixels, task: int) -> Logits:
        route = self._learned[task].origin.route.on_trunk_of(self._learned[-1].origin.route)
        network = load_network(route, self._repository.__getitem__)
        return infer(place(network, self.setup.device), pixels, self.setup.device)

    def state(self) -> Tensors:
        groups = {**self._repository, "policy": arrays_of(self.policy)}
        groups["records"] = {"json": np.frombuffer(msgspec.json.encode(self._learned), np.uint8)}
        return {f"{g}/{name}": torch.tensor(a) for g in groups for name, a in groups[g].items()}

    def restore(self, tasks: Sequence[Task], state: Tensors) -> None:
        groups: dict[str, Arrays] = {}
        for key, tensor in state.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor.numpy()
        assign(self.policy, groups.pop("policy"))
        records = groups.pop("records")["json"].tobytes()
        self._learned = msgspec.json.decode(records, type=list[_Learned])
        self._tasks, self._repository = list(tasks), groups

    def stored_parameters(self) -> int:
        return sum(a.size for arrays in self._repository.values() for a in arrays.values())

    def stored_images(self) -> int:
        return sum(len(task.held_out) for task in self._tasks)

    def plan(self) -> Plan:
        return self._learned[-1].plan

    def _embedding(self, task: Task) -> np.ndarray:
        """X in Eq. 1."""
        encoder = place(load_encoder(), self.setup.device)
        return infer(encoder, task.held_out.pixels, self.setup.device).mean(0)
