"""Readies a frozen layer for prediction: the quickest dense kernels, and bf16 if that is asked for.

The oneDNN operators here are those that `torch.compile` emits for frozen networks. PyTorch's public
way to them, `to_mkldnn`, copies each input and output. A build without them keeps the plain layers.
"""

import torch
from torch import Tensor, nn

_ONEDNN = torch.ops.mkldnn
_ROWS = 256
"""The input for which weights are laid out. One figure for all, since tasks share the weights."""


def for_prediction(layer: nn.Module, device: torch.device, bf16: bool) -> nn.Module:
    """Changes the layer in place, so that its adapters stay hooked in. It cannot train again."""
    if device.type == "cpu" and _has_onednn() and _onednn_is_quicker(bf16):
        for part in layer.modules():
            if type(part) is nn.Linear:
                part.__class__ = _Bf16Linear if bf16 else _PackedLinear
    return _InBf16(layer, device) if bf16 else layer


def _has_onednn() -> bool:
    operators = ("_reorder_linear_weight", "_linear_pointwise")
    return torch.backends.mkldnn.is_available() and all(hasattr(_ONEDNN, o) for o in operators)


def _onednn_is_quicker(bf16: bool) -> bool:
    """In fp32, only where MKL leaves AVX-512 unused: on AMD's processors, which alone have SSE4a.

    There oneDNN has 2.5 times MKL's speed. Where both use AVX2, it is a tenth slower.
    """
    if bf16:
        return bool(_ONEDNN._is_mkldnn_bf16_supported())
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_f") and features.get("sse4a"))


class _PackedLinear(nn.Linear):
    """Its first call replaces the weight with one in oneDNN's layout.

    Not sooner, as some networks never call such a module, and read its weight instead.
    """

    dtype = torch.float32

    def forward(self, x: Tensor) -> Tensor:
        if not self.weight.is_mkldnn:
            packed = _ONEDNN._reorder_linear_weight(self.to(self.dtype).weight, _ROWS)
            self.weight = nn.Parameter(packed, requires_grad=False)
        return _ONEDNN._linear_pointwise(x.to(self.dtype), self.weight, self.bias, "none", [], "")


class _Bf16Linear(_PackedLinear):
    dtype = torch.bfloat16


class _InBf16(nn.Module):
    """Gives fp32, so that whatever reads the layer need not know."""

    def __init__(self, layer: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.layer, self._device_type = layer, device.type

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(self._device_type, torch.bfloat16):
            return self.layer(x).float()
