"""One task at work: its answers to images, and how familiar those are."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bns.core.errors import DamagedFileError, ModelError
from bns.core.events import Say
from bns.core.records import Task
from bns.core.route import Arrays, Lookup
from bns.data import Batch
from bns.inference.predictor import Node, Pass, Predictor, equal_formats, forks_before
from bns.networks.decision import decide
from bns.networks.familiarity import FOLDS, Familiarity, fit_familiarity
from bns.options import Selection
from bns.predictions import Predictions
from bns.store import Snapshot
from bns.store.replay import ReplayBuffer, memory_of
from bns.training.inference import infer_several

_QUICK_SIDE = 64
_QUICK_IMAGES, _SLOW_IMAGES = 256, 96
"""Of each side's remembered images, for a task that has stored no familiarity."""


@dataclass(frozen=True, eq=False)
class Classifier:
    task: Task
    head: Node
    familiarity: Familiarity | None

    @property
    def ends(self) -> tuple[Node, Node]:
        """The head and the trunk."""
        assert self.head.parent
        return self.head, self.head.parent

    def outputs(self, through: Pass) -> Tensor:
        """For each image, its familiarity (NaN if the task has none), and then its logits."""
        logits_NC, features = map(through.output, self.ends)
        familiarity_N = (
            self.familiarity(features) if self.familiarity else logits_NC[:, 0] * torch.nan
        )
        return torch.cat([familiarity_N[:, None], logits_NC], 1)

    def predictions(
        self,
        outputs_NO: NDArray[np.float32],
        paths: list[str],
        errors: list[str | None],
        selection: Selection,
    ) -> Predictions:
        head = self.task.version.route.head
        decided = decide(head, outputs_NO[:, 1 : 1 + len(head.classes)])
        unreadable_N = np.array([bool(error) for error in errors])
        return Predictions(
            task=self.task.name,
            version=self.task.current,
            classes=head.classes,
            multi_label=head.multi_label,
            probabilities=np.where(unreadable_N[:, None], np.nan, decided.probabilities_NC),
            answers=decided.labels_N,
            confidence=decided.confidence_N,
            familiarity=np.where(unreadable_N, np.nan, outputs_NO[:, 0]),
            paths=paths,
            errors=errors,
            selection=selection,
        )


def load_classifier(
    predictor: Predictor, snapshot: Snapshot, task: Task, lookup: Lookup, needed: bool, say: Say
) -> Classifier:
    """`needed` is for the familiarity, which is otherwise left out where it is slow to come by."""
    version = task.version
    head = predictor.load(version.route, lookup)
    key, familiarity = version.familiarity or (version.memory, needed), None
    with suppress(*() if needed else (DamagedFileError,)):  # The labels need none of its files.
        find = partial(familiarity_of, predictor, snapshot, task, needed, say)
        familiarity = predictor.familiarity(version.route, head, key, find)
    if needed and not familiarity:
        raise no_familiarity(task, "--unknown")
    return Classifier(task, head, familiarity)


def no_familiarity(task: Task, flag: str) -> ModelError:
    if task.version.memory:
        cause = "has too few images to tell which others are unlike them"
        remedy = "give the task more images with `bns update`"
    else:
        cause = "was exported without its familiarity"
        remedy = "export it again with `bns export --familiarity`"
    return ModelError(f"{task.name!r} {cause}. Leave out {flag}, or {remedy}.")


def familiarity_of(
    predictor: Predictor, snapshot: Snapshot, task: Task, needed: bool, say: Say
) -> Arrays | None:
    """What the task has stored, or else what its remembered images allow."""
    version, route = task.version, task.version.route
    if version.familiarity:
        return snapshot.arrays(version.familiarity)
    if not version.memory:
        return None
    quick = route.architecture.size <= _QUICK_SIDE
    if not quick:
        if len(landmarks_NF := _landmarks(snapshot, task)):
            folds_N = np.arange(len(landmarks_NF)) % FOLDS
            return fit_familiarity(landmarks_NF, folds_N, landmarks_NF[:0])
        if not needed:
            return None
        say(f"To tell what is unlike {task.name!r}, its remembered images first go through it.")
    trunk = predictor.load_trunk(route.architecture, route.layers, snapshot.arrays)
    rows = slice(_QUICK_IMAGES if quick else _SLOW_IMAGES)
    train, held_out = (side.take(rows) for side in ReplayBuffer(snapshot).images(task))
    features_NF = torch.tensor(
        predictor.outputs(trunk, np.concatenate([train.pixels, held_out.pixels]))
    )
    folds_N = np.unique(train.group_numbers(), return_inverse=True)[1] % FOLDS
    return fit_familiarity(features_NF[: len(train)], folds_N, features_NF[len(train) :])


def _landmarks(snapshot: Snapshot, task: Task) -> Tensor:
    """The features kept for `--task auto`, if they are of the task's own layers."""
    route = task.version.route
    plain = route.layers in (one.layers for one in snapshot.settings.sources(route.architecture))
    arrays = snapshot.arrays(memory_of(task).signature) if plain else {}
    return torch.tensor(arrays.get("landmarks", ()))


def run(
    classifiers: Sequence[Classifier], pixels: NDArray[np.uint8], device: torch.device
) -> list[NDArray[np.float32]]:
    """Each one's `outputs`, with shared layers computed once."""
    forks = forks_before(node for one in classifiers for node in one.ends)

    def outputs(images_NCHW: Tensor) -> list[Tensor]:
        through = Pass(forks, images_NCHW)
        return [one.outputs(through) for one in classifiers]

    return infer_several(outputs, pixels, device)


def answer(
    classifiers: Sequence[Classifier],
    batches: Iterable[Batch],
    selection: Selection,
    device: torch.device,
) -> dict[str, Predictions]:
    """Every task's answers."""
    formats = {one: one.task.version.route.image_format for one in classifiers}
    paths: list[str] = []
    errors: dict[Classifier, list[str | None]] = {one: [] for one in classifiers}
    pieces: dict[Classifier, list[np.ndarray]] = {one: [] for one in classifiers}
    for batch in batches:
        paths += batch.names
        for alike in equal_formats(batch, formats.values()):
            these = [one for one in classifiers if formats[one] in alike]
            outputs = run(these, batch.resized[alike[0]], device)
            for one, outputs_NO in zip(these, outputs, strict=True):
                pieces[one].append(outputs_NO)
                errors[one] += batch.errors_by_format[alike[0]]
    return {
        one.task.name: one.predictions(np.concatenate(pieces[one]), paths, errors[one], selection)
        for one in classifiers
    }
