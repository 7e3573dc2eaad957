"""The state: what the agent knows about each source that the new task could take layers from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from scipy.special import rel_entr, softmax

from bns.core.images import Images
from bns.core.plan import Source
from bns.networks.heads import leave_one_out
from bns.search.trainer import Trainer, shrunk
from bns.training.hardware import place
from bns.training.inference import infer
from bns.training.objective import Floats

Measures = Literal["all", "cosine", "none"]
"""Which of Eq. 1's measures the agent sees, for the paper's ablation."""

_SHORTLIST = 4
"""Each source costs a pass over the images, so a model of many tasks offers only this many."""
_EMBEDDED_IMAGES, _PROBED_IMAGES = 64, 512
"""Enough to rank the sources, whatever the task's size."""
_PROBE_PENALTY, _PROBE_LOGIT = 0.3, 5.0


@dataclass(frozen=True, kw_only=True)
class Similarity:
    """How one source relates to the new task. The first three are the paper's."""

    cosine: float = 0.0
    divergence: float = 0.0
    distance: float = 0.0
    probes: tuple[float, ...] = ()
    """The cost of a ridge classifier on each of its layers' outputs. The last is the trunk's."""
    head: float = 0.0
    """How far its own head is from guessing (0) towards always right (1) on the new images."""
    experience: int = 0
    """How many images it and its ancestors have learned from."""
    latest: bool = False

    @property
    def same_classes(self) -> bool:
        """Equal class names can mean different things. Well above chance, they mean the same."""
        return self.head > 0.25


State = Mapping[str, Similarity]


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What the agent knows of the new task itself."""

    images: int = 1
    classes: int = 2
    steps: int = 1
    """Of a full training."""
    thrift: float = 1.0
    probe: float | None = None
    """The cost of a ridge classifier on its pixels, which the sources' probes compare with."""


def task_embedding(encoder: torch.nn.Module, held_out: Images, device: torch.device) -> Floats:
    """X in Eq. 1: the mean of the encoder's features."""
    return infer(place(encoder, device), held_out.pixels[:_EMBEDDED_IMAGES], device).mean(0)


def similarity(new_F: Floats, old_F: Floats, measures: Measures = "all") -> Similarity:
    """Eq. 1, between two tasks' embeddings, with p = 2."""
    if new_F.shape != old_F.shape:  # They are from different encoders.
        return Similarity()
    cosine = float(new_F @ old_F / (np.linalg.norm(new_F) * np.linalg.norm(old_F) or 1))
    if measures != "all":
        return Similarity(cosine=cosine if measures == "cosine" else 0.0)
    divergence = float(rel_entr(softmax(new_F), softmax(old_F)).sum())
    distance = float(np.linalg.norm(new_F - old_F))
    return Similarity(cosine=cosine, divergence=divergence, distance=distance)


def shortlist(new_F: Floats, embeddings: Mapping[str, Floats], measures: Measures = "all") -> State:
    """The latest task and the most similar others. `embeddings` is in the order learned."""
    if not embeddings:
        return {}
    state = {name: similarity(new_F, old_F, measures) for name, old_F in embeddings.items()}
    latest, its = state.popitem()
    nearest = sorted(state, key=lambda name: state[name].cosine)[::-1][: _SHORTLIST - 1]
    return {latest: replace(its, latest=True)} | {name: state[name] for name in nearest}


def probes(trainer: Trainer, source: Source) -> tuple[float, ...]:
    """They show the depth at which a source's layers stop fitting."""
    return tuple(_probe(trainer, x) for x in trainer.stage_features(source.layers, _PROBED_IMAGES))


def pixel_probe(trainer: Trainer) -> float:
    pixels = torch.tensor(trainer.data.train.pixels[:_PROBED_IMAGES])
    return _probe(trainer, shrunk(pixels.float(), side=16))


def _probe(trainer: Trainer, features_NF: torch.Tensor) -> float:
    """By leave-one-out on the training images, which outnumber the held-out ones."""
    objective, targets_N = trainer.data.objective, trainer.data.targets_N[: len(features_NF)]
    y_NC = targets_N - 0.5 if objective.multi_label else np.eye(len(objective.classes))[targets_N]
    answers_NC = leave_one_out(features_NF, torch.from_numpy(y_NC), _PROBE_PENALTY).numpy()
    return objective.level(_PROBE_LOGIT * answers_NC, targets_N)


def has_same_classes(trainer: Trainer, source: Source) -> bool:
    return Similarity(head=head_skill(trainer, source)).same_classes


def head_skill(trainer: Trainer, source: Source) -> float:
    """Youden's J of the source's head, averaged over the images of classes that both tasks have.

    A head that always gives one answer scores 0, however common that class is.
    """
    labels_N = trainer.data.train.labels[:_PROBED_IMAGES]
    if source.head is None or not (shared := sorted({*labels_N} & {*source.head.classes})):
        return 0.0
    logits_NC = trainer.logits(source.layers, source.head, _PROBED_IMAGES)
    answers_N = np.array(source.head.classes, object)[logits_NC.argmax(1)]

    def youden(name: str) -> float:
        said_N, is_N = answers_N == name, labels_N == name
        return said_N[is_N].mean() - said_N[~is_N].sum() / max(1, (~is_N).sum())

    return float(
        np.average([*map(youden, shared)], weights=[(labels_N == c).sum() for c in shared])
    )
