"""The ImageNet network whose features describe a task to the agent. It is no part of any route."""

from functools import lru_cache
from pathlib import Path

from torch import Tensor, nn
from torch.nn.functional import interpolate

from bns.networks import timm_stages
from bns.networks.weights import load_pretrained

ENCODER = "resnet18.tv_in1k"
_SIZE = 96
"""Enough to tell kinds of images apart, at a fifth of the cost of 224."""


class Encoder(nn.Module):
    def __init__(self, folder: Path | None) -> None:
        super().__init__()
        self.resnet = load_pretrained(ENCODER, _SIZE, folder, "name it with --encoder")
        self.standardise = timm_stages.standardise(self.resnet)

    def forward(self, images_NCHW: Tensor) -> Tensor:
        resized = interpolate(images_NCHW, (_SIZE, _SIZE), mode="bilinear", antialias=True)
        return self.resnet(self.standardise(resized))


@lru_cache(maxsize=1)
def load_encoder(folder: Path | None) -> Encoder:
    return Encoder(folder)
