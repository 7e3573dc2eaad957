"""Runs trials. An outcome depends on the trial and the images alone, never on earlier trials."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from bns.core.images import Images
from bns.core.plan import Action, Materials
from bns.core.route import Arrays, Digest, Layer, Lookup, Route
from bns.networks.build import build_network, capture_route, load_network, load_trunk
from bns.networks.gate import Gate, anneal_after
from bns.networks.network import Network, is_trained
from bns.networks.stages import is_pretrained, stage_shapes
from bns.search.evidence import Targets
from bns.search.lesson import Lesson, lifts
from bns.search.protection import Protection, transplant
from bns.search.space import locked_depth
from bns.search.trial import Outcome, Trial
from bns.training.anchor import Anchor
from bns.training.batches import as_input, batches, chunks
from bns.training.fit import fit
from bns.training.hardware import mixed_precision, place, seeded
from bns.training.hurry import Hurried
from bns.training.inference import infer
from bns.training.loss import weighted_cross_entropy
from bns.training.prefix import CACHE_BYTES, PrefixCache, View, fits
from bns.training.probe import fit_head

_VIEWS = 8
"""How many augmented renderings of the training images a frozen prefix is run on."""
_HEAD_PENALTY, PROBE_PENALTY, _START_PENALTY = 0.1, 0.02, 1.0
"""A head that only starts a training is fitted loosely, to leave the layers something to learn."""
_LENT_PER_OWN = 3

Inputs = Callable[[View], Tensor]


class Workbench:
    def __init__(
        self, lesson: Lesson, materials: Materials, lookup: Lookup, device: torch.device
    ) -> None:
        self.lesson, self.materials, self.lookup, self.device = lesson, materials, lookup, device
        self._pixels = {
            "train": torch.from_numpy(lesson.train.pixels).to(device),
            "held out": torch.from_numpy(lesson.held_out.pixels).to(device),
        }
        self.targets_N = torch.from_numpy(lesson.train.targets(materials.classes)).to(device)
        weights = [lesson.class_weights.get(name, 1.0) for name in materials.classes]
        self._weights_C = torch.tensor(weights, dtype=torch.float32, device=device)
        lifted = lifts(lesson.train.labels)
        margins = [lifted.get(name, 1.0) ** 0.5 for name in materials.classes]
        self._margins_C = torch.tensor(margins, dtype=torch.float32, device=device)
        self._prefixes = PrefixCache(locked_depth(materials.architecture))

    @cached_property
    def folds_N(self) -> Tensor:
        return torch.from_numpy(self.lesson.folds()).to(self.device)

    def lend(self, images: Images) -> None:
        """Who may lend is known only from probes on this workbench, whose caches stay valid."""
        self.lesson = replace(self.lesson, lent=images)

    def features(self, layers: Sequence[Layer], rows: int) -> Tensor:
        """A stored trunk's outputs on the first training images."""
        trunk = load_trunk(self.materials.architecture, layers, self.lookup)
        placed = [place(position, self.device) for position in trunk]
        pixels = self._pixels["train"][:rows]
        return self._prefixes.outputs(placed, layers, pixels, View("train")).flatten(1).float()

    def run(
        self, trial: Trial, on_progress: Callable[[float], None] = lambda done: None
    ) -> Outcome:
        start = time.monotonic()
        plan, materials = trial.plan, trial.materials
        with seeded(trial.seed):
            for_sgd = trial.recipe.optimiser == "sgd"
            network = build_network(plan, materials, self.lookup, for_sgd=for_sgd)
            network = place(network, self.device)
            protection = Protection(network, plan, materials, self.lookup)
            depth = self._cached_depth(trial)
            top = network.after(depth)
            whole = partial(self._inputs, network, trial, depth, on_progress)
            taught = slice(None) if trial.fold is None else self.folds_N[: trial.rows] != trial.fold
            inputs: Inputs = lru_cache(1)(lambda view: whole(view)[taught])
            targets_N = self.targets_N[: trial.rows][taught]
            all_frozen = not plan.trains_layers
            fits_head = all_frozen or is_pretrained(materials.architecture)
            if fits_head:
                # A random head would wreck good layers in the first steps of fine-tuning.
                self._fit_head(top, inputs(View("train")), targets_N, alone=all_frozen)
            if plan.lenders:
                inputs, targets_N, trial = self._with_lent(inputs(View("train")), targets_N, trial)
            if trial.seconds is not None:
                hurried = Hurried(**vars(trial.recipe), start=start, seconds=trial.seconds)
                trial = replace(trial, recipe=hurried)
            if not all_frozen:
                self._train(network, top, inputs, targets_N, protection, trial, on_progress)
            judges, truth_N = self._judges(whole, trial)
            logits = self._forward(top, judges)
            mirrored = logits[:0]
            if trial.final and not fits_head:  # Only an augmented training can use flips.
                mirrored = self._forward(network, self._pixels["held out"].flip(-1))
            route, retained = None, []
            fresh: dict[Digest, Arrays] = {}
            if trial.final or trial.witnesses:
                route, fresh = capture_route(network, plan, materials)
                if trial.protects:
                    route = protection.add_claims(route, fresh)
                retained = [self._retained(*witness, route, fresh) for witness in trial.witnesses]
        return Outcome(
            logits_NC=logits.float().cpu().numpy(),
            targets_N=truth_N,
            mirrored_NC=mirrored.float().cpu().numpy(),
            growth=sum(p.numel() for p in network.parameters() if p.requires_grad),
            retained=tuple(retained),
            seconds=time.monotonic() - start,
            route=route if trial.final else None,
            fresh=fresh if trial.final else {},
        )

    def _with_lent(
        self, pixels: Tensor, targets_N: Tensor, trial: Trial
    ) -> tuple[Inputs, Tensor, Trial]:
        """More images for fewer epochs, so that borrowing costs no time."""
        assert self.lesson.lent is not None, "a plan names lenders only if they lend"
        count, epochs = len(targets_N), trial.recipe.epochs
        lent = self.lesson.lent.take(slice(count * min(_LENT_PER_OWN, epochs - 1)))
        pixels, targets_N = (
            torch.cat([own, torch.from_numpy(more).to(self.device)])
            for own, more in (
                (pixels, lent.pixels),
                (targets_N, lent.targets(trial.materials.classes)),
            )
        )
        recipe = replace(trial.recipe, epochs=max(1, round(epochs * count / len(targets_N))))
        return lambda view: pixels, targets_N, replace(trial, recipe=recipe)

    def _judges(self, inputs: Inputs, trial: Trial) -> tuple[Tensor, Targets]:
        if trial.fold is None:
            return inputs(View("held out")), self.lesson.held_out.targets(self.materials.classes)
        rows_N = self.folds_N[: trial.rows] == trial.fold
        return inputs(View("train"))[rows_N], self.targets_N[: trial.rows][rows_N].cpu().numpy()

    def _fit_head(self, top: Network, x: Tensor, targets_N: Tensor, *, alone: bool) -> None:
        features = (self._forward(top.trunk, x) if top.positions else x).flatten(1)
        if not alone:
            penalty, margins_C = _START_PENALTY, None
        elif is_pretrained(self.materials.architecture):
            penalty, margins_C = PROBE_PENALTY, self._margins_C
        else:
            penalty, margins_C = _HEAD_PENALTY, None
        fit_head(top.head, features, targets_N, self._weights_C, penalty, margins_C)

    def _train(
        self,
        network: Network,
        top: Network,
        inputs: Inputs,
        targets_N: Tensor,
        protection: Protection,
        trial: Trial,
        on_progress: Callable[[float], None],
    ) -> None:
        recipe, rows = trial.recipe, len(targets_N)
        steps, epoch_steps = recipe.steps(rows), recipe.steps_per_epoch(rows)
        anchored = [
            parameter
            for choice, position in zip(trial.plan.choices, network.positions, strict=True)
            if choice.action.trains_body and choice.action is not Action.NEW
            for parameter in position.body.parameters()
        ]
        anchor = Anchor(anchored, recipe.anchor)
        gates = [part for part in top.modules() if isinstance(part, Gate) and is_trained(part)]

        def inputs_of_epoch(epoch: int) -> Tensor:
            number = epoch % _VIEWS if recipe.augmentation else 0
            return inputs(View("train", recipe.augmentation, number))

        def loss(x: Tensor, targets: Tensor) -> Tensor:
            smoothing = recipe.label_smoothing
            return weighted_cross_entropy(top(x), targets, self._weights_C, smoothing)

        def adjust_gradients(step: int) -> None:
            anchor.pull(step)
            protection.block_gradients()

        def after_step(step: int) -> None:
            anneal_after(step, gates, epoch_steps)
            on_progress((step + 1) / steps)

        stream = batches(inputs_of_epoch, targets_N, recipe)
        fit(
            top,
            recipe.in_time(stream) if isinstance(recipe, Hurried) else stream,
            recipe,
            steps,
            loss=loss,
            adjust_gradients=adjust_gradients,
            after_step=after_step,
            replayable=not gates,
        )

    def _cached_depth(self, trial: Trial) -> int:
        """The frozen prefix, if its outputs fit the cache; otherwise it runs in every step."""
        depth = trial.plan.frozen_prefix
        if trial.plan.lenders:
            return 0
        if depth in (0, len(trial.plan.choices)):
            return depth
        size = 4 * stage_shapes(trial.materials.architecture)[depth - 1].outputs * trial.rows
        if trial.recipe.augmentation:  # Small networks run faster than a disk is read.
            return depth if size * min(_VIEWS, trial.recipe.epochs) <= CACHE_BYTES else 0
        return depth if fits(size, self.device) else 0

    def _inputs(
        self,
        network: Network,
        trial: Trial,
        depth: int,
        on_progress: Callable[[float], None],
        view: View,
    ) -> Tensor:
        """What the layer at `depth` receives. Bare pixels are augmented later, afresh."""
        pixels = self._pixels[view.images][: trial.rows if view.images == "train" else None]
        if depth == 0:
            return pixels
        layers = [trial.materials.layers(trial.plan.choices[d], d)[0] for d in range(depth)]
        # Where only a head is fitted, this pass is nearly all of the work.
        report = on_progress if view.images == "train" and not trial.plan.trains_layers else None
        return self._prefixes.outputs(network.positions[:depth], layers, pixels, view, report)

    @torch.no_grad()
    def _forward(self, module: nn.Module, x: Tensor) -> Tensor:
        module.eval()
        with mixed_precision(self.device):
            pieces = chunks(x, self.materials.architecture.size)
            return torch.cat([module(as_input(piece)).clone() for piece in pieces])

    def _retained(self, name: str, old: Route, trunk: Route, fresh: dict[Digest, Arrays]) -> float:
        network = load_network(transplant(old, trunk), lambda d: fresh.get(d) or self.lookup(d))
        images = self.lesson.witnesses[name]
        logits = infer(place(network, self.device), images.pixels, self.device)
        return float(np.mean(logits.argmax(1) == images.targets(old.head.classes)))
