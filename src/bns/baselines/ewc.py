"""Elastic Weight Consolidation (Kirkpatrick et al., 2017): weights that mattered are held back."""

from bns.baselines.fisher import fisher
from bns.baselines.learner import Task
from bns.baselines.trunk import SharedTrunk, copied, gradient


class Ewc(SharedTrunk):
    stores = "one network and its Fisher"
    grid = tuple({"strength": strength} for strength in (5e3, 250.0, 1e5, 2e6))
    """HAT's default first. The range is wide, as a task that fits well has a tiny Fisher."""

    def train_task(self, task: Task) -> None:
        self._anchors = copied(self.trunk_weights())
        old = self.kept.get("fisher", {})
        # A spring stiffer than this would throw its weight further out with every step.
        stiffest = 1 / self.recipe(task).rate
        self._springs = {
            name: (self.settings["strength"] * values).clamp_(max=stiffest)
            for name, values in old.items()
        }
        super().train_task(task)
        self.kept["fisher"] = {
            name: old.get(name, new).lerp(new, 1 / len(self.tasks))
            for name, new in fisher(self, task).items()
        }

    def adjust_gradients(self, step: int) -> None:
        """The gradient of (strength / 2) * sum F (w - w')^2."""
        for name, spring in self._springs.items():
            weight = self.trunk.get_parameter(name)
            gradient(weight).addcmul_(spring, weight.detach() - self._anchors[name])
