"""Finds pretrained weights: on the Hugging Face hub, or in a folder laid out as timm's are."""

import errno
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from safetensors import SafetensorError

from bns.core.errors import BnsError
from bns.networks import timm_stages

_FILE = "model.safetensors"
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)


def load_pretrained(
    network: str,
    size: int,
    folder: Path | None,
    remedy: str,
    *,
    revision: str | None = None,
    **config: Any,
) -> Any:
    """`network` is a timm name with its tag; `remedy` tells the user how to name a folder."""
    file = weights_file(folder) if folder else _download(network, revision, remedy)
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


def _download(network: str, revision: str | None, remedy: str) -> Path:
    repository = timm.get_pretrained_cfg_value(network, "hf_hub_id")
    if not repository:
        raise BnsError(
            f"The weights of {network} are not on the Hugging Face hub. Choose another network, "
            f"or save them as {_FILE} in a folder and {remedy}."
        )
    cached = huggingface_hub.try_to_load_from_cache(repository, _FILE, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, _FILE, revision=revision))
    # A broken transfer raises the errors of the hub's HTTP client, which changes between releases.
    except Exception as error:
        cause, advice = _diagnose(error)
        raise BnsError(
            f"The weights of {network} are not on this machine, and could not be downloaded: "
            f"{cause}. {advice}, or save {_FILE} from https://huggingface.co/{repository} in a "
            f"folder and {remedy}."
        ) from error


def _diagnose(error: BaseException) -> tuple[str, str]:
    """The cause of a failed download, and what to do about it."""
    if isinstance(error, LocalEntryNotFoundError):  # It stands for any failure to ask the hub.
        if not isinstance(error.__cause__, HfHubHTTPError):
            return "the hub cannot be reached", "Connect to the internet once"
        error = error.__cause__
    if isinstance(error, HfHubHTTPError) and error.response is not None:
        status = error.response.status_code
        if status in (401, 403):
            return f"the hub refuses access (HTTP {status})", "Set HF_TOKEN to a token with access"
        if status == 404:
            return f"the hub has no {_FILE} for them (HTTP 404)", "Choose another network"
        return f"the hub answered with HTTP {status}", "Try again later"
    if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
        return (
            f"the cache cannot be written ({error.strerror})",
            "Set HF_HOME to a folder that has room and can be written",
        )
    detail = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    return f"the transfer broke off ({detail})", "Try again"
