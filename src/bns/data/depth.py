"""Pixels of more than 8 bits: their scale, and the window that a set of them needs."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bns.core.images import FULL_RANGE, Window

_ROUNDING = 1e-3
"""How far arithmetic may have pushed a float outside its range."""
_NORMALISED = 8
"""Fractions that peak between 1 and this were more likely normalised than nearly black."""
_HEADROOM = 0.25
_STRAY_WIDTHS = 4
"""Up to a tenth of a class may be strays, which lie this many widths of the rest away from it."""


class ScaleError(ValueError):
    """A picture's values do not fit a window. The message is the reason."""


class Extent(NamedTuple):
    low: float
    high: float
    white: float | None
    normalised: bool

    @property
    def dim(self) -> bool:
        """Whether it could as well be 14-bit or thermal data as a 16-bit picture."""
        return self.white == 65535 and (self.high < 2**14 or self.high - self.low < 2**12)


class Deep:
    """A picture whose values are not bytes. `white` goes by it alone, and None is unknown."""

    def __init__(self, values: NDArray[Any], *, is_array: bool = False) -> None:
        self.values, self.is_float = values, values.dtype.kind == "f"
        self.white: float | None = None
        self.low, self.high = low, high = float(values.min()), float(values.max())
        if values.dtype.str[1:] == "u2":
            self.white = 65535
        elif low >= -_ROUNDING:  # False for NaN.
            if self.is_float and high <= 1 + _ROUNDING:
                self.white = 1
            elif high <= 255 + _ROUNDING and (high > _NORMALISED or not (values % 1).any()):
                self.white = 255
            elif high <= 65535 and not self.is_float and not is_array:
                self.white = 65535  # Many 16-bit files hold 32-bit integers.
        self._normalised = is_array and self.is_float and max(-low, high) <= _NORMALISED

    def full_range(self) -> NDArray[np.uint8]:
        if self.white is None:
            raise ScaleError(
                f"its values run from {self.low:.5g} to {self.high:.5g}, so black and white cannot "
                "be told; give it without normalisation, as 8 or 16 bits or as floats from 0 to 1"
            )
        if self.white == 65535:
            return (self.values >> 8).astype(np.uint8)  # As Pillow does with 16-bit colour.
        scaled = self.values.astype(np.float32) * 255 if self.white == 1 else self.values
        return np.rint(scaled).astype(np.uint8)

    def is_widened(self) -> bool:
        """Whether it is an 8-bit picture in a wider type."""
        if self.white is None:
            return False
        exact = self.full_range() * np.float32(self.white / 255)
        if self.white == 65535:
            return bool((self.values == exact).all() or not (self.values % 256).any())
        rounding = 1e-3 if self.values.dtype == np.float16 else 1e-6
        return bool((np.abs(self.values - exact) <= exact * rounding).all())

    def has_8_bit_twin(self) -> bool:
        """Whether 8 bits keep enough to tell it from other pictures. Hot pixels add few levels."""
        if self.white is None:
            return False
        return np.bincount(self.full_range().ravel()).nonzero()[0].size > 32 or self.is_widened()

    def colours(self) -> NDArray[Any]:
        """Without the alpha channel, and NaN where that hides them."""
        if self.values.ndim == 2 or self.values.shape[2] % 2:
            return self.values
        return np.where(self.values[..., -1:] == 0, np.float32("nan"), self.values[..., :-1])

    def extent(self) -> Extent:
        """Of the values that fill the corners of some 3 x 3 square, which hot pixels do not."""
        colours = self.colours()

        def extreme(inner: Callable[..., Any], outer: np.ufunc) -> float:
            rows = inner(colours, np.roll(colours, 2, 0))
            return float(outer.reduce(inner(rows, np.roll(rows, 2, 1)), None))

        low, high = extreme(np.maximum, np.fmin), extreme(np.minimum, np.fmax)
        if not low < high:  # Thin strokes on a flat ground are all that there is.
            low, high = float(np.fmin.reduce(colours, None)), float(np.fmax.reduce(colours, None))
        if not -1e20 < low <= high < 1e20:
            raise ScaleError(f"its values run from {low:.5g} to {high:.5g}, which is no picture")
        return Extent(low, high, self.white, self._normalised)

    def through(self, window: Window | None) -> NDArray[np.uint8]:
        if window is None or window.low is None or window.high is None:
            checked = window and not window.dim and self.white == 65535
            if checked and (extent := self.extent()).dim and not self.is_widened():
                raise other_scale(f"its values run from {extent.low:g} to {extent.high:g}", window)
            return self.full_range()
        if (colours := self.colours()) is not self.values:
            alpha = self.values[..., -1]
            if (alpha[alpha != 0] != alpha.max()).any():
                raise ScaleError(too_many_bands(self.values.shape[2]))
        shares = np.subtract(colours, window.low, dtype=float) / (window.high - window.low)
        inside, far = (shares >= 0) & (shares <= 1), (shares < -1) | (shares > 2)
        fractions = self.white == 1 and self.high > 0 and window.high - window.low > _NORMALISED
        # A small hot spot may be the very thing to find, so it only saturates.
        if inside.mean() < 0.01 or far.mean() > 0.2 or fractions:
            raise other_scale(f"its values run from {self.low:.5g} to {self.high:.5g}", window)
        return np.rint(np.fmin(np.fmax(shares, 0), 1) * 255).astype(np.uint8)


def other_scale(found: str, window: Window | None) -> ScaleError:
    narrow = window and window.low is not None and f"from {window.low:g} to {window.high:g}"
    return ScaleError(
        f"{found}, but the task's values run {narrow or 'over the full range of 8 or 16 bits'}; "
        "give it on the scale of the training images"
    )


def too_many_bands(bands: int) -> str:
    return f"it has {bands} bands; save one of them as grey, or three as RGB"


def choose_window(classes: Collection[list[Extent]]) -> Window:
    """From the extents of each class's images, so that a rare hot class counts in full."""
    low = min(sorted(e.low for e in one)[len(one) // 10] for one in classes)
    high = max(sorted(e.high for e in one)[-1 - len(one) // 10] for one in classes)
    reach = _STRAY_WIDTHS * (high - low)
    kept = [e for one in classes for e in one if low - reach <= e.low and e.high <= high + reach]
    low, high = min(e.low for e in kept), max(e.high for e in kept)
    whites = {e.white for e in kept}
    white = kept[0].white if len(whites) == 1 else None
    normalised = None in whites and all(e.normalised for e in kept)
    if normalised or low == high or (white and high - low > white / 3):
        return Window(dim=True) if any(e.dim for e in kept) else FULL_RANGE
    room, digits = _HEADROOM * (high - low), 3 - int(np.log10(high - low) // 1)
    bottom = low - room if low < 0 else max(0.0, low - room)
    return Window(round(bottom, digits), round(high + room, digits))
