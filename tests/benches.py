"""A trainer over weights in memory, with two earlier tasks to take layers from."""

from dataclasses import replace

import numpy as np
import torch
from shapes import pictures

from bns.core.images import HASH_DTYPE, Images
from bns.core.plan import Action, Choice, Materials, Plan, Source
from bns.core.route import Architecture
from bns.networks.backbone import backbone_of
from bns.search.trainer import Trainer
from bns.search.trial import TaskData, Trial
from bns.training.objective import Objective
from bns.training.recipe import Recipe

CPU = torch.device("cpu")
ARCHITECTURES = {
    "mlp": Architecture("mlp", 1, 16),
    "alexnet": Architecture("alexnet", 3, 32),
    "convnet": Architecture("convnet", 3, 16),
}
RECIPE = Recipe(epochs=2, batch=8, rate=0.02)


def images(architecture, classes, each, seed):
    pixels, labels = pictures(classes, each, seed, architecture.size)
    order = np.random.default_rng(seed).permutation(len(labels))
    return Images(
        pixels[order, None].repeat(architecture.channels, 1),
        np.array(labels, object)[order],
        np.array([f"{seed}-{row}" for row in order], HASH_DTYPE),
    )


class Bench:
    def __init__(self, architecture):
        self.architecture = architecture
        self.depth = backbone_of(architecture).depth
        self.weights, self.routes, self.sources = {}, {}, ()

    def uniform(self, action, *sources, masked=False, head=None):
        return Plan((Choice(action, sources, masked),) * self.depth, head)

    def trainer(self, classes="ab", seed=0):
        train = images(self.architecture, classes, 8, seed)
        held_out = images(self.architecture, classes, 4, seed + 100)
        return self.trainer_on(train, held_out)

    def trainer_on(self, train, held_out):
        objective = Objective.of(list(dict.fromkeys(sorted(train.labels))), train.labels)
        data = TaskData(train, held_out, objective)
        return Trainer(data, self.architecture, self.weights.__getitem__, CPU)

    def materials(self, classes="ab"):
        return Materials(self.architecture, tuple(classes), self.sources, 0.3, 0.3)

    def trial(self, trainer, plan, **changes):
        rows, materials = len(trainer.data.train), self.materials(trainer.data.objective.classes)
        base = Trial(materials=materials, plan=plan, recipe=RECIPE, rows=rows, seed=1, final=True)
        return replace(base, **changes)

    def run(self, plan, classes="ab", data_seed=0, **changes):
        trainer = self.trainer(classes, data_seed)
        outcome = trainer.run(self.trial(trainer, plan, **changes))
        self.weights.update(outcome.fresh)
        return outcome

    def add(self, name, plan=None, **options):
        route = self.routes[name] = self.run(plan or self.uniform(Action.NEW), **options).route
        self.sources += (Source(name, route.layers, route.head),)
        return route
