"""Readies layers for an 8-bit ONNX file. Afterwards they can be exported, but no longer run.

Weights become integers, with a scale for each output. A dense layer also multiplies in integers:
it scales each row of its input by that row's own range. One range for the whole input, as in
onnxruntime's dynamic quantisation, has twice the error, and lets a batch's images sway each other.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

_LEVELS = 127
_TINY = 1e-12


def quantise(module: nn.Module) -> None:
    """Changes its dense layers and convolutions in place, so that adapters stay hooked in."""
    for part in list(module.modules()):
        if type(part) is nn.Linear:
            register_parametrization(part, "weight", _Integers())
            part.register_buffer("weight_sums", part.weight.sum(1))
            part.forward = partial(_multiply, part)  # type: ignore[method-assign]
        elif isinstance(part, nn.Conv2d) and part.in_channels > 3:
            # One that reads the image is small, and its errors would pass through every layer.
            register_parametrization(part, "weight", _Integers())


class _Integers(nn.Module):
    """Holds a weight with its outputs on the last axis, as `MatMulInteger` takes it."""

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        extremes = weight.flatten(1)
        if weight.ndim == 2:
            # Processors without VNNI add neighbouring products in 16 bits, which hold 255 * 128.
            pairs = weight[:, : weight.shape[1] // 2 * 2].unflatten(1, (-1, 2))
            extremes = torch.cat([weight, pairs.sum(2)], 1)
        scales_O = extremes.abs().amax(1).clamp_min(_TINY) / _LEVELS
        return (weight.movedim(0, -1) / scales_O).round().to(torch.int8).contiguous(), scales_O

    def forward(self, integers: Tensor, scales_O: Tensor) -> Tensor:
        return (integers.float() * scales_O).movedim(-1, 0)


def _multiply(layer: nn.Linear, x: Tensor) -> Tensor:
    stored = layer.get_submodule("parametrizations.weight")
    weights_IO, scales_O = stored.get_parameter("original0"), stored.get_parameter("original1")
    x_RI = x.flatten(0, -2)
    low_R, high_R = x_RI.amin(1).clamp_max(0), x_RI.amax(1).clamp_min(_TINY)
    steps_R = (high_R - low_R) / 255
    zeros_R = (-low_R / steps_R).round()
    arguments = x_RI, steps_R, zeros_R.to(torch.uint8)
    symbolic = torch.onnx.ops.symbolic
    bytes_RI = symbolic(
        "QuantizeLinear", arguments, {"axis": 0}, dtype=torch.uint8, shape=x_RI.shape
    )
    shape = x_RI.shape[0], layer.out_features
    sums_RO = symbolic("MatMulInteger", (bytes_RI, weights_IO), dtype=torch.int32, shape=shape)
    # In just this form, onnxruntime fuses the scaling into the product.
    y_RO = sums_RO.float() * (steps_R[:, None] * scales_O)
    # It takes only one zero point for all rows, so each row's is taken off here.
    y_RO = y_RO - (zeros_R * steps_R)[:, None] * layer.get_buffer("weight_sums")
    y = y_RO.reshape(*x.shape[:-1], layer.out_features)
    return y if layer.bias is None else y + layer.bias
