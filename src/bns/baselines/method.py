"""What the baselines share: BNS's layers, batches and training step, and a way to be saved."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from bns.baselines.learner import Learner, Settings, Setup, Task, Tensors
from bns.core.images import Images
from bns.core.plan import Action, Choice, Plan
from bns.core.seeds import derive_seed
from bns.networks.backbone import backbone_of
from bns.networks.build import build_network
from bns.training import statistics
from bns.training.batches import batches
from bns.training.fit import fit
from bns.training.hardware import layout, place, seeded
from bns.training.recipe import Recipe

_RECIPE_FIELDS = {"epochs": 1, "batch": 1, "rate": 1.0, "momentum": 0.9, "optimiser": "sgd"}


class Method(Learner, nn.Module):
    """Its submodules and `kept` are its whole state."""

    optional: ClassVar[Settings] = {**_RECIPE_FIELDS, "pace": 1.0, "span": 1.0}
    """They replace those of BNS's recipe; `pace` multiplies its rate, and `span` its epochs."""

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        self.tasks: list[Task] = []
        self.kept: dict[str, Tensors] = {}
        """Named groups of tensors that outlive a task."""

    def add_task(self, task: Task) -> None:
        """Creates the modules that the task needs. Restoring calls this too."""
        self.tasks.append(task)

    @abstractmethod
    def train_task(self, task: Task) -> None: ...

    @property
    def current(self) -> int:
        return len(self.tasks) - 1

    def learn(self, task: Task) -> None:
        with seeded(derive_seed(self.setup.seed, len(self.tasks))):
            self.add_task(task)
            place(self, self.setup.device)
            self.train_task(task)
        self.eval()

    def state(self) -> Tensors:
        groups = {"": self.state_dict(), **self.kept}
        return {f"{group}/{name}": t for group in groups for name, t in groups[group].items()}

    def restore(self, tasks: Sequence[Task], state: Tensors) -> None:
        for task in tasks:
            self.add_task(task)
        for key, tensor in state.items():
            group, _, name = key.rpartition("/")
            self.kept.setdefault(group, {})[name] = _like_a_weight(tensor.to(self.setup.device))
        self.load_state_dict(self.kept.pop("", {}))
        place(self, self.setup.device).eval()

    def new_network(self, task: Task) -> nn.Sequential:
        """The stages, a flatten and a head, all as BNS starts them."""
        plan = Plan((Choice(Action.NEW),) * len(backbone_of(self.setup.architecture).shapes))
        built = build_network(plan, task.materials, lambda digest: {})
        stages = (position.body for position in built.positions)
        return place(nn.Sequential(*stages, nn.Flatten(), built.head), self.setup.device)

    def recipe(self, task: Task) -> Recipe:
        recipe = self.tuned(self.setup.recipe(len(task.train)))
        return replace(recipe, augmentation=replace(recipe.augmentation, flip=task.flips))

    def epochs(self, task: Task) -> int:
        return self.recipe(task).epochs

    def tuned(self, recipe: Recipe) -> Recipe:
        recipe = replace(recipe, **{n: v for n, v in self.settings.items() if n in _RECIPE_FIELDS})
        recipe = recipe.with_epochs(recipe.epochs * self.settings.get("span", 1.0))
        return replace(recipe, rate=recipe.rate * self.settings.get("pace", 1.0))

    def tensors(self, task: Task, images: Images) -> tuple[Tensor, Tensor]:
        """Their pixels, as bytes, and their targets."""
        pixels, targets = map(torch.from_numpy, (images.pixels, images.targets(task.classes)))
        return pixels.to(self.setup.device), targets.to(self.setup.device)

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        smoothing = self.setup.recipe(len(self.tasks[-1].train)).label_smoothing
        return cross_entropy(logits, targets, label_smoothing=smoothing)

    def fit(
        self,
        module: nn.Module,
        task: Task,
        loss: Callable[[Tensor, Tensor], Tensor],
        recipe: Recipe | None = None,
        **hooks: Callable[[int], None],
    ) -> None:
        """Trains on the task's training images; `hooks` are those of `training.fit`."""
        pixels, targets = self.tensors(task, task.train)
        train(module, pixels, targets, recipe or self.recipe(task), loss, **hooks)


def train(
    module: nn.Module,
    pixels: Tensor,
    targets: Tensor,
    recipe: Recipe,
    loss: Callable[[Tensor, Tensor], Tensor],
    **hooks: Callable[[int], None],
) -> None:
    stream, steps = partial(batches, lambda epoch: pixels, targets), recipe.steps(len(targets))
    fit(module, stream(recipe), recipe, steps, loss=loss, replayable=False, **hooks)
    statistics.settle(module, steps, stream(recipe.with_epochs(1)), loss)


def _like_a_weight(tensor: Tensor) -> Tensor:
    """Files forget the memory format, on which speed and the order of sums depend."""
    return tensor.to(memory_format=layout(tensor.device)) if tensor.ndim == 4 else tensor
