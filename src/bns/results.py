"""What the verbs but `predict` return. With `--json`, the command line prints these fields."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bns.core.errors import BnsError
from bns.core.plan import Plan
from bns.core.route import Threshold
from bns.core.score import ClassScore
from bns.options import normalise


@dataclass(frozen=True)
class ClassFigures:
    name: str
    images: int
    recall: float | None
    precision: float | None
    """None where too few images have the class, or were given it."""
    average_precision: float | None = None
    """From `evaluate`, for a multi-label task."""

    @staticmethod
    def of(
        name: str, score: ClassScore, average_precision: float | None = None, fewest: int = 1
    ) -> "ClassFigures":
        totals = score.images, score.answered
        recall, precision = (score.correct / n if n >= fewest else None for n in totals)
        return ClassFigures(name, score.images, recall, precision, average_precision)


@dataclass(frozen=True, kw_only=True)
class Learned:
    task: str
    version: int
    classes: tuple[str, ...]
    multi_label: bool
    """If so, an image counts as right where all its labels are."""
    images: int
    """All that were read, held-out ones included."""
    network: str
    image_size: int
    licence: str | None
    """Of the pretrained weights, if the task has any."""
    plan: Plan
    why: str | None
    """Why `learn` chose the plan, in a sentence. None once an update or a refresh has followed."""
    held_out_images: int
    """Those answered by a network that was not trained on them. All figures rest on these."""
    held_out_accuracy: float
    held_out_interval: tuple[float, float]
    estimated_accuracy: float
    balanced_accuracy: float | None
    majority_accuracy: float | None
    """What always naming the commonest class would score."""
    mean_average_precision: float | None
    """Of a multi-label task."""
    per_class: tuple[ClassFigures, ...]
    unlearned: tuple[str, ...]
    """The classes of which half or more are missed."""
    parameters: int
    added_parameters: int
    seconds: float
    notes: tuple[str, ...]
    would_gain: tuple[str, ...] = ()
    """Earlier tasks that `refresh` would move onto this one's layers."""
    transfer_gain: float | None = None
    """The accuracy that earlier tasks added to learning alone, where the search measured both."""


@dataclass(frozen=True)
class ClassChange:
    name: str
    held_out_images: int
    correct_before: int
    correct_after: int


@dataclass(frozen=True, kw_only=True)
class Updated(Learned):
    """The fields of `Learned` describe the version that now serves the task."""

    accepted: bool
    refused: bool
    """Whether the update was judged harmful. One that brings nothing new is neither."""
    reason: str | None
    """Why the old version was kept."""
    new_images: int
    corrected_labels: int
    new_classes: tuple[str, ...]
    comparison: tuple[ClassChange, ...]


@dataclass(frozen=True, kw_only=True)
class Refreshed:
    task: str
    source: str | None
    """The task whose layers suited it best, if any could be tried."""
    accuracy_before: float
    accuracy_after: float
    """On that source's layers."""
    gains: bool
    """Whether the evidence was enough to move it."""


@dataclass(frozen=True)
class CurvePoint:
    threshold: float
    recall: float
    false_alarms: float


@dataclass(frozen=True, kw_only=True)
class OperatingPoint:
    """One class's threshold, and what it does on images that the task was not trained on."""

    name: str
    asked: float
    promised: bool
    """Whether the whole interval of the recall reaches what was asked."""
    threshold: float
    recall: float
    recall_interval: tuple[float, float]
    false_alarms: float
    """The share of the other images that are given the class."""
    false_alarms_interval: tuple[float, float]
    images: int
    groups: int
    """How many of the class's images are independent. The interval rests on this number."""
    other_images: int
    curve: tuple[CurvePoint, ...]


@dataclass(frozen=True, kw_only=True)
class Thresholded:
    task: str
    version: int
    points: tuple[OperatingPoint, ...]
    notes: tuple[str, ...]

    @property
    def recall(self) -> float:
        """Of the first class that was asked for, as is `false_alarms`."""
        return self.points[0].recall

    @property
    def false_alarms(self) -> float:
        return self.points[0].false_alarms


@dataclass(frozen=True, kw_only=True)
class Renamed:
    task: str
    was: str
    version: int
    classes: tuple[str, ...]
    merged: tuple[str, ...]
    """The classes that were several before."""
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Preview:
    task: str | None
    network: str
    image_size: int
    images: int
    classes: tuple[str, ...]
    multi_label: bool
    training: dict[str, int]
    held_out: dict[str, int]
    skipped: dict[str, str]
    """Each unreadable image, and why."""
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Confusion:
    label: str
    predicted: str
    images: int


@dataclass(frozen=True)
class Mistake:
    path: str
    label: str
    predicted: str
    probability: float


@dataclass(frozen=True)
class Doubt:
    path: str
    label: str
    suggested: str
    """The answer of weights that were not trained on the image. It may be the label itself."""
    score: float
    """From 0 to 1: one less the probability of the label."""


@dataclass(frozen=True)
class Suggestion:
    """An image that is worth labelling, with the task's present answer."""

    path: str
    label: str
    probability: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Explanation:
    """An unreadable image has only its path and its error."""

    path: str
    label: str | None = None
    probability: float | None = None
    heat: NDArray[np.float32] | None = None
    """The evidence for the label, from 0 to 1: a square that covers the whole upright image."""
    file: str | None = None
    """The picture, if one was written."""
    error: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Embeddings:
    task: str
    version: int
    paths: list[str]
    errors: list[str | None]
    vectors: NDArray[np.float32]
    """(images, features); NaN for an unreadable image."""


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    task: str
    version: int
    part: str
    images: int
    accuracy: float
    interval: tuple[float, float]
    balanced_accuracy: float
    multi_label: bool
    mean_average_precision: float | None
    """Of a multi-label task, over the classes that the data has."""
    trained_on: int | None
    """How many of the images, or copies of them, the task or an ancestor was trained on. None if
    the model has no record."""
    held_out: int | None
    """How many were among their held-out images, which chose their plans."""
    fully_checked: bool
    """Whether the model still has all those images, so that every copy would be noticed."""
    per_class: tuple[ClassFigures, ...]
    confusions: tuple[Confusion, ...]
    """The commonest first."""
    mistakes: tuple[Mistake, ...]
    """The surest first."""
    notes: tuple[str, ...]

    def recall(self, name: str) -> float:
        recalls = {one.name: one.recall for one in self.per_class if one.recall is not None}
        if normalise(name) not in recalls:
            listed = ", ".join(map(repr, list(recalls)[:20]))
            raise BnsError(f"The data has no image of a class {name!r}. Choose among {listed}.")
        return recalls[normalise(name)]


@dataclass(frozen=True, kw_only=True)
class TaskSummary:
    name: str
    classes: tuple[str, ...]
    multi_label: bool
    thresholds: tuple[Threshold, ...]
    version: int
    network: str
    image_size: int
    licence: str | None
    private: bool
    plan: Plan
    """How its layers were made. A source may have been updated or removed since."""
    ancestors: tuple[str, ...]
    held_out_images: int
    held_out_accuracy: float
    parameters: int
    shared_parameters: int
    """Those that another task, or a pretrained source, holds too."""


@dataclass(frozen=True, kw_only=True)
class Summary:
    mode: str
    tasks: tuple[TaskSummary, ...]
    stored_parameters: int
    """What all tasks need to predict or to serve as sources, each value counted once."""
    live_bytes: int
    """The size of those values."""
    disk_bytes: int
    """With earlier versions and remembered images."""
    damage: dict[str, list[str]]
    """For each task that needs a damaged file, what is wrong."""


@dataclass(frozen=True, kw_only=True)
class VersionSummary:
    task: str
    version: int
    current: bool
    created: datetime
    command: str
    release: str
    images: int
    data_hash: str
    seed: int
    sources: tuple[str, ...]
    held_out_images: int
    held_out_accuracy: float


@dataclass(frozen=True, kw_only=True)
class Removed:
    task: str
    heirs: tuple[str, ...]
    """The tasks whose weights still carry its learning."""
    leftovers: str | None
    """Why some files could not be deleted yet."""


@dataclass(frozen=True, kw_only=True)
class ExportedTask:
    name: str
    version: int
    licence: str | None
    multi_label: bool
    thresholds: dict[str, float]


@dataclass(frozen=True)
class Agreement:
    """An 8-bit file beside `predict`, on some of a task's remembered images."""

    task: str
    images: int
    agreement: float
    before: float
    after: float
    """The accuracy of `predict`, and of the file. Both flatter, as the task knows these images."""


@dataclass(frozen=True, kw_only=True)
class Exported:
    task: str
    version: int | None
    """None for "all"."""
    path: str
    ancestors: tuple[str, ...]
    """The other tasks whose learning the export carries."""
    licence: str | None
    familiarity: bool
    tasks: tuple[ExportedTask, ...]
    agreement: float | None = None
    """For an 8-bit file, the share of the checked images that get `predict`'s answer."""
    checks: tuple[Agreement, ...] = ()


def join(pieces: Sequence[Any]) -> Any:
    """One result from its pieces. Its lists and arrays have a row for each image."""
    first = pieces[0]
    if isinstance(first, list):
        return [row for piece in pieces for row in piece]
    if isinstance(first, np.ndarray):
        return np.concatenate(pieces)
    if isinstance(first, dict):
        return {key: join([piece[key] for piece in pieces]) for key in first}
    if is_dataclass(first) and not isinstance(first, type):
        names = (field.name for field in fields(first))
        return replace(first, **{n: join([getattr(piece, n) for piece in pieces]) for n in names})
    return first
