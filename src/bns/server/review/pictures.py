"""A user's photo as a browser can show it: upright, in 8 bits, and no larger than needed."""

import io
from contextlib import suppress
from functools import partial

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from bns.core.errors import DataError
from bns.core.images import Window
from bns.data.decode import decode_each
from bns.data.files import File
from bns.data.limits import MAX_PIXELS
from bns.data.prepare import Decoder, UnreadableError, Upright, shown, upright
from bns.data.samples import Sample

SIDES = {"small": 360, "large": 1400}
_TINY = 96
"""Up to this side a picture's pixels are enlarged as squares, where a browser would blur them."""


def picture(file: File, window: Window | None, side: int) -> Image.Image:
    ((_, result),) = decode_each([Sample.of_file(file)], partial(_scaled, window, side))
    if isinstance(result, UnreadableError):
        raise DataError(f"{file} cannot be read: {result}.")
    return result


def as_jpeg(image: Image.Image) -> bytes:
    stream = io.BytesIO()
    image.convert("RGB").save(stream, "JPEG", quality=88)
    return stream.getvalue()


def _scaled(window: Window | None, side: int, source: Decoder) -> Image.Image:
    draft = _draft(source, side)
    eight_bits = shown(source.decode(window) if draft is None else draft, window)
    image = eight_bits if isinstance(eight_bits, Image.Image) else Image.fromarray(eight_bits)
    if max(image.size) <= _TINY:
        times = side // max(image.size)
        return image.resize((image.width * times, image.height * times), Image.Resampling.NEAREST)
    image.thumbnail((side, side))
    return image


def _draft(source: Decoder, side: int) -> Upright | None:
    """A JPEG that is decoded at a fraction of its size takes a seventh of the time."""
    with suppress(UnreadableError, OSError):  # `decode` reads more kinds, and mends some.
        header = source.header()
        if isinstance(header, JpegImageFile) and header.width * header.height <= MAX_PIXELS:
            header.draft(None, (side, side))
            return upright(header)
    return None
