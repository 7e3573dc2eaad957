"""Plain fine-tuning, which does nothing against forgetting."""

from bns.baselines.learner import Tensors
from bns.baselines.trunk import SharedTrunk


class Sgd(SharedTrunk):
    stores = "one network"
    grid = tuple({"pace": pace} for pace in (1.0, 0.3, 0.1, 0.03))

    def own_tensors(self) -> Tensors:
        return {}
