"""A new network for each task. Transfer is measured against this."""

from bns.baselines.copies import Copies
from bns.baselines.learner import Task


class Independent(Copies):
    stores = "a network per task"

    def train_task(self, task: Task) -> None:
        self.train_and_keep(self.new_network(task), task)
