"""Gathers what all the plans for one task are built from."""

import numpy as np

from bns.core.images import Images
from bns.core.plan import Materials, Source
from bns.core.route import Architecture

_PIXEL_SAMPLE = 512


def gather(
    architecture: Architecture, classes: tuple[str, ...], sources: tuple[Source, ...], train: Images
) -> Materials:
    counts = np.bincount(train.pixels[:_PIXEL_SAMPLE, :, ::2, ::2].ravel(), minlength=256)
    levels = np.arange(256) / 255
    mean = np.average(levels, weights=counts)
    deviation = np.sqrt(np.average((levels - mean) ** 2, weights=counts))
    return Materials(architecture, classes, sources, float(mean), max(float(deviation), 0.01))
