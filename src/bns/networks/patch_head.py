"""The head for frozen pretrained layers. It reads several depths, and every patch of the image.

Its logits are the sum of two parts. A linear layer on pooled statistics knows the image as a whole.
Small networks on single patches find details, such as a crack, that pooling first would lose.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, dropout, gelu, layer_norm

from bns.core.route import Arrays, Head, Lookup
from bns.networks.state import assign

MEMBERS = 5
"""Each patch network leaves out one fold of the images, and so can answer those. Their mean has
been trained on all."""
_UNITS, _DROPOUT = 32, 0.2


def read(*outputs: Tensor) -> Tensor:
    """A head's features, from the outputs of the layers that it reads. The trunk's own is last.

    Each row holds the trunk's output, then the other layers' statistics, and then their patches.
    """
    *inner, last = outputs
    if not inner:
        return last.flatten(1)
    pooled, patches = _parts(inner)
    return torch.cat([last.flatten(1).float(), *pooled, torch.cat(patches, 2).flatten(1)], 1)


def widths(*outputs: Tensor) -> tuple[int, int]:
    """How many of the features are pooled, and how many each patch has."""
    pooled, patches = _parts(outputs[:-1])
    return sum(x[0].numel() for x in (outputs[-1], *pooled)), sum(x.shape[2] for x in patches)


def _parts(outputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    pooled, patches = [], []
    for x in outputs:
        if x.ndim == 4:  # A map is shrunk to the deepest one's grid, and each cell is a patch.
            x = adaptive_avg_pool2d(x, outputs[-1].shape[-1]).flatten(2).transpose(1, 2)
        tokens_NLC = layer_norm(x.float(), x.shape[2:])
        prefix = x.shape[1] - math.isqrt(x.shape[1]) ** 2  # A ViT's class token and registers.
        patches_NLC = tokens_NLC[:, prefix:]
        mean_NC = patches_NLC.mean(1)
        deviation_NC = (patches_NLC - mean_NC[:, None]).square().mean(1).sqrt()
        pooled += [tokens_NLC[:, 0]] * bool(prefix) + [mean_NC, patches_NLC.amax(1), deviation_NC]
        patches.append(patches_NLC)
    return pooled, patches


def calibrated_arrays(head: Head, stored: Arrays) -> Arrays:
    """Of either kind of head. The rows of all but the hidden layer are classes."""
    return {
        name: array
        if name.startswith("hidden")
        else head.calibrated(array.T, shift=name == "bias").T
        for name, array in stored.items()
    }


class PatchHead(nn.Module):
    def __init__(self, pooled_width: int, patch_width: int, classes: int) -> None:
        """It starts by answering nothing."""
        super().__init__()
        self.pooled = nn.Linear(pooled_width, classes)
        self.hidden = nn.Linear(patch_width, MEMBERS * _UNITS)
        self.weight = nn.Parameter(torch.zeros(classes, MEMBERS, 2 * _UNITS))
        self.bias = nn.Parameter(torch.zeros(classes, MEMBERS))
        for parameter in self.pooled.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features_NF: Tensor) -> Tensor:
        pooled_NF = features_NF[:, : self.pooled.in_features]
        return self.pooled(pooled_NF) + self.members(features_NF).mean(1)

    def members(self, features_NF: Tensor) -> Tensor:
        """Each patch network's logits: (images, members, classes)."""
        x_NMH = dropout(self.units(features_NF), _DROPOUT, self.training)
        return torch.einsum("nmh,cmh->nmc", x_NMH, self.weight) + self.bias.T

    def units(self, features_NF: Tensor) -> Tensor:
        """Each patch network's hidden units, pooled over the patches."""
        patches_NF = features_NF[:, self.pooled.in_features :]
        units_NLH = self.hidden(patches_NF.unflatten(1, (-1, self.hidden.in_features)))
        side = math.isqrt(units_NLH.shape[1])
        fine_NHYX, coarse_NHYX = (
            units_NLH.unflatten(1, (side, side)).permute(0, 3, 1, 2).chunk(2, 1)
        )
        # Half of the units see three patches across. That suits objects, and would blur a speck.
        coarse_NHYX = avg_pool2d(coarse_NHYX, 3, stride=1, padding=1, count_include_pad=False)
        maps = gelu(fine_NHYX), gelu(coarse_NHYX)
        pooled = [y for x in maps for y in (x.mean((2, 3)), x.amax((2, 3)))]
        return torch.cat([x.unflatten(1, (MEMBERS, -1)) for x in pooled], 2)

    @staticmethod
    def load(head: Head, lookup: Lookup) -> "PatchHead":
        """With its calibration folded in."""
        stored = lookup(head.weights.digest)
        sizes = (stored[name].shape[-1] for name in ("pooled.weight", "hidden.weight"))
        with torch.device("meta"):
            module = PatchHead(next(sizes), next(sizes), len(head.classes))
        return assign(module, calibrated_arrays(head, stored)).eval()

    @torch.no_grad()
    def inherit(self, classes: Sequence[str], parent: Head, lookup: Lookup) -> None:
        """Takes the parent's hidden layer, and its rows for the classes that both have."""
        rows, old_rows = parent.shared_rows(classes)
        for name, stored in lookup(parent.weights.digest).items():
            own, given = self.get_parameter(name), torch.tensor(stored)
            if name.startswith("hidden"):
                own.copy_(given)
            else:
                own[rows] = given[old_rows]
