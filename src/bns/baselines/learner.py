"""What a benchmark gives a method, and what it asks of one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bns.core.images import Images
from bns.core.plan import Materials, Plan
from bns.core.route import Architecture
from bns.training.recipe import Recipe

Settings = Mapping[str, Any]
Tensors = dict[str, Tensor]
Pixels = NDArray[np.uint8]
Logits = NDArray[np.float32]


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """A task without its test images, which no method is ever given."""

    materials: Materials
    train: Images
    """Any leading part is a fair sample."""
    held_out: Images
    flips: bool
    """Whether to train on mirror images too."""
    memory: int
    """How many of its images BNS stores."""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.materials.classes

    def accuracy(self, logits_NC: Logits, images: Images) -> float:
        return float(np.mean(logits_NC.argmax(1) == images.targets(self.classes)))


@dataclass(frozen=True, kw_only=True)
class Setup:
    architecture: Architecture
    length: int
    """Of the stream, in tasks."""
    seed: int
    effort: float
    recipe: Callable[[int], Recipe]
    """BNS's own at this effort, for a number of training images."""
    device: torch.device
    folder: Path
    """For files of the method's own. It outlives an interruption, but not the run."""


class Learner(ABC):
    """Tasks are known by their position in the stream."""

    stores: ClassVar[str] = "not stated"
    """What it keeps between tasks, for the tables."""
    uses_imagenet: ClassVar[bool] = False
    sequential: ClassVar[bool] = True
    """If not, it is tested only after the last task."""
    grid: ClassVar[Sequence[Settings]] = ({},)
    """The settings to try on held-out images. The first wins a tie."""
    optional: ClassVar[Settings] = {}
    """Further settings that a user may give, each with a value of its type."""

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__()
        self.setup, self.settings = setup, settings

    @abstractmethod
    def learn(self, task: Task) -> None: ...

    @abstractmethod
    def logits(self, pixels: Pixels, task: int) -> Logits:
        """(images, channels, size, size) -> (images, classes)."""

    @abstractmethod
    def state(self) -> Tensors:
        """All that `restore` needs to go on as if never interrupted."""

    @abstractmethod
    def restore(self, tasks: Sequence[Task], state: Tensors) -> None:
        """Takes a new learner to where one stood after these tasks."""

    def kept_old_answers(self) -> bool:
        """Whether the latest task left the others' networks alone, so their scores still stand."""
        return False

    def epochs(self, task: Task) -> int:
        """Of one training, for the tables."""
        return int(self.settings.get("epochs", self.setup.recipe(len(task.train)).epochs))

    def stored_parameters(self) -> int:
        """In 32-bit values, so a binary mask counts for a 32nd of its size."""
        bits = (t.numel() * (1 if t.dtype == torch.bool else 32) for t in self.state().values())
        return sum(bits) // 32

    def stored_images(self) -> int:
        return 0

    def plan(self) -> Plan | None:
        """How the latest task's network was built, if a search chose that."""
        return None
