"""HNET+R (von Oswald et al., 2020): replay from a VAE whose decoder a hypernetwork writes.

Its authors use this form on grey images.
"""

import math
from copy import deepcopy
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from bns.baselines.hypernetwork import Hypernetwork, OutputAnchor
from bns.baselines.learner import Settings, Task, Tensors
from bns.baselines.lwf import distillation
from bns.baselines.trunk import SharedTrunk
from bns.training.recipe import Recipe

_LATENT, _CODE, _TEMPERATURE = 100, 96, 2.0
_GENERATOR_SPAN = 2
"""Its epochs over the classifier's: at full effort on MNIST, near the authors' 2,000 steps."""


class HnetReplay(SharedTrunk):
    stores = "one network, an encoder and a hypernetwork; a code per task"
    grid = tuple(
        {"beta": beta, "pace": pace}
        for beta, pace in ((0.01, 1.0), (0.01, 0.3), (0.001, 1.0), (0.01, 0.1))
    )
    optional: ClassVar[Settings] = {**SharedTrunk.optional, "generator_span": _GENERATOR_SPAN}

    def start(self) -> None:
        architecture = self.setup.architecture
        self._image = (architecture.channels, architecture.size, architecture.size)
        self.encoder = _dense(math.prod(self._image), 400, 400, 2 * _LATENT)
        self.decoder = _dense(_LATENT + self.setup.length, 250, 350, math.prod(self._image))
        self.hyper = Hypernetwork(self.decoder, hidden=(10, 10), chunk=50_000, code=_CODE)
        self.codes = nn.ParameterList()

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        self.codes.append(torch.randn(_CODE))

    def own_tensors(self) -> Tensors:
        """Batches mix the tasks, so their statistics suit all."""
        return {}

    def train_task(self, task: Task) -> None:
        if self.current:
            self._train_with_replay(task)
        else:
            super().train_task(task)
        self._train_generator(task)

    def decode(self, latent_NZ: Tensor, task: int, weights: Tensors) -> Tensor:
        """The logits of the pixels."""
        which_N = torch.full((len(latent_NZ),), task, device=latent_NZ.device)
        x = torch.cat([latent_NZ, one_hot(which_N, self.setup.length).to(latent_NZ.dtype)], 1)
        return functional_call(self.decoder, weights, x).view(-1, *self._image)

    def _train_with_replay(self, task: Task) -> None:
        teacher, old_heads = deepcopy(self.trunk).eval(), deepcopy(self.heads[:-1])
        with torch.no_grad():
            decoders = [self.hyper.weights(self.codes[old]) for old in range(self.current)]

        def loss(x: Tensor, targets: Tensor) -> Tensor:
            each = math.ceil(len(x) / self.current)
            with torch.no_grad():
                latent_TNZ = torch.randn(self.current, each, _LATENT).to(x.device)
                dreams = [self.decode(z, old, decoders[old]) for old, z in enumerate(latent_TNZ)]
                replayed = torch.cat(dreams).float().sigmoid()
                taught = teacher(replayed).split(each)
                answers = [head(f) for head, f in zip(old_heads, taught, strict=True)]
            features = self.trunk(torch.cat([x, replayed]))
            recalled = zip(self.heads, features[len(x) :].split(each), answers, strict=False)
            replay = torch.stack([distillation(h(f), a, _TEMPERATURE) for h, f, a in recalled])
            new = self.cross_entropy(self.heads[-1](features[: len(x)]), targets)
            return (new + _TEMPERATURE**2 * replay.mean()) / 2

        self.fit(self, task, loss)

    def _train_generator(self, task: Task) -> None:
        classifier = self.recipe(task)
        recipe = Recipe(
            epochs=self.settings.get("generator_span", _GENERATOR_SPAN) * classifier.epochs,
            batch=classifier.batch,
            rate=0.002,
            optimiser="adam",
            max_gradient_norm=math.inf,
            augmentation=classifier.augmentation,
        )

        def loss(x: Tensor, targets: Tensor) -> Tensor:
            mean, log_variance = self.encoder(x.flatten(1)).float().chunk(2, 1)
            latent = mean + (log_variance / 2).exp() * torch.randn(mean.shape).to(x.device)
            rebuilt = self.decode(latent, self.current, self.hyper.weights(self.codes[-1]))
            divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
            return binary_cross_entropy_with_logits(rebuilt, x) + divergence / x.numel()

        steps, old_codes = recipe.steps(len(task.train)), list(self.codes)[:-1]
        anchor = OutputAnchor(self.hyper, old_codes, self.settings["beta"], recipe, steps)
        self.fit(self, task, loss, recipe, adjust_gradients=anchor.pull)


def _dense(*widths: int) -> nn.Sequential:
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])
