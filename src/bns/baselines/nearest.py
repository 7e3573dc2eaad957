"""As `latest`, but from the task whose features give the best leave-one-out ridge fit."""

from bns.baselines.latest import Latest
from bns.baselines.learner import Task
from bns.networks.heads import leave_one_out_accuracy

_PROBE_ROWS = 512
"""As many as BNS's own probe has."""


class Nearest(Latest):
    def source(self, task: Task) -> int:
        sample = task.train.take(slice(_PROBE_ROWS))
        targets = self.tensors(task, sample)[1]
        return max(
            reversed(range(self.current)),
            key=lambda old: leave_one_out_accuracy(self.features(sample.pixels, old), targets),
        )
