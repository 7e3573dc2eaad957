"""Draws a heat map over its photo."""

import re
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bns.outputs.files import write_file

_SMALLEST, _LARGEST = 256, 1024
"""The picture's longer side."""
_COLD, _HOT, _OPACITY = np.array([255, 0, 0]), np.array([255, 235, 0]), 0.6


def draw_heat_map(photo: Image.Image, heat: NDArray[np.floating]) -> Image.Image:
    """`photo` is upright, and `heat` covers its whole frame. Little heat leaves it as it is."""
    scale = min(max(*photo.size, _SMALLEST), _LARGEST) / max(photo.size)
    size = max(1, round(photo.width * scale)), max(1, round(photo.height * scale))
    photo_HWC = np.asarray(photo.convert("RGB").resize(size))
    resized = Image.fromarray(heat.astype(np.float32)).resize(size, Image.Resampling.BILINEAR)
    heat_HW1 = np.asarray(resized)[:, :, None]
    colours_HWC = _COLD + (_HOT - _COLD) * heat_HW1
    blend_HWC = photo_HWC + (colours_HWC - photo_HWC) * _OPACITY * heat_HW1
    return Image.fromarray(blend_HWC.round().astype(np.uint8))


class HeatMapFolder:
    """Names each picture after its image, so that none replaces another, or an image itself."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._taken = folder, set[str]()

    def write(self, path: str, photo: Image.Image, heat: NDArray[np.floating]) -> Path:
        stem = re.sub(r"[^\w.-]+", "_", Path(path).stem).strip("._")[:60] or "image"
        name, number = stem, 1
        while name.casefold() in self._taken:
            name = f"{stem}-{(number := number + 1)}"
        self._taken.add(name.casefold())
        content, file = BytesIO(), self._folder / f"{name}.heat.png"
        draw_heat_map(photo, heat).save(content, "PNG")
        write_file(file, content.getvalue())
        return file
