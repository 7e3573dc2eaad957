"""What a user can ask of `learn` and `update`."""

import math
import operator
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

from bns.core.errors import BnsError

if TYPE_CHECKING:
    from bns.search.ablation import Ablation

_MAX_EFFORT, _MAX_THRIFT = 100, 1000
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1}
_AMOUNT = re.compile(
    r"(\d+(?:\.\d*)?|\.\d+)\s*(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
)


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
    ablation: "Ablation | None"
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
    ablation: "Ablation | None" = None
    ray: str | None = None
    """The address of a Ray cluster to train candidates on, or "local" to start one."""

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

    @property
    def network_name(self) -> str | None:
        return None if self.network is None else os.fspath(self.network)


def _seconds(budget: str | float) -> float:
    text = str(budget).strip().lower()
    if re.fullmatch(r"[\d.]+", text):
        text += "s"
    seconds = sum(float(number) * _UNIT_SECONDS[unit[0]] for number, unit in _AMOUNT.findall(text))
    if _AMOUNT.sub("", text) or not seconds:
        raise BnsError(f"--budget must be a time such as 90s, 10m or 1h30m, not {budget!r}.")
    return seconds
