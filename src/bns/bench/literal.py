"""BNS as the paper states it: every candidate trained in full, by plain SGD and plain REINFORCE."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import torch
from torch import nn

from bns.baselines.learner import Learner, Logits, Pixels, Settings, Setup, Task, Tensors
from bns.core.plan import Plan
from bns.core.records import Origin
from bns.core.route import Arrays, Digest
from bns.core.score import Score
from bns.core.seeds import derive_seed
from bns.networks.build import load_network
from bns.networks.encoder import load_encoder
from bns.networks.state import arrays_of, assign
from bns.search.agent import Policy
from bns.search.lesson import Lesson
from bns.search.modes import PaperMode
from bns.search.protection import transplant, trunk_of
from bns.search.search import make_space
from bns.search.state import similarity
from bns.search.trial import Outcome, Trial
from bns.search.workbench import Workbench
from bns.training.hardware import place, seeded
from bns.training.inference import infer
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
        with seeded(setup.seed):
            self.policy = Policy()
        # The product's agent starts with a leaning, and the paper's with none.
        for choice in self.policy.action, self.policy.pointer, self.policy.mask:
            nn.init.zeros_(choice.bias)

    def learn(self, task: Task) -> None:
        old = {str(index): learned for index, learned in enumerate(self._learned)}
        signature = self._signature(task)
        sources = tuple(trunk_of(name, learned.origin.route) for name, learned in old.items())
        materials = replace(task.materials, sources=sources)
        witnesses = {name: self._tasks[int(name)].held_out for name in old}
        lesson = Lesson(task.train, task.held_out, witnesses=witnesses)
        workbench = Workbench(lesson, materials, self._repository.__getitem__, self.setup.device)
        targets = task.held_out.targets(task.classes)
        mode = PaperMode([(name, learned.origin) for name, learned in old.items()])
        state = {name: similarity(signature, np.array(old[name].signature)) for name in old}
        space = make_space(materials, state, mode)
        seed = derive_seed(self.setup.seed, len(old))
        generator = torch.Generator().manual_seed(seed)
        recipe = _Constant(
            **{name: self.settings[name] for name in ("epochs", "batch", "rate")},
            momentum=0.0,
            max_gradient_norm=math.inf,
        )

        def attempt(plan: Plan, number: int, final: bool) -> tuple[float, Plan, Outcome]:
            trial = Trial(
                materials=materials,
                plan=plan,
                recipe=recipe,
                rows=len(task.train),
                seed=derive_seed(seed, number),
                final=final,
            )
            outcome = workbench.run(mode.complete(trial))
            return mode.reward(outcome), plan, outcome

        optimiser = torch.optim.Adam(self.policy.parameters(), _AGENT_RATE)
        for number in range(self.settings["iterations"]):
            episode = self.policy.sample(space, generator)
            reward = attempt(episode.plan, number, final=False)[0]
            optimiser.zero_grad()
            (-reward * episode.log_probability).backward()  # Eq. 8
            optimiser.step()
        finalists = (
            attempt(self.policy.sample(space, generator).plan, -1 - number, final=True)
            for number in range(self.settings["finalists"])
        )
        _, plan, outcome = max(finalists, key=lambda finalist: finalist[0])
        assert outcome.route is not None, "a finalist returns its route"
        score = Score(int((outcome.logits_NC.argmax(1) == targets).sum()), len(targets))
        self._repository |= outcome.fresh
        self._learned.append(_Learned(Origin(outcome.route, score), plan, signature.tolist()))
        self._tasks.append(task)

    def logits(self, pixels: Pixels, task: int) -> Logits:
        route = transplant(self._learned[task].origin.route, self._learned[-1].origin.route)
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

    def _signature(self, task: Task) -> np.ndarray:
        """X in Eq. 1."""
        encoder = place(load_encoder(), self.setup.device)
        return infer(encoder, task.held_out.pixels, self.setup.device).mean(0)
