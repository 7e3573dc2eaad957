"""A bf16 convolution for several CPU threads, whose weight gradient is a matrix product.

oneDNN's own kernel for that gradient spins at a barrier after every image, whatever OpenMP's wait
policy. Beside other programs, that made a training step forty times slower.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad
from torch.overrides import TorchFunctionMode

_PATCH_VALUES = 4 << 20
"""How many values of patches are copied out at once, so that they stay in the CPU's cache."""

Pair = tuple[int, int]


class BarrierFreeConvolutions(TorchFunctionMode):
    """Under bf16 autocast, takes over the plain convolutions that `nn.Conv2d` trains."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is conv2d and len(args) == 7 and torch.is_autocast_enabled("cpu"):
            x, weight, bias, stride, padding, dilation, groups = args
            plain = isinstance(padding, tuple) and dilation == (1, 1) and groups == 1
            if plain and weight.requires_grad and torch.is_grad_enabled():
                bias = None if bias is None else bias.bfloat16()
                return _Convolution.apply(x.bfloat16(), weight.bfloat16(), bias, stride, padding)
        return func(*args, **(kwargs or {}))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair, padding: Pair
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry = stride, padding
        return conv2d(x, weight, bias, stride, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x = for_bias = None
        if ctx.needs_input_grad[0]:
            only_x = (True, False, False)
            for_x = torch.ops.aten.convolution_backward(
                gradient, x, weight, None, *ctx.geometry, (1, 1), False, (0, 0), 1, only_x
            )[0]
        if ctx.needs_input_grad[2]:
            for_bias = gradient.sum((0, 2, 3))
        return for_x, _weight_gradient(x, weight, gradient, *ctx.geometry), for_bias, None, None


def _weight_gradient(
    x_NCHW: Tensor, weight_OCYX: Tensor, gradient_NOHW: Tensor, stride: Pair, padding: Pair
) -> Tensor:
    outputs, channels, height, width = weight_OCYX.shape
    x_NHWC = x_NCHW.permute(0, 2, 3, 1)
    if any(padding):
        x_NHWC = pad(x_NHWC, (0, 0, padding[1], padding[1], padding[0], padding[0]))
    patches_NHWYXC = x_NHWC.unfold(1, height, stride[0]).unfold(2, width, stride[1]).movedim(3, 5)
    images = max(1, _PATCH_VALUES // patches_NHWYXC[0].numel())
    parts_OK = [
        gradients.movedim(1, 3).flatten(0, 2).T @ patches.reshape(-1, height * width * channels)
        for patches, gradients in zip(
            patches_NHWYXC.split(images), gradient_NOHW.split(images), strict=True
        )
    ]
    total_OK = parts_OK[0] if len(parts_OK) == 1 else torch.stack(parts_OK).sum(0)
    return total_OK.view(outputs, height, width, channels).movedim(3, 1)
