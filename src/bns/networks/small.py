"""The networks that are trained from scratch. Each is a list of stages, one layer to a stage."""

import math
from collections.abc import Callable

from torch import nn

from bns.core.images import ImageFormat
from bns.networks.blocks import PooledDropout, Standardise, TopLeft


def mlp(image: ImageFormat) -> list[nn.Module]:
    """The paper's three dense layers."""
    inputs = image.channels * image.size**2
    return [
        nn.Sequential(_standardise(image), nn.Flatten(), *_dense(inputs, 800)),
        nn.Sequential(*_dense(800, 800)),
        nn.Sequential(*_dense(800, 800)),
    ]


def alexnet(image: ImageFormat) -> list[nn.Module]:
    """The AlexNet of HAT (Serrà et al., 2018), which the paper uses on colour images."""
    side = (((image.size - 3) // 2 - 2) // 2 - 1) // 2
    # Its pooling drops odd rows and columns, so only this much of the image (27 of 32 pixels)
    # ever reaches the output. Not convolving the rest changes nothing but the time.
    seen = ((side * 2 + 1) * 2 + 2) * 2 + 3
    return [
        nn.Sequential(TopLeft(seen), _standardise(image), *_unpadded(image.channels, 64, 4, 0.2)),
        nn.Sequential(*_unpadded(64, 128, 3, 0.2)),
        nn.Sequential(*_unpadded(128, 256, 2, 0.5)),
        nn.Sequential(nn.Flatten(), *_dense(256 * side**2, 2048)),
        nn.Sequential(*_dense(2048, 2048)),
    ]


def convnet(image: ImageFormat) -> list[nn.Module]:
    """Four convolutions with batch normalisation. It ends on a 2x2 map, so position counts."""
    return [
        nn.Sequential(_standardise(image), *_normalised(image.channels, 32, pool=2)),
        nn.Sequential(*_normalised(32, 64, pool=2)),
        nn.Sequential(*_normalised(64, 128, pool=2)),
        nn.Sequential(*_normalised(128, 256, pool=math.ceil(image.size / 16)), PooledDropout(0.3)),
    ]


SMALL_NETWORKS: dict[str, Callable[[ImageFormat], list[nn.Module]]] = {
    "mlp": mlp,
    "alexnet": alexnet,
    "convnet": convnet,
}


def _standardise(image: ImageFormat) -> Standardise:
    return Standardise([0.0] * image.channels, [1.0] * image.channels)


def _dense(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs), nn.ReLU(), PooledDropout(0.5)]


def _unpadded(inputs: int, outputs: int, kernel: int, dropout: float) -> list[nn.Module]:
    # ReLU commutes with dropout and pooling; last, it has a quarter of the values to visit.
    return [nn.Conv2d(inputs, outputs, kernel), PooledDropout(dropout), nn.MaxPool2d(2), nn.ReLU()]


def _normalised(inputs: int, outputs: int, pool: int) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.MaxPool2d(pool, ceil_mode=True),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    ]
