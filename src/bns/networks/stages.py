"""From an architecture's name to its stages. A stage is any module from tensor to tensor."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import nn

from bns.core.route import Architecture
from bns.networks.small import SMALL_NETWORKS


@dataclass(frozen=True)
class StageShape:
    parameters: int
    width: int
    """The units, channels or token features of its output: what a gate scales."""
    outputs: int
    """Values per image."""
    convolutional: bool


def is_pretrained(architecture: Architecture) -> bool:
    return architecture.network not in SMALL_NETWORKS


def make_stages(architecture: Architecture) -> list[nn.Module]:
    """Stages with random weights."""
    if not is_pretrained(architecture):
        return SMALL_NETWORKS[architecture.network](architecture.image_format)
    from bns.networks import timm_stages  # Importing timm takes seconds.

    return timm_stages.cut(timm_stages.create(architecture.network, architecture.size))


def empty_stages(architecture: Architecture) -> list[nn.Module]:
    """Stages that take no memory or time until weights are assigned to them."""
    with torch.device("meta"):
        return make_stages(architecture)


@cache
def stage_shapes(architecture: Architecture) -> tuple[StageShape, ...]:
    shapes = []
    x = torch.zeros(1, architecture.channels, architecture.size, architecture.size)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        for stage in make_stages(architecture):
            x = stage.eval()(x)
            shape = StageShape(
                parameters=sum(tensor.numel() for tensor in stage.state_dict().values()),
                width=x.shape[1 if x.ndim == 4 else -1],
                outputs=x.numel(),
                convolutional=any(isinstance(part, nn.Conv2d) for part in stage.modules()),
            )
            shapes.append(shape)
    return tuple(shapes)
