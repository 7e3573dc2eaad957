"""The ImageNet network whose features describe a task to the agent. It is no part of any route."""

import os
from functools import lru_cache
from pathlib import Path

from torch import Tensor, nn
from torch.nn.functional import interpolate

from bns.networks import timm_stages
from bns.networks.weights import load_pretrained

ENCODER = "resnet18.tv_in1k"
_REVISION = "bbd144b3e5565108aad885f145491d11bc6ce807"
"""Models store its features, and compare them with those of tasks learned years later."""
_SIZE = 96
"""Enough to tell kinds of images apart, at a fifth of the cost of 224."""


class Encoder(nn.Module):
    def __init__(self, folder: Path | None) -> None:
        super().__init__()
        remedy = "name it with --encoder"
        self.resnet = load_pretrained(ENCODER, _SIZE, folder, remedy, revision=_REVISION)
        self.standardise = timm_stages.standardise(self.resnet)

    def forward(self, images_NCHW: Tensor) -> Tensor:
        resized = interpolate(images_NCHW, (_SIZE, _SIZE), mode="bilinear", antialias=True)
        return self.resnet(self.standardise(resized))


_cached_encoder = lru_cache(maxsize=1)(Encoder)


def load_encoder(folder: str | os.PathLike[str] | None = None) -> Encoder:
    """From `folder`, else from the one that BNS_ENCODER names, else from the hub."""
    folder = folder or os.environ.get("BNS_ENCODER")
    return _cached_encoder(Path(folder) if folder else None)
