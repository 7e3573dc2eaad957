"""What a user can ask of `learn` and `update`."""

import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

from bns.core.errors import BnsError

if TYPE_CHECKING:
    from bns.search.state import Similarity

_MAX_EFFORT = 100


class LearnOptions(TypedDict, total=False):
    """The fields of `Request`, as keyword arguments."""

    network: str | os.PathLike[str] | None
    image_size: int | None
    seed: int
    mode: str | None
    effort: float
    private: bool
    sources: Sequence[str] | None
    similarity: "Similarity"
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
    similarity: "Similarity" = "all"
    ray: str | None = None
    """The address of a Ray cluster to train candidates on, or "local" to start one."""

    def __post_init__(self) -> None:
        # NumPy's integers would derive other seeds than Python's, and are not JSON.
        self.seed = operator.index(self.seed)
        self.image_size = None if self.image_size is None else operator.index(self.image_size)
        if not 0 <= self.seed < 2**63:
            raise BnsError(f"--seed must be from 0 to 2**63 - 1, not {self.seed}.")
        if self.similarity not in ("all", "cosine", "none"):
            raise BnsError(f"similarity must be all, cosine or none, not {self.similarity!r}.")
        if not 0 < self.effort <= _MAX_EFFORT:
            raise BnsError(
                f"--effort must be above 0 and at most {_MAX_EFFORT}, not {self.effort}."
            )

    @property
    def network_name(self) -> str | None:
        return None if self.network is None else os.fspath(self.network)
