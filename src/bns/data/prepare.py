"""The one way from a picture to a network's input, for learning and predicting alike.

For an ordinary photo it is exactly:

    image = ImageOps.exif_transpose(Image.open(path))
    image = image.convert("RGB")  # "L" for one channel
    image = image.resize((size, size), Image.Resampling.BILINEAR)
"""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from bns.core.images import ImageFormat

Picture = Image.Image | NDArray[Any]
"""An array is (height, width) or (height, width, channels)."""

_ROUNDING = 1e-3
"""How far arithmetic may have pushed a float outside its range."""
_DARKEST_8_BIT = 8
"""Fractions that peak between 1 and this were more likely normalised than nearly black."""


class UnreadableError(Exception):
    """One picture cannot be used. The message is the reason, without the picture's name."""


class Upright(NamedTuple):
    values: NDArray[np.uint8]
    """(height, width) if every pixel is grey, else (height, width, 3)."""
    white: float | None = None
    """The value taken for white, where the type of the pixels did not say."""


class Prepared(NamedTuple):
    pixels: NDArray[np.uint8]
    """(channels, size, size)"""
    hash: str
    white: float | None


def prepare(picture: Picture, image_format: ImageFormat) -> Prepared:
    values, white = upright(picture)
    digest = hashlib.sha256(b"%dx%d:" % values.shape[:2])
    digest.update(np.ascontiguousarray(values).data)

    if values.shape == (image_format.size,) * 2:  # Spares Pillow the tiny grey images.
        pixels = values[None].repeat(image_format.channels, 0)
    else:
        pixels = resize(Image.fromarray(values), image_format)
    return Prepared(pixels, digest.hexdigest()[:32], white)


def resize(image: Image.Image, image_format: ImageFormat) -> NDArray[np.uint8]:
    channels, size = image_format.channels, image_format.size
    image = image.convert("L") if channels == 1 else image
    values = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
    return values.transpose(2, 0, 1) if values.ndim == 3 else values[None].repeat(channels, 0)


def upright(picture: Picture) -> Upright:
    """The picture as a viewer shows it on a white page, in 8 bits."""
    values = picture if isinstance(picture, np.ndarray) else _values(picture)
    if not values.size:
        raise UnreadableError("it has no pixels")
    values, white = _to_8_bits(values, is_array=values is picture)
    if values.ndim == 3 and values.shape[2] in (2, 4):
        values = _values(Image.fromarray(values))
    # One row settles it for nearly every colour photo.
    if values.ndim == 3 and _is_grey(values[len(values) // 2]) and _is_grey(values):
        values = values[..., 0]
    return Upright(values, white)


def _is_grey(values: NDArray[np.uint8]) -> bool:
    return bool((values[..., 1:] == values[..., :1]).all())


def _values(image: Image.Image) -> NDArray[Any]:
    is_16_bit = image.mode == "I" and image.format == "PPM"
    image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):  # `convert` would clip these at 255.
        return np.asarray(image, dtype=np.uint16 if is_16_bit else None)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _to_8_bits(values: NDArray[Any], *, is_array: bool) -> Upright:
    """Goes by this picture alone, so that its neighbours never change it."""
    if values.dtype == np.uint8:
        return Upright(values)
    if values.dtype.kind == "b":
        return Upright(values.astype(np.uint8) * np.uint8(255))
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        return Upright((values >> 8).astype(np.uint8))  # As Pillow does with 16-bit colour.

    low, high = float(values.min()), float(values.max())
    is_float = values.dtype.kind == "f"
    if low >= -_ROUNDING:  # False for NaN.
        if is_float and high <= 1 + _ROUNDING:
            scaled = np.rint(values.astype(np.float32) * 255).astype(np.uint8)
            return Upright(scaled, 1 if high > 0 else None)
        if high <= 255 + _ROUNDING and (high > _DARKEST_8_BIT or not (values % 1).any()):
            return Upright(np.rint(values).astype(np.uint8), 255 if high > 0 else None)
        if high <= 65535 and not is_float and not is_array:  # Pillow's mode for many 16-bit files.
            return Upright((values >> 8).astype(np.uint8), 65535)
    raise UnreadableError(
        f"its values run from {low:.4g} to {high:.4g}, so black and white cannot be told; "
        "give it without normalisation, as 8 or 16 bits unsigned or as floats from 0 to 1"
    )
