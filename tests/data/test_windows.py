import hashlib

import msgspec
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from bns.core.errors import DataError
from bns.core.images import FULL_RANGE, ImageFormat, Window, describe_window
from bns.data import open_dataset, stream_images
from bns.data.prepare import resize_pixels

FIELD = gaussian_filter(np.random.default_rng(0).normal(size=(40, 32, 32)), (0, 3, 3))
SCENES = (FIELD - FIELD.min()) / np.ptp(FIELD)
SCALES = {
    "8 bits": (SCENES * 255).astype(np.uint8),
    "16 bits": (SCENES * 65535).astype(np.uint16),
    "fractions": SCENES.astype(np.float32),
    "10 bits": (SCENES * 1023).astype(np.uint16),
    "12 bits": (SCENES * 4095).astype(np.uint16),
    "14 bits": (SCENES * 16383).astype(np.uint16),
    "thermal": (7700 + SCENES * 200).astype(np.uint16),
    "kelvin": (293 + SCENES * 12).astype(np.float32),
    "celsius": 18 + SCENES * 12,
    "hounsfield": (SCENES * 2000 - 1000).astype(np.int16),
    "reflectance": (SCENES * 0.05).astype(np.float32),
}
FULL, NARROW = list(SCALES)[:3], list(SCALES)[3:]


def window_of(images, labels=None):
    with open_dataset((list(images), labels or ["a"] * len(images))) as dataset:
        return dataset.parts["all"].survey().window


def load(images, window):
    with open_dataset((list(images), ["a"] * len(images))) as dataset:
        return dataset.parts["all"].load(ImageFormat(1, 32, window))


def stream(images, window):
    return next(stream_images(list(images), ImageFormat(1, 32, window)))


@pytest.mark.parametrize("scale", SCALES)
def test_every_scale_keeps_its_detail(scale):
    images = SCALES[scale]
    window = window_of(images)
    assert (window == FULL_RANGE) == (scale in FULL)
    assert (
        window
        == window_of(images[::-1])
        == msgspec.json.decode(msgspec.json.encode(window), type=Window)
    )
    loaded = load(images, window).images
    assert np.ptp(loaded.pixels) > 160 and len({*loaded.hashes}) == len(images)
    assert np.corrcoef(loaded.pixels.ravel(), SCENES.ravel())[0, 1] > 0.999
    assert np.array_equal(stream(images, window).pixels, loaded.pixels)


@pytest.mark.parametrize("scale", NARROW)
def test_the_stated_formula_gives_the_pixels(scale):
    window = window_of(images := SCALES[scale])
    formula, bounds = describe_window(window).split("8-bit value ")[1].split(", with ")
    names = {"v": images.astype(float), "round": np.round, "clip": np.clip}
    exec(bounds.replace(" and ", ";").rstrip("."), names)
    assert np.array_equal(eval(formula, names), stream(images, window).pixels[:, 0])


@pytest.mark.parametrize(("scale", "faults"), [("thermal", (0, 65535)), ("kelvin", (np.nan, 1e9))])
def test_hot_and_dead_pixels_change_next_to_nothing(scale, faults):
    clean, images = window_of(SCALES[scale]), SCALES[scale].copy()
    images[:, :, 7], images[:, 3:5, 20:22], images[:, 25, 11] = faults[0], faults[1], faults[1]
    window = window_of(images)
    assert (window.low, window.high) == pytest.approx((clean.low, clean.high), rel=1e-3)
    assert len({*load(images, window).images.hashes}) == len(images)


def test_a_stray_is_skipped_but_a_rare_hot_class_is_kept():
    images = SCALES["thermal"].copy()
    images[:2] += 3000
    assert [one.name for one in load(images, window_of(images)).skipped] == [
        "images[0]",
        "images[1]",
    ]
    assert not load(images, window_of(images, ["hot"] * 2 + ["a"] * 38)).skipped


def test_brighter_images_and_hot_spots_are_answered():
    thermal, spotted = SCALES["thermal"], SCALES["thermal"].copy()
    spotted[:, :8, :8] += 9000
    assert not any(stream([*thermal + 80, *thermal - 40, *spotted], window_of(thermal)).errors)
    brighter = stream(SCALES["12 bits"] * 1.2, window_of(SCALES["12 bits"]))
    assert not any(brighter.errors) and (brighter.pixels == 255).mean() < 1e-3


@pytest.mark.parametrize(
    ("task", "others"),
    [
        ("8 bits", ["10 bits", "12 bits", "14 bits", "thermal", "kelvin", "hounsfield"]),
        ("16 bits", ["12 bits", "thermal"]),
        ("12 bits", ["8 bits", "16 bits", "fractions", "thermal"]),
        ("thermal", ["8 bits", "16 bits", "fractions", "12 bits", "kelvin"]),
        ("celsius", ["8 bits", "fractions", "kelvin", "thermal"]),
    ],
)
def test_another_scale_is_an_error_for_that_format_alone(task, others):
    window = window_of(SCALES[task])
    for other in others:
        formats = [ImageFormat(1, 8, one) for one in (window, window_of(SCALES[other]))]
        (batch,) = stream_images(list(SCALES[other]), formats)
        assert all(batch.errors_by_format[formats[0]]) and not batch.resized[formats[0]].any()
        assert not any(batch.errors_by_format[formats[1]])
        assert len(load([*SCALES[task], SCALES[other][0]], window).skipped) == 1


def test_dark_pictures_on_the_right_scale_are_answered():
    dark = SCALES["8 bits"] // 20
    assert not any(
        stream([*dark.astype(np.uint16) * 257, *SCALES["reflectance"]], FULL_RANGE).errors
    )
    mixed = [*SCALES["16 bits"][:30], *SCALES["12 bits"][30:]]
    assert not any(stream([*mixed, *SCALES["8 bits"]], window_of(mixed)).errors)
    assert window_of(dark / 255) == FULL_RANGE


def test_normalised_arrays_are_still_refused():
    images = (SCENES - 0.45) / 0.22
    with pytest.raises(DataError, match="without normalisation"):
        load(images, window_of(images))


def test_a_hash_ignores_the_window_and_matches_the_8_bit_twin():
    def hashes(images, window):
        return load(images, window).images.hashes.tolist()

    deep, thermal = SCALES["16 bits"], SCALES["thermal"]
    twins = hashes((deep >> 8).astype(np.uint8), None)
    assert twins == hashes(deep, FULL_RANGE) == hashes(deep, Window(9_000, 50_000))
    assert hashes(thermal, Window(7000, 8000)) == hashes(thermal, Window(dim=True))


@pytest.mark.parametrize("scale", ["12 bits", "thermal"])
def test_a_task_without_a_window_keeps_the_top_byte(scale):
    top = (SCALES[scale] >> 8).astype(np.uint8)
    images = load(SCALES[scale], None).images
    assert np.array_equal(images.pixels[:, 0], top)
    assert (
        images.hashes[0].decode() == hashlib.sha256(b"32x32:" + top[0].tobytes()).hexdigest()[:32]
    )


@pytest.mark.parametrize(
    "values",
    [(1, None), (None, 1), (2, 2), (3, 1), (0, np.inf), (np.nan, 1), (0, 1e-320), (0, 1, True)],
)
def test_impossible_windows(values):
    with pytest.raises(ValueError, match="window"):
        Window(*values)


@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1), (3, 3)])
def test_remembered_pixels_are_resized_without_the_window(before, after):
    pixels = SCALES["8 bits"][:6].reshape(-1, before, 32, 32)
    image = Image.fromarray(pixels[1].transpose(1, 2, 0).squeeze()).convert(
        "RGB" if after == 3 else "L"
    )
    resized = resize_pixels(pixels, ImageFormat(after, 20, Window(7000, 8000)))
    assert np.array_equal(resized[1].transpose(1, 2, 0).squeeze(), image.resize((20, 20), 2))
