"""What the agent knows about each source."""

from dataclasses import astuple, dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr, softmax

Similarity = Literal["all", "cosine", "none"]
"""Which of Eq. 1's measures the agent sees, for the paper's ablation."""


@dataclass(frozen=True, kw_only=True)
class Kinship:
    """How one source relates to the new task."""

    cosine: float = 0.0
    divergence: float = 0.0
    distance: float = 0.0
    probe: float = 0.0
    """Leave-one-out accuracy of a ridge classifier on its features."""
    head: float = 0.0
    """How far its own head is from guessing (0) towards always right (1) on the new images."""
    latest: float = 0.0

    @property
    def head_fits(self) -> bool:
        """Equal class names can mean different things; here they seem to mean the same."""
        return self.head > 0.25

    def features(self) -> tuple[float, ...]:
        return astuple(self)


def similarity(
    new_F: NDArray[np.floating], old_F: NDArray[np.floating], measures: Similarity = "all"
) -> Kinship:
    """Eq. 1, between two tasks' mean encoder features, with p = 2."""
    lengths = np.linalg.norm(new_F) * np.linalg.norm(old_F)
    cosine = float(new_F @ old_F / max(lengths, 1e-12))
    if measures != "all":
        return Kinship(cosine=cosine if measures == "cosine" else 0.0)
    return Kinship(
        cosine=cosine,
        divergence=float(rel_entr(softmax(new_F), softmax(old_F)).sum()),
        distance=float(np.linalg.norm(new_F - old_F)),
    )
