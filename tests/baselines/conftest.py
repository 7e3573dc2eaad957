import numpy as np
import pytest
import torch
from torch import nn

from bns.baselines import Setup, Task
from bns.core.images import HASH_DTYPE, Images
from bns.core.plan import Materials
from bns.core.route import Architecture
from bns.networks.blocks import PooledDropout, Standardise
from bns.networks.small import SMALL_NETWORKS
from bns.training.recipe import Recipe

TINY = Architecture("tiny", 1, 8)


def tiny(image):
    """Every kind of layer that the real networks have, and a flatten between two of them."""
    convolution = nn.Conv2d(1, 12, 3, padding=1, bias=False)
    first = (Standardise([0.0], [1.0]), convolution, nn.MaxPool2d(2), nn.BatchNorm2d(12), nn.ReLU())
    return [
        nn.Sequential(*first),
        nn.Sequential(nn.Flatten(), nn.Linear(12 * 16, 48), nn.ReLU(), PooledDropout(0.1)),
    ]


@pytest.fixture(autouse=True)
def tiny_network(monkeypatch):
    monkeypatch.setitem(SMALL_NETWORKS, "tiny", tiny)


@pytest.fixture
def make_task():
    """Each class is a blocky pattern, which `look` picks, under noise."""

    def make(look, classes="ab", seed=0):
        patterns = np.random.default_rng(look).integers(40, 216, (len(classes), 1, 4, 4))
        targets = np.arange(64) % len(classes)
        noise = np.random.default_rng([look, seed]).integers(-40, 40, (64, 1, 8, 8))
        pixels = (patterns.repeat(2, 2).repeat(2, 3)[targets] + noise).astype(np.uint8)
        labels = np.array(list(classes), dtype=object)[targets]
        images = Images(pixels, labels, np.arange(64).astype(HASH_DTYPE))
        return Task(
            materials=Materials(TINY, tuple(classes), (), 0.5, 0.25),
            train=images.take(slice(48)),
            held_out=images.take(slice(48, None)),
            flips=False,
            memory=20,
        )

    return make


@pytest.fixture
def tasks(make_task):
    return [make_task(1), make_task(2, "cde"), make_task(3, "fg")]


@pytest.fixture
def make(tmp_path):
    """A learner that has learned `tasks`."""

    def make(kind, tasks=(), length=3, seed=0, architecture=TINY, **settings):
        recipe = Recipe(epochs=8, batch=16, rate=0.05)
        setup = Setup(
            architecture=architecture,
            length=length,
            seed=seed,
            effort=1.0,
            recipe=lambda images: recipe,
            device=torch.device("cpu"),
            folder=tmp_path,
        )
        learner = kind(setup, {**kind.grid[0], **settings})
        for task in tasks:
            learner.learn(task)
        return learner

    return make
