import io
import subprocess
import sys
from threading import Barrier, BrokenBarrierError

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from bns.core.images import FULL_RANGE, ImageFormat, Window
from bns.data import decode, image_files, open_dataset, stream_images
from bns.data.samples import Sample

COLOUR = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
GREY = COLOUR[..., 0]
WIDE, WIDE_GREY = COLOUR.astype(np.uint16) * 257, GREY.astype(np.uint16) * 257
RGB = {"photometric": "rgb"}
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}


def read(source, window=FULL_RANGE, size=16):
    """The pixels as (height, width, 3), or the error."""
    (batch,) = stream_images([source], ImageFormat(3, size, window))
    return batch.errors[0] or batch.pixels[0].transpose(1, 2, 0)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (WIDE.transpose(2, 0, 1), RGB | {"planarconfig": "separate"}, COLOUR),
        (WIDE, RGB | {"compression": "lzw", "predictor": True, "byteorder": ">"}, COLOUR),
        (WIDE, RGB | {"bigtiff": True, "tile": (16, 16), "compression": "zstd"}, COLOUR),
        (np.dstack([WIDE, WIDE_GREY | 65535]), RGB, COLOUR),
        (WIDE, BANDS, COLOUR),
        (COLOUR, BANDS, COLOUR),
        (COLOUR / np.float32(255), RGB, COLOUR),
        (GREY / 255, {}, GREY),
        ((GREY / 255).astype(np.float16), {}, GREY),
        (WIDE_GREY.astype(np.uint32), {}, GREY),
        (~WIDE_GREY, {"photometric": "miniswhite"}, GREY),
        (~GREY, {"photometric": "miniswhite"}, GREY),
    ],
)
def test_a_tiff_shows_what_it_holds(tmp_path, values, options, expected):
    tifffile.imwrite(path := tmp_path / "a.tif", values, **options)
    assert (read(path) == np.atleast_3d(expected)).all()


def test_a_tiff_that_declares_12_bits(tmp_path):
    first, second = (WIDE_GREY.astype(int) >> 4).reshape(-1, 2).T
    packed = np.c_[first >> 4, first << 4 | second >> 8, second].astype(np.uint8)
    tifffile.imwrite(path := tmp_path / "a.tif", packed.reshape(16, 24))
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag, value in ("BitsPerSample", 12), ("ImageWidth", 16):
            file.pages.first.tags[tag].overwrite(value)
    assert (read(path)[..., 0] == GREY).all()
    both = next(stream_images(path, [ImageFormat(1, 16), ImageFormat(1, 16, FULL_RANGE)]))
    assert [pixels.max() for pixels in both.resized.values()] == [15, GREY.max()]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_at_every_depth(tmp_path, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(COLOUR).save(png := tmp_path / "a.png", exif=exif)
    tifffile.imwrite(tif := tmp_path / "a.tif", WIDE, extratags=[(274, "H", 1, orientation)], **RGB)
    with Image.open(png) as image:
        assert (read(png) == ImageOps.exif_transpose(image)).all() and (
            read(tif) == read(png)
        ).all()


def tiff_encode(values):
    tifffile.imwrite(file := io.BytesIO(), values, **RGB)
    return file.getvalue()


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, tiff_encode])
def test_12_bit_colour_keeps_its_low_bits(tmp_path, encode):
    (path := tmp_path / "a.png").write_bytes(encode(WIDE >> 4))
    assert np.abs(read(path, Window(0, 4095)) - COLOUR.astype(int)).max() == 0
    assert (read(path, None) == COLOUR >> 4).all()
    with open_dataset(([path], ["a"])) as dataset:
        survey = dataset.parts["all"].survey()
    assert not survey.grey and 3500 < survey.window.high < 5500


def test_pixels_without_data_are_black_and_leave_the_window_alone(tmp_path):
    heights = np.where(np.arange(16) < 8, -9999, 500 + GREY.astype(np.float32))
    tifffile.imwrite(path := tmp_path / "a.tif", heights, extratags=[(42113, "s", 0, "-9999")])
    with open_dataset(([path], ["a"])) as dataset:
        window = dataset.parts["all"].survey().window
    assert window.low > 400 and not read(path, window)[:, :8].any()


@pytest.mark.parametrize(
    ("bands", "dtype", "options"),
    [
        (13, np.uint16, BANDS),
        (13, np.uint16, {}),
        (13, np.uint8, {}),
        (2, np.float32, BANDS),
        (4, np.uint8, BANDS),
        (4, np.uint16, RGB),
    ],
)
def test_further_bands_are_refused_by_name(tmp_path, bands, dtype, options):
    tifffile.imwrite(path := tmp_path / "a.tif", np.dstack([GREY] * bands).astype(dtype), **options)
    assert (
        read(path, Window(0, 300))
        == f"it has {bands} bands; save one of them as grey, or three as RGB"
    )


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path, options):
    Image.fromarray(COLOUR).resize((48, 48)).save(path := tmp_path / "a.jpg", **options)
    content, whole = path.read_bytes(), read(path)
    for cut in 1, 2:
        path.write_bytes(content[:-cut])
        assert (read(path) == whole).all()
    for cut in range(8, 120):
        path.write_bytes(content[:-cut])
        assert "truncated" in read(path)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Truncated File")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_junk_exif_costs_no_picture(tmp_path, suffix):
    def saved(exif):
        Image.fromarray(COLOUR).save(path := tmp_path / f"a.{suffix}", exif=b"Exif\0\0" + exif)
        return read(path)

    start, turned = b"II*\0\x08\0\0\0", b"\x12\x01\x03\0\x01\0\0\0\x06\0\0\0"
    text_as_resolution = b"\x1a\x01\x02\0\x03\0\0\0no\0\0"
    plain = saved(start + bytes(6))
    assert (saved(b"junk" * 9) == plain).all() and (saved(start + b"\xff" * 9) == plain).all()
    assert (
        saved(start + b"\2\0" + turned + text_as_resolution + bytes(4)) == np.rot90(plain, -1)
    ).all()


@pytest.mark.parametrize(("ink", "ground"), [(255, 0), (235, 0), (180, 255), (0, 255)])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "PA"])
def test_strokes_show_on_their_ground(ink, ground, mode):
    strokes = GREY > 200
    image = Image.new("L", (16, 16), ink).convert(mode[:-1])
    image.putalpha(Image.fromarray(strokes))
    assert (read(image)[..., 0] == np.where(strokes, ink, ground)).all()
    assert (read(image, None)[~strokes] == 255).all()


def test_a_light_photo_with_clear_corners_stays_on_white():
    page = np.full((16, 16, 4), 255, np.uint8)
    page[:2, :2] = 0
    assert (read(page) == 255).all()


@pytest.mark.parametrize(("room", "together"), [(512, True), (511, False), (1, False)])
def test_the_pixels_in_flight_are_bounded(monkeypatch, room, together):
    monkeypatch.setattr(decode, "usable_cpus", lambda: 8)
    monkeypatch.setattr(image_files, "_PIXELS_AT_ONCE", room)
    Image.fromarray(COLOUR).save(file := io.BytesIO(), "PNG")
    both = Barrier(2, timeout=30 if together else 0.1)

    def meets_the_other(source):
        source.decode(FULL_RANGE)
        try:
            return both.wait() >= 0
        except BrokenBarrierError:
            return False

    done = decode.decode_each([Sample("a", None, file.getvalue)] * 2, meets_the_other)
    assert [met for _, met in done] == [together] * 2


def test_the_hosts_warnings_are_left_alone(tmp_path):
    Image.fromarray(COLOUR).save(path := tmp_path / "a.jpg")
    program = f"""
import warnings, PIL.Image, bns.data, bns.core.images
PIL.Image.MAX_IMAGE_PIXELS = 200
before = list(warnings.filters)
(batch,) = bns.data.stream_images({str(path)!r}, bns.core.images.ImageFormat(3, 8))
assert batch.errors == [None] and warnings.filters == before
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("values", [GREY, WIDE_GREY])
def test_of_several_pages_the_first_is_used(tmp_path, values):
    first, second = Image.fromarray(values), Image.fromarray(~values)
    first.save(path := tmp_path / "a.tif", save_all=True, append_images=[second])
    assert (read(path)[..., 0] == GREY).all()
