"""Cuts timm's networks into stages along their own blocks."""

from functools import cache
from typing import Any

import timm
import torch
from timm.models import ConvNeXt, EfficientNet, MobileNetV3, ResNet, VisionTransformer
from timm.models.vision_transformer import global_pool_nlc
from torch import Tensor, nn

from bns.core.errors import BnsError
from bns.networks.blocks import Standardise

FAMILIES = "ResNet, ConvNeXt, EfficientNet, MobileNet or ViT"
_VIT_MODULES = ["vision_transformer", "vision_transformer_hybrid", "deit", "vitamin"]
"""Their position embeddings are made for one size of image."""


def create(network: str, size: int, **options: Any) -> Any:
    """timm's network without its classifier. The tag after the dot names only the weights."""
    name = network.partition(".")[0]
    # Given a hub or folder prefix, timm would fetch; a stored model must not be able to ask that.
    if not timm.is_model(name):
        raise BnsError(f"timm has no network called {name!r}.")
    if timm.models.is_model_in_modules(name, _VIT_MODULES):
        options["img_size"] = size
    return timm.create_model(
        network if network in _tagged(name) else name, num_classes=0, **options
    )


@cache
def _tagged(name: str) -> list[str]:
    return timm.list_pretrained(f"{name}.*")


def cut(model: Any) -> list[nn.Module]:
    """The stem, then the blocks; the last also pools. A ViT gives up its blocks to them."""
    stem, blocks, pooling = _parts(model)
    return [
        nn.Sequential(standardise(model), *stem),
        *blocks[:-1],
        nn.Sequential(blocks[-1], *pooling),
    ]


def standardise(model: Any) -> Standardise:
    return Standardise(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])


def _parts(model: Any) -> tuple[list[nn.Module], list[nn.Module], list[nn.Module]]:
    def children(names: str) -> list[nn.Module]:
        return [getattr(model, name) for name in names.split()]

    family = type(model)
    if family is ResNet:
        blocks = children("layer1 layer2 layer3 layer4")
        return children("conv1 bn1 act1 maxpool"), blocks, children("global_pool")
    if family is ConvNeXt:
        return children("stem"), list(model.stages), children("norm_pre head")
    if family is EfficientNet:
        return children("conv_stem bn1"), list(model.blocks), children("conv_head bn2 global_pool")
    if family is MobileNetV3:
        pooling = children("global_pool conv_head norm_head act2 flatten")
        return children("conv_stem bn1"), list(model.blocks), pooling
    if family is VisionTransformer and model.attn_pool is None:
        blocks = list(model.blocks)
        pooling = [model.norm, _PoolTokens(model), model.fc_norm, nn.Flatten()]
        model.blocks = model.norm = model.fc_norm = nn.Identity()
        return [_EmbedPatches(model)], blocks, pooling
    name = model.pretrained_cfg["architecture"]
    raise BnsError(f"bns cannot cut {name} into stages. Choose a {FAMILIES}.")


class _EmbedPatches(nn.Module):
    """What is left of a ViT without its blocks: patches, positions and the class token."""

    def __init__(self, vit: VisionTransformer) -> None:
        super().__init__()
        self.vit = vit

    def forward(self, images_NCHW: Tensor) -> Tensor:
        return self.vit.forward_features(images_NCHW)


class _PoolTokens(nn.Module):
    """timm's pooling, then the patches' mean and maximum, in which a small detail survives."""

    def __init__(self, vit: VisionTransformer) -> None:
        super().__init__()
        self.kind = vit.global_pool
        self.prefix_tokens = vit.num_prefix_tokens
        self.include_prefix = vit.pool_include_prefix

    def forward(self, tokens_NLC: Tensor) -> Tensor:
        own_NC = global_pool_nlc(tokens_NLC, self.kind, self.prefix_tokens, self.include_prefix)
        patches_NLC = tokens_NLC[:, self.prefix_tokens :]
        return torch.stack([own_NC, patches_NLC.mean(1), patches_NLC.amax(1)], 1)
