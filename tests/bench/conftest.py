import numpy as np
import pytest
import torch
from shapes import pictures, write_folders

from bns.baselines import Learner
from bns.bench import Experiment, splits


@pytest.fixture(scope="session")
def own_stream(tmp_path_factory):
    """Three tasks of 16-pixel images, which networks see resized. The last repeats the first."""
    root = tmp_path_factory.mktemp("streams") / "shapes"
    for name, classes, seed, each in ("1", "ab", 0, 12), ("2", "cd", 1, 12), ("10", "ab", 0, 20):
        write_folders(root / name / "train", *pictures(classes, each, seed))
        write_folders(root / name / "test", *pictures(classes, 4, seed + 50))
    return root


@pytest.fixture
def quick(own_stream):
    def experiment(*methods, **options):
        options = {"stream": str(own_stream), "effort": 0.03, **options}
        return Experiment(methods=methods, **options)

    return experiment


@pytest.fixture
def no_flips(monkeypatch):
    """Spares the trainings that choose them."""
    monkeypatch.setattr(splits, "_flips_help", lambda *arguments: False)


@pytest.fixture
def centroids():
    """A learner that costs nothing, and records what it is shown. `sign` -1 makes it wrong."""

    class Centroids(Learner):
        grid = ({"sign": -1.0}, {"sign": 1.0})
        learned, asked = [], []

        def __init__(self, setup, settings):
            super().__init__(setup, settings)
            self.means = {}

        def learn(self, task):
            self.learned.append((self.setup.folder.parent.name, task))
            rows = task.train.pixels.reshape(len(task.train), -1)
            means = [rows[task.train.labels == name].mean(0) for name in task.classes]
            self.means[str(len(self.means))] = torch.tensor(np.array(means))

        def logits(self, pixels, task):
            self.asked.append((self.setup.folder.parent.name, pixels))
            gaps = pixels.reshape(len(pixels), 1, -1) - self.means[str(task)].numpy()
            return -self.settings["sign"] * np.square(gaps).sum(2)

        def state(self):
            return self.means

        def restore(self, tasks, state):
            self.means = state

    return Centroids
