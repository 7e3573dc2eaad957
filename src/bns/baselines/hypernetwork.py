"""A network that writes another's weights, and the penalty that keeps what it wrote before."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.func import functional_call

from bns.baselines.learner import Tensors
from bns.baselines.trunk import gradient
from bns.training.recipe import Recipe

_REHEARSED = 4
"""The old tasks in one step's penalty. A random few have the expectation of all."""
_ADAM_DECAYS, _ADAM_EPSILON = (0.9, 0.999), 1e-8


class Hypernetwork(nn.Module):
    scale_W: Tensor
    offset_W: Tensor

    def __init__(self, target: nn.Module, hidden: Sequence[int], chunk: int, code: int) -> None:
        """Takes the parameters out of `target`, which from then on needs `weights` to run."""
        super().__init__()
        self._shapes = {name: parameter.shape for name, parameter in target.named_parameters()}
        scales, offsets = [], []
        for name, shape in self._shapes.items():
            path, _, kind = name.rpartition(".")
            # Outputs start at unit variance, so these start the target as He et al. would.
            scale = math.sqrt(2 / shape[1:].numel()) if len(shape) > 1 else 0.02
            scales.append(torch.full((shape.numel(),), scale))
            offsets.append(torch.full((shape.numel(),), float(len(shape) == 1 and kind != "bias")))
            owner = target.get_submodule(path)
            delattr(owner, kind)
            owner.register_buffer(kind, torch.empty(0), persistent=False)
        self.register_buffer("scale_W", torch.cat(scales), persistent=False)
        self.register_buffer("offset_W", torch.cat(offsets), persistent=False)
        self.chunks = nn.Parameter(torch.randn(math.ceil(len(self.scale_W) / chunk), code))
        pairs = pairwise([2 * code, *hidden])
        self.hidden = nn.Sequential(*(m for pair in pairs for m in (nn.Linear(*pair), nn.ELU())))
        self.output = nn.Linear(hidden[-1], chunk)
        with torch.no_grad():
            self.output.bias.zero_()
            self.output.weight /= self._chunks(torch.randn(1, code)).std()

    def _chunks(self, codes_TE: Tensor) -> Tensor:
        both = torch.broadcast_tensors(codes_TE[:, None], self.chunks[None])
        return self.output(self.hidden(torch.cat(both, 2))).flatten(1)

    def forward(self, codes_TE: Tensor) -> Tensor:
        """All the target's weights, in a row for each task's code."""
        return self.offset_W.addcmul(self.scale_W, self._chunks(codes_TE)[:, : len(self.scale_W)])

    def weights(self, code_E: Tensor) -> Tensors:
        pieces = self(code_E[None])[0].split([shape.numel() for shape in self._shapes.values()])
        return {n: p.view(s) for (n, s), p in zip(self._shapes.items(), pieces, strict=True)}


class OutputAnchor:
    """Holds old tasks' outputs where they were, judged after the step that Adam is to take."""

    def __init__(
        self, hyper: Hypernetwork, codes: Sequence[Tensor], beta: float, recipe: Recipe, steps: int
    ) -> None:
        self._hyper, self._beta, self._recipe, self._steps = hyper, beta, recipe, steps
        self._codes = [code.detach() for code in codes]
        with torch.no_grad():
            self._targets = [hyper(code[None]) for code in self._codes]
        # The training loop keeps its optimiser to itself, so Adam's moments are tracked here too.
        self._moments = {
            name: (torch.zeros_like(p), torch.zeros_like(p)) for name, p in hyper.named_parameters()
        }

    def penalty(self, parameters: Tensors) -> Tensor:
        chosen = torch.randperm(len(self._codes))[:_REHEARSED].tolist()
        codes_TE = torch.stack([self._codes[old] for old in chosen])
        targets_TW = torch.cat([self._targets[old] for old in chosen])
        drift_TW = functional_call(self._hyper, parameters, codes_TE) - targets_TW
        return self._beta * drift_TW.square().sum() / len(chosen)

    def pull(self, step: int) -> None:
        if not self._codes:
            return
        parameters = dict(self._hyper.named_parameters())
        rate = self._recipe.rate_at(step, self._steps)
        ahead = {}
        for name, parameter in parameters.items():
            pairs = zip(self._advanced(name, parameter), _ADAM_DECAYS, strict=True)
            mean, square = (moment / (1 - decay ** (step + 1)) for moment, decay in pairs)
            ahead[name] = parameter - rate * mean / (square.sqrt() + _ADAM_EPSILON)
        self.penalty(ahead).backward()
        self._moments = {name: self._advanced(name, p) for name, p in parameters.items()}

    def _advanced(self, name: str, parameter: Tensor) -> tuple[Tensor, Tensor]:
        (mean, square), new = self._moments[name], gradient(parameter)
        return new.lerp(mean, _ADAM_DECAYS[0]), new.square().lerp_(square, _ADAM_DECAYS[1])
