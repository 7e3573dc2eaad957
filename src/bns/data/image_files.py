"""Reads one image file: with Pillow, or with another library where Pillow would lose bits."""

import io
import math
from contextlib import suppress
from functools import cache
from threading import Condition
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bns.core.images import Window
from bns.data.depth import Deep, too_many_bands
from bns.data.limits import MAX_PIXELS
from bns.data.prepare import Decoder, Picture, UnreadableError, Upright, orientation, upright

_PIXELS_AT_ONCE = 98_000_000
"""Eight photos of 12 megapixels, or one of 50. A deep pixel counts four times."""
_CAMERA_RAW = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw")
_OTHER_FORMATS = (".dcm", ".dicom", ".exr", ".fits", ".ico", ".jxl", ".nii", ".psd", ".svg", ".tga")
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_FILLERS = [
    b"".join(data * 9 + bytes([0xFF, 0xD0 + marker % 8]) for marker in range(first, first + 9))
    for data, first in ((b"\x55\xaa", 0), (b"\xc7\x31", 4))
]
"""Made-up data. Whichever restart marker a decoder awaits, it takes one of these two."""


class NoImageError(UnreadableError):
    """The file does not even begin like an image."""


class ImageFile(Decoder):
    _room = Condition()
    _pixels_held = 0
    """By all the open files together."""

    def __init__(self, stream: IO[bytes], suffix: str) -> None:
        self._stream, self.suffix, self._held, self._fits_pillow = stream, suffix, 0, True
        # For this file alone, and without the lock that `cached_property` shares among threads.
        self._deep, self._plain = cache(self._read_deep), cache(self._read_plain)

    def close(self) -> None:
        self._stream.close()
        del self._deep, self._plain
        with self._room:
            ImageFile._pixels_held -= self._held
            self._room.notify_all()

    def header(self) -> Picture:
        return _open(self._stream, self.suffix)

    def content(self, most: int) -> bytes | None:
        """The whole file, unless it has more bytes than `most`."""
        return _start(self._stream, -1) if self._stream.seek(0, io.SEEK_END) <= most else None

    def decode(self, window: Window | None) -> Upright:
        # A task without a window was learned from Pillow's reading, right or wrong.
        if window is None and self._fits_pillow:
            with suppress(UnreadableError):
                return self._plain()
        return self._deep() or self._plain()

    def _reserve(self, pixels: int, is_deep: bool) -> None:
        """Waits for room. An image that needs more than there is gets it all."""
        if pixels > MAX_PIXELS:
            raise UnreadableError(
                f"it has more than {MAX_PIXELS:,} pixels, the limit; scale it down"
            )
        wanted = 0 if self._held else min(pixels * (4 if is_deep else 1), _PIXELS_AT_ONCE)
        with self._room:
            self._room.wait_for(lambda: ImageFile._pixels_held + wanted <= _PIXELS_AT_ONCE)
            ImageFile._pixels_held += wanted
            self._held += wanted

    def _read_plain(self) -> Upright:
        image = _open(self._stream, self.suffix)
        self._reserve(image.width * image.height, image.mode[0] in "IF")
        try:
            image.load()
        except OSError:
            if image.format not in ("JPEG", "MPO"):
                raise
            # If only the end marker is missing, data put before it cannot change a pixel.
            content = _start(self._stream, -1).removesuffix(b"\xff")
            mended = (io.BytesIO(content + more + b"\xff\xd9") for more in (b"", *_JPEG_FILLERS))
            image = _open(next(mended), "")
            if any(_open(other, "").tobytes() != image.tobytes() for other in mended):
                raise
        return upright(image)

    def _read_deep(self) -> Deep | Image.Image | None:
        """None for a file that Pillow reads in full."""
        head = _start(self._stream)
        if head.startswith(_TIFF_MARKS) and self.suffix not in _CAMERA_RAW:
            return self._read_tiff()
        if not head.startswith(b"\x89PNG") or head[24:26] not in (b"\x10\2", b"\x10\4", b"\x10\6"):
            return None
        from imagecodecs import png_decode  # For 16 bits with colour or alpha.

        image = _open(self._stream, self.suffix)
        self._reserve(image.width * image.height, True)
        exif = orientation(image)
        return Deep(_turn(png_decode(_start(self._stream, -1)), exif))

    def _read_tiff(self) -> Deep | Image.Image | None:
        import tifffile

        with tifffile.TiffFile(self._stream, offset=0) as file:
            page = file.pages.first
            self._fits_pillow = page.samplesperpixel <= 6  # It would print an error for more.
            is_grey, is_rgb = page.photometric in (0, 1), page.photometric == 2
            has_alpha = page.samplesperpixel == (2 if is_grey else 4) and 0 not in page.extrasamples
            bands, is_deep = page.samplesperpixel - has_alpha, page.bitspersample > 8
            if page.is_dng:
                raise UnreadableError(".dng files are not read; convert it to PNG or TIFF")
            if is_grey and file.pages.is_multipage and {*file.series[0].axes} & {"C", "Q"}:
                raise UnreadableError(too_many_bands(min(file.series[0].shape)))  # One a page.
            if not (is_grey or is_rgb) or (not is_deep and bands in ((1,) if is_grey else (3, 4))):
                return None
            if bands not in ((1, 3) if is_grey else (3, 4)):
                raise UnreadableError(too_many_bands(bands))
            self._reserve(math.prod(page.shaped) // page.samplesperpixel, True)
            values = np.moveaxis(page.asarray(squeeze=False, maxworkers=1)[:, 0], 0, 2)
            values = values.reshape(*values.shape[:2], -1)[..., : 3 if bands == 4 else None]
            if values.dtype == np.uint16 and page.bitspersample < 16:
                values = np.rint(values * (65535 / (2**page.bitspersample - 1))).astype(np.uint16)
            if page.photometric == 0:  # Zero is white.
                values[..., 0] = 1 - values[..., 0] if values.dtype.kind == "f" else ~values[..., 0]
            if values.dtype.kind != "u" and page.nodata and (values == page.nodata).any():
                values = np.where(values == page.nodata, np.float32("nan"), values)
            values = _turn(values, page.tags.valueof("Orientation", 1))
            return Image.fromarray(values) if values.dtype == np.uint8 else Deep(values)


def _open(stream: IO[bytes], suffix: str) -> Image.Image:
    """As `Image.open`, without its warning about sizes that are within our own limit."""
    head = _start(stream)
    is_raw = suffix in _CAMERA_RAW and head.startswith(_TIFF_MARKS)  # Pillow would see a preview.
    for factory, accept in () if is_raw else _plugins().values():
        if accept(head[:16]) is True:
            with suppress(SyntaxError, ValueError, OSError):
                stream.seek(0)
                return factory(stream, "")
    if (suffix := ".dcm" if head[128:] == b"DICM" else suffix) in _CAMERA_RAW + _OTHER_FORMATS:
        raise UnreadableError(f"{suffix} files are not read; convert it to PNG or TIFF")
    if suffix in (".heic", ".heif") and "HEIF" not in _plugins():
        raise UnreadableError("HEIC needs an extra: pip install 'bns[heic]'")
    raise NoImageError("it is empty, damaged or no image")


def _start(stream: IO[bytes], size: int = 132) -> bytes:
    stream.seek(0)
    return stream.read(size)


@cache
def _plugins() -> dict[str, Any]:
    """Formats that run other programs, as EPS does, stay out."""
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    wanted = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000")
    return {name: Image.OPEN[name] for name in wanted if name in Image.OPEN}


def _turn(values: NDArray[Any], exif: int) -> NDArray[Any]:
    values = values.swapaxes(0, 1) if exif in (5, 6, 7, 8) else values
    return values[:: -1 if exif in (3, 4, 7, 8) else 1, :: -1 if exif in (2, 3, 6, 7) else 1]
