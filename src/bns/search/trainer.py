"""Runs trials: builds each candidate, trains it, and has it answer the images that judge it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from bns.core.arrays import name_weights
from bns.core.images import Rows
from bns.core.plan import Action
from bns.core.route import Architecture, Head, Layer, Lookup, Route
from bns.core.spill import release
from bns.networks.backbone import backbone_of
from bns.networks.build import build_network, capture_route, load_own_parts, load_trunk
from bns.networks.cross_fit import cross_fit, over_rows
from bns.networks.gate import Gate, Protection, anneal_after
from bns.networks.heads import LinearHead, load_head
from bns.networks.network import Network, Position, Trunk, is_trained
from bns.networks.patch_head import MEMBERS, PatchHead
from bns.networks.state import arrays_of
from bns.search.mirror import flips_are_harmless
from bns.search.reading import KeptFeatures, Reader, read_through
from bns.search.trial import Outcome, Report, TaskData, Trial
from bns.training import statistics
from bns.training.anchor import Anchor
from bns.training.batches import as_input, batches, chunk_rows, chunks
from bns.training.budget import TimeLimited
from bns.training.features import CACHE_BYTES, Features, View, fits
from bns.training.fit import fit
from bns.training.hardware import mixed_precision, place, seeded
from bns.training.objective import (
    Floats,
    class_bias,
    logit_scale,
    weighted_cross_entropy,
)

_VIEWS = 8
"""How many augmented renderings of the training images a frozen prefix is run on and cached for."""
_REPLAYED_PER_OWN = 3
"""So that the task's own images are never swamped."""
_MIRRORS = (-1,), (-2,), (-1, -2)
_SCALE_IMAGES = 64
"""Enough to measure the spread of a network's logits."""

Inputs = Callable[[View], Tensor]


class Trainer:
    def __init__(
        self, data: TaskData, architecture: Architecture, lookup: Lookup, device: torch.device
    ) -> None:
        self.data, self.lookup, self.device = data, lookup, device
        self.backbone = backbone_of(architecture)
        self._pixels = {"train": self._put(data.train.pixels)}
        self._pixels["held out"] = self._put(data.held_out.pixels)
        self.targets_N = self._put(data.targets_N[: len(data.train)])
        self._weights_C = self._put(data.objective.weights_C.astype(np.float32))
        self._features = Features(self.backbone.locked_depth)
        self._old_tasks: dict[tuple[str, Route], tuple[Network, Tensor, Tensor]] = {}
        self.kept: KeptFeatures | None = None
        self.on_reading: Report | None = None
        """Hears how far a pass of a pretrained network over the training images has come."""

    def features(self, layers: Sequence[Layer], rows: int | None, side: str = "train") -> Tensor:
        """A stored trunk's outputs on the first images of one side: "train" or "held out"."""
        pixels, width = self._pixels[side][:rows], self.backbone.shapes[-1].outputs
        if self.backbone.reads and not any(layer.adapter for layer in layers):
            # A patch head will need this pass over every image, and its features begin with these.
            read_NF = self._read(layers, self.backbone.reads, side)[:rows, :width]
            return over_rows(torch.clone, read_NF).to(self.device)
        outputs = self._features.outputs(self._trunk(layers), layers, pixels, View(side))
        return outputs.reshape(-1, width).float().to(self.device)

    @torch.no_grad()
    def stage_features(self, layers: Sequence[Layer], rows: int) -> list[Tensor]:
        """Each layer's outputs on the first training images, with maps shrunk to 4 by 4."""
        if not self.backbone.cheap:  # Its last outputs are at hand, and the others are not.
            return [self.features(layers, rows)]
        trunk = Trunk(self._trunk(layers), range(len(layers) - 1)).eval()
        pieces = []
        for chunk in chunks(self._pixels["train"][:rows], self.backbone.architecture.size):
            with mixed_precision(self.device):
                pieces.append([*map(shrunk, trunk.outputs(as_input(chunk)))])
        return [torch.cat(depth) for depth in zip(*pieces, strict=True)]

    def logits(
        self, layers: Sequence[Layer], head: Head, rows: int | None, side: str = "train"
    ) -> Floats:
        """A stored head's calibrated logits for the same."""
        if head.reads:
            features_NF = self._read(layers, head.reads, side)[:rows]
        else:
            features_NF = self.features(layers, rows, side).cpu()
        if not len(features_NF):
            return np.empty((0, len(head.classes)), np.float32)
        return over_rows(load_head(head, self.lookup), features_NF).numpy()

    def run(self, trial: Trial, report: Report = lambda done: None) -> Outcome:
        start, plan = time.monotonic(), trial.plan
        if trial.seconds is not None:
            limited = TimeLimited(**vars(trial.recipe), start=start, seconds=trial.seconds)
            trial = replace(trial, recipe=limited)
        parent = trial.materials.source(plan.head_source).head if plan.head_source else None
        reads = () if plan.trains_layers else parent.reads if parent else self.backbone.reads
        with seeded(trial.seed):
            if reads:
                outcome = self._run_patch_head(trial, reads, parent, report)
            else:
                outcome = self._run_network(trial, report)
        return replace(outcome, seconds=time.monotonic() - start)

    def _run_patch_head(
        self, trial: Trial, reads: tuple[int, ...], parent: Head | None, report: Report
    ) -> Outcome:
        """It is judged on the training images too, each by the parts that left it out."""
        data, plan, materials = self.data, trial.plan, trial.materials
        layers = tuple(materials.layers(c, depth)[0] for depth, c in enumerate(plan.choices))
        head = PatchHead(*self.backbone.widths(reads), len(materials.classes))
        if parent:
            head.inherit(materials.classes, parent, self.lookup)
        seen_N = data.seen.get(plan.head_source or "", np.zeros(len(data.targets_N), bool))
        facts = data.targets_N, data.folds(MEMBERS), seen_N
        targets_R, folds_R, seen_R = (torch.from_numpy(x[: len(data.train)]) for x in facts)
        known = self._read(layers, reads, "train"), targets_R, folds_R, seen_R
        # The more a head has learned from images that are gone, the less these may move it.
        recipe = replace(trial.recipe, rate=trial.recipe.rate * data.remembered**0.5)
        mirrored = [self._read(layers, reads, "train", axes) for axes in _MIRRORS[: trial.mirrors]]
        logits_NC = cross_fit(head.to(self.device), *known, recipe, report, mirrored)
        if len(data.held_out):
            held_NC = over_rows(head.cpu(), self._read(layers, reads, "held out"))
            logits_NC = torch.cat([logits_NC, held_NC])

        folds = [None, *((fold, MEMBERS) for fold in range(MEMBERS))]
        rows = np.concatenate([data.rows(plan, fold)[1] for fold in folds])
        if not (parent or data.objective.multi_label):
            answers = logits_NC.numpy()[rows], data.targets_N[rows]
            kept_C = data.bias_C
            shift_C = (
                data.objective.lifts(*answers) if kept_C is None else kept_C - class_bias(*answers)
            )
            logits_NC += torch.from_numpy(shift_C)
            head.cpu().pooled.bias.data += torch.from_numpy(shift_C)
        weights = name_weights(arrays := arrays_of(head))
        return Outcome(
            rows_N=rows,
            targets_N=data.targets_N[rows],
            logits_NC=logits_NC.numpy()[rows],
            added=weights.parameters,
            route=Route(materials.architecture, layers, Head(weights, materials.classes, 1, reads)),
            fresh={weights.digest: arrays},
        )

    def _run_network(self, trial: Trial, report: Report) -> Outcome:
        plan, materials = trial.plan, trial.materials
        taught, judges = self.data.rows(plan, trial.fold)
        taught_R = self._put(taught[: trial.rows])
        for_sgd = trial.recipe.optimiser == "sgd"
        network = build_network(
            plan, materials, self.lookup, for_sgd=for_sgd, restandardises=trial.restandardises
        )
        if trial.protects:  # Under half-closed gates, a head of zeros passes too little gradient.
            cast(LinearHead, network.head).reset_parameters()
        network = place(network, self.device)
        protection = Protection(network.positions, plan, materials, self.lookup)
        depth = self._cached_depth(trial)
        top, inputs = network.after(depth), partial(self._inputs, network, trial, depth, report)
        if head_fit := self.backbone.head_fit(plan):
            features_RF = self._forward(top.trunk, inputs(View("train")), taught_R)
            margins_C = self._put((self.data.objective.boosts_C ** head_fit[1]).astype("f"))
            targets_R = self.targets_N[taught_R]
            assert isinstance(top.head, LinearHead)
            top.head.fit(features_RF, targets_R, self._weights_C, head_fit[0], margins_C)
        flipped = plan.trains_layers and self._train(
            network, top, inputs, taught_R, protection, trial, report
        )

        side, first = ("train", 0) if trial.fold else ("held out", len(self.data.train))
        outcome = Outcome(
            rows_N=judges,
            targets_N=self.data.targets_N[judges],
            logits_NC=self._logits(top, inputs(View(side)), judges - first),
            flipped=flipped,
            added=sum(p.numel() for p in network.parameters() if p.requires_grad),
            retained=tuple(self._retained(old, network) for old in trial.old_tasks),
        )
        if trial.final or trial.fold:
            sample_NC = self._logits(top, inputs(View("train")), taught[:_SCALE_IMAGES])
            outcome = replace(outcome, scale=logit_scale(sample_NC))
        if trial.final:
            route, fresh = capture_route(network, plan, materials)
            route = protection.add_claims(route, fresh) if trial.protects else route
            outcome = replace(outcome, route=route, fresh=fresh)
        return outcome

    def _trunk(self, layers: Sequence[Layer]) -> list[Position]:
        trunk = load_trunk(self.backbone.architecture, layers, self.lookup)
        return [place(position, self.device) for position in trunk]

    def _read(
        self, layers: Sequence[Layer], reads: tuple[int, ...], side: str, axes: tuple[int, ...] = ()
    ) -> Tensor:
        """A patch head's features, of images that are flipped along `axes`."""
        if not len(pixels := self._pixels[side]):
            return torch.empty(0, self.backbone.shapes[-1].outputs)
        name, run = (tuple(layers), reads), partial(self._run_reader, layers, reads)
        if self.kept is not None and not axes:
            images = self.data.train if side == "train" else self.data.held_out
            pieces = read_through(self.kept, images, name, self.device, run)
        else:
            pieces = run(x.flip(axes) if axes else x for x in chunks(pixels, pixels.shape[-1]))
        heard = self.on_reading if side == "train" else None
        return self._features.assembled((name, axes), View(side), len(pixels), pieces, heard)

    def _run_reader(
        self, layers: Sequence[Layer], reads: tuple[int, ...], pixels: Iterator[Tensor]
    ) -> Iterator[Tensor]:
        """A generator, so it loads its trunk only if the cache lacks the outputs."""
        reader = Reader(self.backbone.architecture, layers, reads, self.lookup, self.device)
        yield from map(reader, pixels)

    def _train(
        self,
        network: Network,
        top: Network,
        inputs: Inputs,
        rows_R: Tensor,
        protection: Protection,
        trial: Trial,
        report: Report,
    ) -> bool:
        """Eq. 7: the cross-entropy, and an anchor on the layers that were reused or fused.

        Tells whether it took up flips on the way.
        """
        recipe = trial.recipe.with_gates(fmean(choice.masked for choice in trial.plan.choices))
        targets_N, own = self.targets_N, len(rows_R)
        if trial.plan.lenders and self.data.replayed:
            # More images for fewer epochs, so that replay costs no time.
            more = self.data.replayed.take(slice(own * min(_REPLAYED_PER_OWN, recipe.epochs - 1)))
            pixels = torch.cat([self._pixels["train"][rows_R], self._put(more.pixels)])
            more_targets = self._put(more.targets(trial.materials.classes))
            targets_N = torch.cat([targets_N[rows_R], more_targets])
            inputs, rows_R = lambda view: pixels, self._put(np.arange(len(pixels)))
            recipe = recipe.with_epochs(recipe.epochs * own / len(pixels))
        steps, epoch_steps = recipe.steps(len(rows_R)), recipe.steps_per_epoch(len(rows_R))
        anchored = [
            parameter
            for choice, position in zip(trial.plan.choices, network.positions, strict=True)
            if choice.action.trains_body and choice.action is not Action.NEW
            for parameter in position.body.parameters()
        ]
        anchor = Anchor(anchored, recipe.anchor)
        gates = [part for part in top.modules() if isinstance(part, Gate) and is_trained(part)]

        def epochs(first: int, stop: int) -> Iterator[tuple[Tensor, Tensor]]:
            def inputs_of_epoch(epoch: int) -> Tensor:
                number = (first + epoch) % _VIEWS if recipe.augmentation else 0
                return inputs(View("train", recipe.augmentation, number))

            return batches(inputs_of_epoch, targets_N, replace(recipe, epochs=stop - first), rows_R)

        def settle(steps_done: int) -> None:
            if not trial.protects:
                statistics.settle(top, steps_done, epochs(0, 1), loss)

        def stream() -> Iterator[tuple[Tensor, Tensor]]:
            nonlocal recipe
            tested_at = math.ceil(recipe.epochs / 3) if trial.tries_flips else recipe.epochs
            yield from epochs(0, tested_at)
            if tested_at < recipe.epochs:
                settle(tested_at * epoch_steps)
                if self._passes_mirror_test(network, trial):
                    recipe = recipe.with_flips()
                top.train()
                yield from epochs(tested_at, recipe.epochs)

        def loss(x: Tensor, targets: Tensor) -> Tensor:
            error = weighted_cross_entropy(top(x), targets, self._weights_C, recipe.label_smoothing)
            return error + recipe.sparsity * protection.share_taken() if recipe.sparsity else error

        def adjust_gradients(step: int) -> None:
            anchor.pull(step)
            protection.block_gradients()

        def after_step(step: int) -> None:
            anneal_after(step, gates, epoch_steps)
            report((step + 1) / steps)

        fit(
            top,
            stream(),
            recipe,
            steps,
            loss=loss,
            adjust_gradients=adjust_gradients,
            after_step=after_step,
            replayable=True,
        )
        settle(steps)
        return recipe.augmentation != trial.recipe.augmentation

    def _passes_mirror_test(self, network: Network, trial: Trial) -> bool:
        judges, pixels = self.data.rows(trial.plan)[1], self._pixels["held out"]
        rows = judges - len(self.data.train)
        plain_NC, mirrored_NC = (self._logits(network, x, rows) for x in (pixels, pixels.flip(-1)))
        targets_N = self.data.targets_N[judges]
        return flips_are_harmless(self.data.objective, plain_NC, mirrored_NC, targets_N)

    def _cached_depth(self, trial: Trial) -> int:
        """The frozen prefix, if its outputs fit the cache; otherwise it runs in every step."""
        depth = 0 if trial.plan.lenders else trial.plan.frozen_prefix
        if depth in (0, len(trial.plan.choices)):
            return depth
        size = 4 * self.backbone.shapes[depth - 1].outputs * trial.rows
        if trial.recipe.augmentation:  # Small networks run faster than a disk is read.
            return depth if size * min(_VIEWS, trial.recipe.epochs) <= CACHE_BYTES else 0
        return depth if fits(size, self.device) else 0

    def _inputs(
        self, network: Network, trial: Trial, depth: int, report: Report, view: View
    ) -> Tensor:
        """What the layer at `depth` receives. Bare pixels are augmented later, afresh."""
        pixels = self._pixels[view.images]
        pixels = pixels if view.images != "train" or trial.fold else pixels[: trial.rows]
        if depth == 0:
            return pixels
        layers = [trial.materials.layers(trial.plan.choices[d], d)[0] for d in range(depth)]
        # Where only a head is fitted, this pass is nearly all of the work.
        heard = report if view.images == "train" and not trial.plan.trains_layers else None
        return self._features.outputs(network.positions[:depth], layers, pixels, view, heard)

    @torch.no_grad()
    def _forward(self, module: nn.Module, x: Tensor, rows_R: Tensor) -> Tensor:
        """A few rows at a time, since `x` may lie on disk."""
        pieces = []
        with mixed_precision(self.device):
            for rows in rows_R.split(chunk_rows(self.backbone.architecture.size)):
                pieces.append(module.eval()(as_input(x[rows])))
                release()
        return torch.cat(pieces)

    def _logits(self, module: nn.Module, x: Tensor, rows: Rows) -> Floats:
        if not len(rows):
            return np.empty((0, len(self.data.objective.classes)), np.float32)
        return self._forward(module, x, self._put(rows)).float().cpu().numpy()

    def _retained(self, task: tuple[str, Route], candidate: Network) -> tuple[bool, ...]:
        """Which of an old task's held-out images it answers right on the candidate's layers."""
        if task not in self._old_tasks:
            images, route = self.data.old_tasks[task[0]], task[1]
            network = load_own_parts(route, self.lookup).borrow_bodies(candidate)
            pixels, targets_N = (
                self._put(images.pixels),
                self._put(images.targets(route.head.classes)),
            )
            self._old_tasks[task] = place(network, self.device), pixels, targets_N
        network, pixels, targets_N = self._old_tasks[task]
        rows_N = torch.arange(len(pixels), device=self.device)
        logits_NC = self._forward(network.borrow_bodies(candidate), pixels, rows_N)
        return tuple((logits_NC.argmax(1) == targets_N).tolist())

    def _put(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def shrunk(x: Tensor, side: int = 4) -> Tensor:
    """As rows of features."""
    if x.ndim == 4 and x.shape[-1] > side:
        x = nn.functional.adaptive_avg_pool2d(x, side)
    return x.flatten(1).float()
