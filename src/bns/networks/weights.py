"""Finds pretrained weights: on the Hugging Face hub, or in a folder laid out as timm's are."""

from pathlib import Path
from typing import Any

import huggingface_hub
from safetensors import SafetensorError

from bns.core.errors import BnsError
from bns.networks import timm_stages

_FILE = "model.safetensors"


def load_pretrained(
    network: str, size: int, folder: Path | None, remedy: str, **config: Any
) -> Any:
    """`network` is a timm name with its tag; `remedy` tells the user how to name a folder."""
    file = weights_file(folder) if folder else _download(network, remedy)
    overlay = {"file": str(file), "custom_load": False, **config}
    try:
        model = timm_stages.create(network, size, pretrained=True, pretrained_cfg_overlay=overlay)
    except (SafetensorError, RuntimeError) as error:
        raise BnsError(
            f"{file} does not hold the weights of {network}. Download them again."
        ) from error
    return model.eval().requires_grad_(False)


def weights_file(folder: Path) -> Path:
    if not (folder / _FILE).is_file():
        raise BnsError(f"{folder} holds no {_FILE}. Save the network's weights there, so named.")
    return folder / _FILE


def _download(network: str, remedy: str) -> Path:
    repository = f"timm/{network}"
    cached = huggingface_hub.try_to_load_from_cache(repository, _FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, _FILE))
    except (OSError, ValueError) as error:
        raise BnsError(
            f"The weights of {network} are not on this machine, and could not be downloaded. "
            f"Connect to the internet once, or save {_FILE} from "
            f"https://huggingface.co/{repository} in a folder and {remedy}."
        ) from error
