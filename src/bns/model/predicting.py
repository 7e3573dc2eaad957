"""One stored route at work."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from bns.core.errors import DamagedFileError
from bns.core.route import Architecture, Lookup, Route
from bns.networks.build import load_network
from bns.networks.network import Network
from bns.training.hardware import place
from bns.training.inference import infer


@contextmanager
def expecting_fit(architecture: Architecture) -> Iterator[None]:
    """A checksum does not show that a record's files belong together; only trying them does."""
    try:
        yield
    except (RuntimeError, ValueError, LookupError, AssertionError) as error:
        raise DamagedFileError(
            f"The task's weights do not fit its network, {architecture.network!r}. "
            "Restore the model from a backup."
        ) from error


def blank_image(architecture: Architecture) -> torch.Tensor:
    return torch.zeros(1, architecture.channels, architecture.size, architecture.size)


def open_network(route: Route, lookup: Lookup) -> Network:
    with expecting_fit(route.architecture):
        network = load_network(route, lookup)
        network(blank_image(route.architecture))
    return network


class Predictor:
    """Holds all that it needs, so the model folder is free to change while it works."""

    def __init__(self, route: Route, lookup: Lookup, device: torch.device) -> None:
        self._device = device
        self.network = place(open_network(route, lookup), device)

    def logits(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return infer(self.network, pixels, self._device)

    def probabilities(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return infer(torch.nn.Sequential(self.network, torch.nn.Softmax(1)), pixels, self._device)
