"""What the verbs return. With `--json`, the command line prints these same fields."""

from dataclasses import dataclass
from datetime import datetime

from bns.core.plan import Plan


@dataclass(frozen=True, kw_only=True)
class Learned:
    task: str
    version: int
    classes: tuple[str, ...]
    images: int
    """All that were read, held-out ones included."""
    network: str
    image_size: int
    plan: Plan
    held_out_images: int
    held_out_accuracy: float
    """Optimistic, since these images also chose the plan."""
    held_out_interval: tuple[float, float]
    parameters: int
    added_parameters: int
    seconds: float
    notes: tuple[str, ...]
    would_gain: tuple[str, ...] = ()
    """Earlier tasks that `refresh` would move onto this one's layers."""


@dataclass(frozen=True, kw_only=True)
class ClassChange:
    name: str
    held_out_images: int
    correct_before: int
    correct_after: int


@dataclass(frozen=True, kw_only=True)
class Updated(Learned):
    """The fields of `Learned` describe the version that now serves the task."""

    accepted: bool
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


@dataclass(frozen=True, kw_only=True)
class Preview:
    task: str | None
    network: str
    image_size: int
    images: int
    classes: tuple[str, ...]
    training: dict[str, int]
    held_out: dict[str, int]
    skipped: dict[str, str]
    """Each unreadable image, and why."""
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ClassFigures:
    name: str
    images: int
    recall: float
    precision: float | None
    """None if the class was never answered."""


@dataclass(frozen=True, kw_only=True)
class Confusion:
    label: str
    predicted: str
    images: int


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    task: str
    version: int
    part: str
    images: int
    accuracy: float
    interval: tuple[float, float]
    balanced_accuracy: float
    trained_on: int | None
    """How many of the images the task was trained on; None if the model has no record."""
    held_out: int | None
    """How many were among its held-out images, which chose its plan."""
    per_class: tuple[ClassFigures, ...]
    confusions: tuple[Confusion, ...]
    """The commonest first."""
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class TaskSummary:
    name: str
    classes: tuple[str, ...]
    version: int
    network: str
    image_size: int
    private: bool
    plan: Plan
    """How its layers were made. A source may have been updated or removed since."""
    ancestors: tuple[str, ...]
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
class Exported:
    task: str
    version: int
    path: str
    ancestors: tuple[str, ...]
    """The other tasks whose learning the export carries."""
