"""Tells which task an image belongs to, by its nearest neighbours among each task's images.

One trunk, the judge, describes the images of every task, since scores from different trunks cannot
be compared. Its features of a task's own images are that task's landmarks.
"""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from bns.core.errors import ModelError
from bns.core.records import Pretrained, Settings, Task
from bns.core.route import Route
from bns.data import stream_images
from bns.data.wording import some
from bns.model.memory import memory_of, read_ledger, recall
from bns.store import Snapshot

_NEIGHBOURS = 3
_TOO_ALIKE = 0.1
"""Two tasks are alike if this share of their landmarks would go to the other. Chance is a half."""
_RECALLED, _RECALLED_FOR_PRETRAINED = 256, 64
"""The remembered images described, on every call, for a task without stored landmarks."""

Judge = Pretrained | Route


class Router:
    """Tasks are known by their positions in `landmarks`, each of which is (images, features)."""

    def __init__(self, landmarks: Sequence[NDArray[np.floating]]) -> None:
        features = [torch.tensor(one, dtype=torch.float32) for one in landmarks]
        self._centre_F = torch.stack([one.mean(0) for one in features]).mean(0)
        self._landmarks = [self._directions(one) for one in features]
        self._neighbours = max(1, min(_NEIGHBOURS, min(map(len, features)) - 1))
        self._at_home = [
            self._closeness((one @ one.T).fill_diagonal_(-1)) for one in self._landmarks
        ]

    def pick(self, features_NF: Tensor) -> Tensor:
        directions_NF = self._directions(features_NF.cpu())
        scores = [self._closeness(directions_NF @ one.T) for one in self._landmarks]
        return torch.stack(scores, 1).argmax(1)

    def alike(self, task: int) -> list[int]:
        return [
            other
            for other in range(len(self._landmarks))
            if other != task
            and (self._strays(task, other) + self._strays(other, task)) / 2 >= _TOO_ALIKE
        ]

    def _strays(self, home: int, other: int) -> float:
        """The share of one task's landmarks that, if each were new, would go to the other."""
        away_N = self._closeness(self._landmarks[home] @ self._landmarks[other].T)
        return float((away_N >= self._at_home[home]).float().mean())

    def _directions(self, features_NF: Tensor) -> Tensor:
        return normalize(features_NF - self._centre_F)

    def _closeness(self, cosines_NL: Tensor) -> Tensor:
        return cosines_NL.topk(self._neighbours).values.mean(1)


def choose_judge(settings: Settings, tasks: Sequence[Task]) -> Judge:
    """The pretrained network of most tasks, or else the trunk that has seen the most."""
    if exported := [repr(task.name) for task in tasks if task.version.memory is None]:
        raise ModelError(
            f"--task auto cannot recognise {some(exported)}, exported without images. "
            "Name a task, or use --task all."
        )
    users = Counter(task.version.route.architecture for task in tasks)
    if in_use := [network for network in settings.pretrained if users[network.architecture]]:
        return max(in_use, key=lambda network: users[network.architecture])
    versions = (task.version for task in tasks)
    return max(versions, key=lambda one: (one.route.architecture.channels, one.images)).route


def stored_landmarks(
    snapshot: Snapshot, task: Task, judge: Judge, features: int
) -> NDArray[np.floating] | None:
    """Those that `learn` stored, if this judge made them."""
    if not isinstance(judge, Pretrained) or judge.architecture != task.version.route.architecture:
        return None
    stored = snapshot.arrays(memory_of(task).signature).get("landmarks")
    if stored is None or stored.shape[1:] != (features,) or len(stored) < 2:
        return None
    return stored if np.isfinite(stored).all() else None


def recalled_landmarks(
    snapshot: Snapshot,
    task: Task,
    judge: Judge,
    describe: Callable[[NDArray[np.uint8]], NDArray[np.float32]],
) -> NDArray[np.floating]:
    count = _RECALLED_FOR_PRETRAINED if isinstance(judge, Pretrained) else _RECALLED
    # In hash order, the first are a fair sample.
    pixels = recall(snapshot, task, read_ledger(snapshot, task)).pixels[:count]
    return describe(next(stream_images(pixels, judge.architecture.image_format, count)).pixels)
