"""`predict`: a stored route at work."""

import numpy as np
import torch
from numpy.typing import NDArray

from bns.core.errors import DamagedFileError
from bns.core.records import Task
from bns.core.route import Lookup, Route
from bns.data import Inputs, stream_images
from bns.model.predictions import Predictions
from bns.networks.build import load_network
from bns.networks.network import Network
from bns.training.hardware import place
from bns.training.inference import infer


def open_network(route: Route, lookup: Lookup) -> Network:
    """Tried once, since a checksum does not show that a record's files belong together."""
    architecture = route.architecture
    try:
        network = load_network(route, lookup)
        network(torch.zeros(1, architecture.channels, architecture.size, architecture.size))
    except (RuntimeError, ValueError, LookupError, AssertionError) as error:
        raise DamagedFileError(
            f"The task's weights do not fit its network, {architecture.network!r}. "
            "Restore the model from a backup."
        ) from error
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


def predict(task: Task, predictor: Predictor, images: Inputs) -> Predictions:
    route = task.version.route
    paths: list[str] = []
    errors: list[str | None] = []
    answers = []
    for batch in stream_images(images, route.architecture.image_format):
        paths += batch.names
        errors += batch.errors
        answers.append(predictor.probabilities(batch.pixels))
    probabilities = np.concatenate(answers)
    probabilities[[error is not None for error in errors]] = np.nan
    return Predictions(
        task=task.name,
        version=task.current,
        classes=route.head.classes,
        paths=paths,
        probabilities=probabilities,
        errors=errors,
    )
