"""A pretrained timm network as stage weights, ready to be stored as a source."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import msgspec
import timm
import torch
from timm.models import VisionTransformer
from torch import nn

from bns.core.errors import BnsError
from bns.core.route import Architecture, Arrays
from bns.networks import timm_stages
from bns.networks.backbone import backbone_of
from bns.networks.small import SMALL_NETWORKS
from bns.networks.state import arrays_of, assign
from bns.networks.weights import load_pretrained, weights_file

UNKNOWN_LICENCE = "unknown"
_PERMISSIVE_LICENCES = ("apache-2.0", "bsd-3-clause", "cc-by-4.0", "mit")
"""Those of timm's that allow any use. A licence that is not listed may forbid commercial use."""


@dataclass(frozen=True)
class _WeightsConfig:
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    license: str | None = None


@dataclass(frozen=True)
class _Config:
    """The part of timm's config.json that matters here."""

    architecture: str
    pretrained_cfg: _WeightsConfig


def full_name(network: str) -> str:
    """A timm name or a folder, as a name whose tag says which weights are meant."""
    if timm.is_model(network):
        tagged = timm.list_pretrained(f"{network.partition('.')[0]}.*")
        if "." not in network and tagged:
            return _permissive_weights(network, tagged)
        if network in tagged:
            return network
        raise BnsError(f"timm has no weights {network!r}. It has: {', '.join(tagged) or 'none'}.")
    if Path(network).is_dir():
        with weights_file(Path(network)).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return f"{_read_config(Path(network)).architecture}.local-{digest[:12]}"
    raise BnsError(
        f"There is no network {network!r}. Choose {', '.join(SMALL_NETWORKS)}, a timm name such as "
        "resnet18, or a folder with a timm network's config.json and model.safetensors."
    )


def _permissive_weights(network: str, tagged: list[str]) -> str:
    """The first weights, in timm's order of preference, whose licence allows any use."""
    names = [name for name in timm.models.get_arch_pretrained_cfgs(network) if name in tagged]
    for name in names:
        if licence_of(name) in _PERMISSIVE_LICENCES:
            return name
    listed = ", ".join(f"{name} (licence: {licence_of(name)})" for name in names)
    raise BnsError(
        f"No weights of {network} are known to allow commercial use. It has {listed}. "
        f"If a licence suits you, name those weights in full, as in --network {names[0]!r}."
    )


def licence_of(network: str, folder: Path | None = None) -> str:
    """The licence of the weights, as timm or else the folder's config.json states it."""
    if folder:
        return _read_config(folder).pretrained_cfg.license or UNKNOWN_LICENCE
    # A tag that timm lacks, such as a folder's, must not get the licence of timm's own weights.
    config = timm.models.get_arch_pretrained_cfgs(network.partition(".")[0]).get(network)
    return (config and config.license) or UNKNOWN_LICENCE


def patch_size(network: str) -> int:
    """A ViT drops the pixels beyond its last whole patch. Other networks have patches of one."""
    with torch.device("meta"):
        model = timm_stages.create(network, 224)
    return model.patch_embed.feat_ratio() if isinstance(model, VisionTransformer) else 1


def pretrained_stages(architecture: Architecture, folder: Path | None) -> list[Arrays]:
    name, size = architecture.network, architecture.size
    stages = backbone_of(
        architecture
    ).empty_stages()  # Refuses a family that it cannot cut, before any download.
    overlay = msgspec.to_builtins(_read_config(folder).pretrained_cfg) if folder else {}
    remedy = "name that folder, which needs config.json too, with --network"
    model = load_pretrained(name, size, folder, remedy, **overlay)
    image = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    expected = model(timm_stages.standardise(model)(image))
    weights = [arrays_of(stage) for stage in timm_stages.cut(model)]
    rebuilt = nn.Sequential(*map(assign, stages, weights)).eval()
    unstored = any(buffer.is_meta for buffer in rebuilt.buffers())
    if unstored or not torch.allclose(rebuilt(image)[:, : expected.shape[1]], expected, atol=1e-4):
        raise BnsError(f"bns cannot cut {name} into stages. Choose a plain {timm_stages.FAMILIES}.")
    return weights


def _read_config(folder: Path) -> _Config:
    try:
        return msgspec.convert(json.loads((folder / "config.json").read_bytes()), _Config)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise BnsError(
            f"{folder / 'config.json'} is not the configuration of a timm network ({error}). "
            "Copy it from where the weights came from."
        ) from error
