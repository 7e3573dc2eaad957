"""What a user can ask of the verbs, and the checks on it."""

import copy
import math
import operator
import os
import re
import time
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, TypedDict

from bns.core.errors import BnsError, ModelError
from bns.core.plan import PRETRAINED
from bns.core.records import ModeName, Settings, Task

REMOVED = " (removed)"
"""Marks a removed task where others' records mention it, so that its name can be used again."""
ALL, AUTO = "all", "auto"
"""What `predict` takes in place of a task's name."""
_MAX_NAME = 200
_MAX_EFFORT, _MAX_THRIFT = 100, 1000
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1}
_AMOUNT = re.compile(
    r"(\d+(?:\.\d*)?|\.\d+)\s*(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
)


@dataclass(frozen=True, kw_only=True)
class Ablation:
    """Parts of `learn` that a benchmark can take away, to see what each adds."""

    similarity: Literal["all", "cosine", "none"] = "all"
    """Which of Eq. 1's measures the agent sees."""
    probe: bool = True
    """Whether sources are ranked, and described to the agent, by a probe of their features."""
    heads: bool = True
    """Whether a head may be inherited, and images replayed."""
    plans: Literal["agent", "random", "fixed"] = "agent"
    """What chooses the plans."""
    estimate: bool = True
    """Whether the winner is cross-validated for its printed figures, which changes no label."""


class LearnOptions(TypedDict, total=False):
    """The fields of `Request`, as keyword arguments."""

    network: str | os.PathLike[str] | None
    image_size: int | None
    seed: int
    mode: str | None
    effort: float
    private: bool
    sources: Sequence[str] | None
    budget: str | float | None
    thrift: float
    advise: bool
    ablation: Ablation
    ray: str | None


@dataclass(kw_only=True)
class Request:
    task: str | None = None
    network: str | os.PathLike[str] | None = None
    """mlp, alexnet, convnet, a timm name, or a folder of timm weights. None suits the images."""
    image_size: int | None = None
    seed: int = 0
    mode: str | None = None
    """default or paper. None keeps the model's."""
    effort: float = 1.0
    """Scales the epochs."""
    private: bool = False
    sources: Sequence[str] | None = None
    """The only tasks to draw on. None allows all that are not private."""
    budget: str | float | None = None
    """The most time to take: seconds, or text such as 90s, 10m or 1h30m."""
    thrift: float = 1.0
    """Scales the accuracy that a plan must gain for each parameter that it adds."""
    advise: bool = True
    """Whether to find the earlier tasks that would gain from this one."""
    force: bool = False
    """Whether `update` takes a version that it would refuse."""
    ablation: Ablation = Ablation()
    ray: str | None = None
    """The address of a Ray cluster to work on, or "local" for processes on this machine."""

    def __post_init__(self) -> None:
        # NumPy's integers would derive other seeds than Python's, and are not JSON.
        self.seed = operator.index(self.seed)
        self.image_size = None if self.image_size is None else operator.index(self.image_size)
        if not 0 <= self.seed < 2**63:
            raise BnsError(f"--seed must be from 0 to 2**63 - 1, not {self.seed}.")
        if not 0 <= self.thrift <= _MAX_THRIFT:
            raise BnsError(f"--thrift must be from 0 to {_MAX_THRIFT}, not {self.thrift}.")
        self.deadline = time.monotonic() + (
            math.inf if self.budget is None else _seconds(self.budget)
        )
        if not 0 < self.effort <= _MAX_EFFORT:
            raise BnsError(
                f"--effort must be above 0 and at most {_MAX_EFFORT}, not {self.effort}."
            )

    def with_effort(self, effort: float) -> "Request":
        """With the same deadline, which `replace` would set anew."""
        other = copy.copy(self)
        other.effort = effort
        return other

    @property
    def network_name(self) -> str | None:
        return None if self.network is None else os.fspath(self.network)


@dataclass(frozen=True)
class Selection:
    """What to make of an image's probabilities."""

    top: int = 1
    min_probability: float = 0
    unknown: bool = False
    """Whether an unfamiliar image goes without a label."""

    def __post_init__(self) -> None:
        if not isinstance(self.top, Integral) or self.top < 1:
            raise BnsError(f"--top must be a whole number from 1 up, not {self.top}.")
        if not 0 <= self.min_probability <= 1:
            raise BnsError(
                f"--min-probability must be from 0 to 1, such as 0.9, not {self.min_probability}."
            )


def check_mode(
    asked: Request, settings: Settings | None = None, tasks: Sequence[str] = ()
) -> ModeName:
    fixed = settings.mode if settings and tasks else None
    mode = asked.mode or fixed or "default"
    if mode not in ("default", "paper"):
        raise BnsError(f"There is no mode {mode!r}. Choose default or paper.")
    if fixed and mode != fixed:
        raise ModelError(
            f"The model was created in {fixed} mode, which cannot change. "
            f"Use another folder for {mode} mode."
        )
    if mode == "paper" and (asked.private or asked.sources is not None):
        raise unavailable_in_paper_mode("--private or --sources")
    return "paper" if mode == "paper" else "default"


def unavailable_in_paper_mode(what: str) -> ModelError:
    return ModelError(
        f"Paper mode has no {what}, since one trunk serves all its tasks. "
        "Use a model in the default mode."
    )


def normalise(name: str) -> str:
    """macOS spells accents in folder names otherwise than a keyboard does."""
    return unicodedata.normalize("NFC", name).strip()


def new_name(name: str | None, option: str = "--task") -> str:
    if name is None:
        raise ModelError("The task needs a name, and the data suggests none. Give one with --task.")
    name = normalise(name)
    if name in (ALL, AUTO, PRETRAINED) or name.endswith(REMOVED):
        raise ModelError(f"The task name {name!r} is reserved. Give another with {option}.")
    unprintable = any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
    if unprintable or not 0 < len(name) <= _MAX_NAME:
        raise ModelError(
            f"{name[:_MAX_NAME]!r} cannot name a task. "
            f"Give 1 to {_MAX_NAME} printable characters with {option}."
        )
    return name


def class_named(name: object, task: Task) -> str:
    classes = task.version.route.head.classes
    if (found := normalise(str(name))) not in classes:
        listed = ", ".join(map(repr, classes[:20])) + ", ..." * (len(classes) > 20)
        raise ModelError(f"{task.name!r} has no class {found!r}. Choose among {listed}.")
    return found


def recalls_of(asked: Mapping[str, float], task: Task) -> dict[str, float]:
    if not isinstance(asked, Mapping):
        raise BnsError(
            f"--recall maps a class to its recall, as {{'faulty': 0.95}}, not {asked!r}."
        )
    for recall in asked.values():
        if not (isinstance(recall, Real) and 0 < float(recall) <= 1):
            raise BnsError(f"--recall must be above 0 and at most 1, such as 0.95, not {recall!r}.")
    return {class_named(name, task): float(recall) for name, recall in asked.items()}


def named_or_only(tasks: Sequence[str], name: str | None) -> str:
    if name is not None and (tasks or name not in (ALL, AUTO)):
        return normalise(name)
    if not tasks:
        raise ModelError("The model has no tasks. Add one with `bns learn`.")
    if len(tasks) > 1:
        raise ModelError(
            f"The model has {len(tasks)} tasks, such as {tasks[-1]!r}. "
            "Name one with --task; `bns inspect` lists them."
        )
    return tasks[0]


def _seconds(budget: str | float) -> float:
    text = str(budget).strip().lower()
    if re.fullmatch(r"[\d.]+", text):
        text += "s"
    seconds = sum(float(number) * _UNIT_SECONDS[unit[0]] for number, unit in _AMOUNT.findall(text))
    if _AMOUNT.sub("", text) or not seconds:
        raise BnsError(f"--budget must be a time such as 90s, 10m or 1h30m, not {budget!r}.")
    return seconds
