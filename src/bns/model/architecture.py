"""Chooses a task's network from its images, and provides a pretrained one's layers."""

from dataclasses import replace
from pathlib import Path

from bns.core.arrays import name_weights
from bns.core.errors import BnsError
from bns.core.limits import MAX_IMAGE_SIZE, MIN_IMAGE_SIZE
from bns.core.plan import PRETRAINED, Source
from bns.core.records import ModeName, Pretrained, Settings
from bns.core.route import Architecture, Layer
from bns.data import Survey
from bns.networks.pretrained import full_name, patch_size, pretrained_stages
from bns.networks.small import SMALL_NETWORKS
from bns.store import Change

PHOTO_NETWORK = "vit_small_patch14_dinov2.lvd142m"
_USUAL_SIZES = {"mlp": 28, "alexnet": 32, PHOTO_NETWORK: 154}
"""At 154 pixels the photo network is twice as fast as at 224, and 1.4 points less accurate."""
_SIZES = {"mlp": (MIN_IMAGE_SIZE, 128), "alexnet": (32, 128), "convnet": (MIN_IMAGE_SIZE, 256)}
"""Dense layers grow with the image's area."""
_PRETRAINED_SIZES = (32, MAX_IMAGE_SIZE)


def choose_architecture(
    survey: Survey, network: str | None, size: int | None, mode: ModeName
) -> Architecture:
    if network is None:
        network = PHOTO_NETWORK if survey.photos and mode == "default" else "convnet"
    if network not in SMALL_NETWORKS:
        network = full_name(network)
        if mode == "paper":
            raise BnsError(f"Paper mode has no pretrained networks. Use {', '.join(_SIZES)}.")
    if size is None:
        size = (_USUAL_SIZES | {"convnet": 32 if survey.side <= 32 else 64}).get(network, 224)
    least, most = _SIZES.get(network, _PRETRAINED_SIZES)
    if not least <= size <= most:
        raise BnsError(f"{network} takes an --image-size from {least} to {most}, not {size}.")
    if network not in SMALL_NETWORKS and size % (patch := patch_size(network)):
        raise BnsError(
            f"At {size} pixels {network} would miss the edges of each image. "
            f"Give an --image-size that {patch} divides, such as {max(size // patch, 3) * patch}."
        )
    # Convolutions take grey as three equal channels, so grey and colour tasks can share them.
    return Architecture(network, 1 if network == "mlp" and survey.grey else 3, size)


def provide_pretrained(
    change: Change, settings: Settings, architecture: Architecture, network: str | None
) -> tuple[Source, Settings]:
    """Once stored, the model's own copy serves every later task, whatever the hub does."""
    stored = next((one for one in settings.pretrained if one.architecture == architecture), None)
    if stored is None:
        folder = Path(network) if network and ".local-" in architecture.network else None
        layers = []
        for arrays in pretrained_stages(architecture, folder):
            change.put(arrays)
            layers.append(Layer(name_weights(arrays)))
        stored = Pretrained(architecture, tuple(layers))
        settings = replace(settings, pretrained=(*settings.pretrained, stored))
    return Source(PRETRAINED, stored.layers, None), settings
