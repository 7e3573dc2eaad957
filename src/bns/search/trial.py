"""One candidate's training, and what came of it, both as plain data."""

from dataclasses import dataclass, field, replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from bns.core.plan import Materials, Plan
from bns.core.route import Arrays, Digest, Route
from bns.training.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Trial:
    materials: Materials
    plan: Plan
    recipe: Recipe
    rows: int
    """It trains on this many of the training images, from the first."""
    seed: int
    fold: int | None = None
    """If given, this fold of those images judges it, and it trains on the others."""
    seconds: float | None = None
    """If its training would take longer, it hurries through the schedule."""
    final: bool = False
    """Only a finalist returns its weights."""
    protects: bool = False
    """Whether gates claim weights, and masks protect the claimed ones."""
    witnesses: tuple[tuple[str, Route], ...] = ()
    """Old tasks, by name, to be scored on this candidate's trunk."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcome:
    logits_NC: NDArray[np.float32]
    """On the held-out images, or on the trial's fold."""
    targets_N: NDArray[np.int64]
    mirrored_NC: NDArray[np.float32]
    """On their mirror images; empty unless the trial was final and could be repeated with flips."""
    growth: int
    """The parameters that the model would gain."""
    retained: tuple[float, ...]
    """Each witness's held-out accuracy."""
    seconds: float
    route: Route | None = None
    fresh: dict[Digest, Arrays] = field(default_factory=dict)
    """The weights of the route that no source holds."""

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.logits_NC.argmax(1) == self.targets_N))

    def joined(self, other: "Outcome") -> "Outcome":
        """This one, with the other's images as further evidence."""
        return replace(
            self,
            logits_NC=np.concatenate([self.logits_NC, other.logits_NC]),
            targets_N=np.concatenate([self.targets_N, other.targets_N]),
        )

    @property
    def fresh_parameters(self) -> int:
        return sum(array.size for arrays in self.fresh.values() for array in arrays.values())

    def to_arrays(self) -> Arrays:
        facts = msgspec.json.encode([self.growth, self.retained, self.seconds, self.route])
        arrays: Arrays = {
            f"{digest}/{name}": array
            for digest, weights in self.fresh.items()
            for name, array in weights.items()
        }
        arrays.update(logits=self.logits_NC, targets=self.targets_N, mirrored=self.mirrored_NC)
        return arrays | {"facts": np.frombuffer(facts, np.uint8)}

    @staticmethod
    def from_arrays(arrays: Arrays) -> "Outcome":
        growth, retained, seconds, route = msgspec.json.decode(
            arrays["facts"].tobytes(), type=tuple[int, tuple[float, ...], float, Route | None]
        )
        fresh: dict[Digest, Arrays] = {}
        for key, array in arrays.items():
            digest, slash, name = key.partition("/")
            if slash:
                fresh.setdefault(digest, {})[name] = array
        return Outcome(
            logits_NC=arrays["logits"],
            targets_N=arrays["targets"],
            mirrored_NC=arrays["mirrored"],
            growth=growth,
            retained=retained,
            seconds=seconds,
            route=route,
            fresh=fresh,
        )
