"""The one way from a picture to a network's input, for learning and predicting alike."""

import hashlib
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageStat

from bns.core.errors import DataError
from bns.core.images import FULL_RANGE, ImageFormat, Window
from bns.core.spill import allocate
from bns.data.depth import Deep, other_scale

Picture = Image.Image | NDArray[Any]
"""An array is (height, width) or (height, width, channels)."""
Upright = Picture | Deep
"""A picture that is turned as a viewer shows it, and has 8 bits unless it is `Deep`."""

_TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}
"""From EXIF's orientation to Pillow's `Transpose`."""
_WHITE_INK = 224


class UnreadableError(Exception):
    """One picture cannot be used. The message is the reason, without the picture's name."""


class Decoder:
    """One picture, decoded when it is asked for."""

    def __init__(self, picture: Picture) -> None:
        self._picture = picture

    def header(self) -> Picture:
        return self._picture

    def decode(self, window: Window | None) -> Upright:
        return upright(self._picture)


class Prepared(NamedTuple):
    pixels: NDArray[np.uint8]
    """(channels, size, size)"""
    hash: str
    white: float | None
    """The value taken for white, where neither the type nor a window said."""
    photo: Picture | None = None
    """At its full size, upright and in 8 bits, if that was asked for."""


def prepare(
    source: Decoder, image_format: ImageFormat, hashed: bool = True, whole: bool = False
) -> Prepared:
    window = image_format.window
    picture = source.decode(window)
    eight_bits, white = shown(picture, window), None
    if isinstance(picture, Deep) and picture.values.dtype.str[1:] != "u2" and picture.high > 0:
        white = None if window and window.low is not None else picture.white
    digest = _hash(picture, eight_bits, window) if hashed else ""
    return Prepared(resize(eight_bits, image_format), digest, white, eight_bits if whole else None)


class OneScale:
    """Refuses pictures that belong together but were each taken to have another white."""

    def __init__(self) -> None:
        self._first: tuple[str, float] | None = None

    def check(self, name: str, prepared: object) -> None:
        if not isinstance(prepared, Prepared) or prepared.white is None:
            return
        self._first = first, white = self._first or (name, prepared.white)
        if prepared.white != white:
            raise DataError(
                f"The values of {first} seem to run from 0 to {white}, but those of {name} from "
                f"0 to {prepared.white}. Convert all the images to uint8 or uint16."
            )


def upright(picture: Picture) -> Upright:
    if 0 in (picture.shape if isinstance(picture, np.ndarray) else picture.size):
        raise UnreadableError("it has no pixels")
    if isinstance(picture, np.ndarray):
        values = picture * np.uint8(255) if picture.dtype == bool else picture
        return values if values.dtype == np.uint8 else Deep(values, is_array=True)
    picture.load()  # A PNG may state its orientation after its pixels.
    turn = _TURNS.get(orientation(picture))
    image = picture if turn is None else picture.transpose(Image.Transpose(turn))
    if image.mode == "F" or image.mode.startswith("I"):  # `convert` would clip these at 255.
        is_16_bit = image.mode == "I" and picture.format == "PPM"
        return Deep(np.asarray(image, dtype=np.uint16 if is_16_bit else None))
    return image


def orientation(image: Image.Image) -> int:
    with suppress(Exception):  # Junk in the EXIF block raises nearly every type.
        return int(image.getexif()[ExifTags.Base.Orientation])
    return 1


def shown(picture: Upright, window: Window | None) -> Picture:
    """The picture in 8 bits, as opaque grey or RGB."""
    if isinstance(picture, Deep):
        picture = picture.through(window)
    elif window and window.low is not None:
        raise other_scale("it has 8 bits", window)
    if isinstance(picture, np.ndarray):
        if picture.ndim == 2 or picture.shape[2] % 2:
            return picture[..., 0] if picture.shape[2:] == (1,) else picture
        picture = Image.fromarray(picture)
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        ground = "black" if window and _is_white_ink(picture) else "white"
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, ground), picture)
    return picture if picture.mode in ("L", "RGB") else picture.convert("RGB")


def _is_white_ink(image: Image.Image) -> bool:
    """Whether it would vanish on white. A light photo with rounded corners would not."""
    alpha = image.getchannel("A")
    is_cut_out = 0 < ImageStat.Stat(alpha).mean[0] < 0.9 * 255
    return is_cut_out and ImageStat.Stat(image.convert("L"), alpha).mean[0] > _WHITE_INK


def _hash(picture: Upright, eight_bits: Picture, window: Window | None) -> str:
    """`eight_bits` is what `shown` gave. The hash is the same whatever the window's bounds."""
    if window and isinstance(picture, Deep):
        twin = picture.has_8_bit_twin()
        eight_bits = (
            shown(picture.full_range(), FULL_RANGE) if twin else picture.values.astype("<f4")
        )
    values = np.asarray(eight_bits)
    # One row settles it for nearly every colour photo.
    if values.ndim == 3 and _is_grey(values[len(values) // 2]) and _is_grey(values):
        values = values[..., 0]
    digest = hashlib.sha256(b"%dx%d:" % values.shape[:2])
    digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()[:32]


def _is_grey(values: NDArray[Any]) -> bool:
    return bool((values[..., 1:] == values[..., :1]).all())


def resize(picture: Picture, image_format: ImageFormat) -> NDArray[np.uint8]:
    """From what `shown` gave to (channels, size, size)."""
    channels, size = image_format.channels, image_format.size
    if isinstance(picture, np.ndarray):
        if picture.shape == (size, size):  # Spares Pillow the tiny grey images.
            return picture[None].repeat(channels, 0)
        picture = Image.fromarray(picture)
    image = picture.convert("L") if channels == 1 else picture
    values = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
    return values.transpose(2, 0, 1) if values.ndim == 3 else values[None].repeat(channels, 0)


def resize_pixels(pixels: NDArray[np.uint8], image_format: ImageFormat) -> NDArray[np.uint8]:
    """Resizes prepared images, (N, C, S, S), to another format. No window is applied again."""
    resized = allocate((len(pixels), image_format.channels, image_format.size, image_format.size))
    for row, image in enumerate(pixels):
        resized[row] = resize(shown(image.transpose(1, 2, 0), None), image_format)
    return resized
