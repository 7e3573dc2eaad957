"""Shuffled, augmented batches from tensors that stay on the device."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from bns.core.spill import release
from bns.training.hardware import layout
from bns.training.recipe import Augmentation, Recipe

_AUGMENT_VALUES = 1 << 22
"""Augmentation works on about this many values at once: in bulk, but in bounded memory."""


def as_input(x: Tensor) -> Tensor:
    """Pixels as floats in [0, 1]; the outputs of earlier layers as they are."""
    if x.dtype != torch.uint8:
        return x
    return x.to(torch.float32, memory_format=layout(x.device)).div_(255)


def chunk_rows(image_size: int) -> int:
    """For a pass without gradients: enough to be fast, few enough for the processor's cache."""
    return 128 if image_size <= 64 else 16


def chunks(x: Tensor, image_size: int) -> Iterator[Tensor]:
    """Pieces for a pass without gradients. Of a tensor on disk, one at a time is in memory."""
    for piece in x.split(chunk_rows(image_size)):
        yield piece
        release()


def augment(
    pixels_NCHW: Tensor, how: Augmentation, generator: torch.Generator | None = None
) -> Tensor:
    """Shifts each image, repeating its edge, and mirrors half of them if asked."""
    if not how:
        return pixels_NCHW
    count, channels, side, _ = pixels_NCHW.shape
    moves_2N1 = torch.randint(-how.shift, how.shift + 1, (2, count, 1), generator=generator)
    rows_NS, columns_NS = (torch.arange(side) + moves_2N1).clamp_(0, side - 1)
    if how.flip:
        mirrored_N1 = torch.rand(count, 1, generator=generator) < 0.5
        columns_NS = torch.where(mirrored_N1, side - 1 - columns_NS, columns_NS)
    shape, device = (count, channels, side, side), pixels_NCHW.device
    moved = pixels_NCHW.gather(2, rows_NS.to(device)[:, None, :, None].expand(shape))
    return moved.gather(3, columns_NS.to(device)[:, None, None, :].expand(shape))


def batches(
    inputs_of_epoch: Callable[[int], Tensor],
    targets_N: Tensor,
    recipe: Recipe,
    rows_R: Tensor | None = None,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Of the given rows, or of all. They differ in size by one at most, so that none is too small
    to normalise."""
    rows_R = torch.arange(len(targets_N), device=targets_N.device) if rows_R is None else rows_R
    for epoch in range(recipe.epochs):
        inputs = inputs_of_epoch(epoch)
        order_R = rows_R[torch.randperm(len(rows_R)).to(rows_R.device)]
        rows = order_R.tensor_split(recipe.steps_per_epoch(len(rows_R)))
        group = max(1, _AUGMENT_VALUES // (recipe.batch * inputs[0].numel()))
        for start in range(0, len(rows), group):
            grouped = rows[start : start + group]
            chosen = torch.cat(grouped)
            bulk = inputs.index_select(0, chosen)
            release()
            if bulk.dtype == torch.uint8:
                bulk = as_input(augment(bulk, recipe.augmentation))
            sizes = [len(batch) for batch in grouped]
            yield from zip(bulk.split(sizes), targets_N[chosen].split(sizes), strict=True)
