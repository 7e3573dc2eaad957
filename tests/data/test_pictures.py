import numpy as np
import pytest
from PIL import Image, ImageOps

from bns.core.errors import DataError
from bns.core.images import ImageFormat
from bns.data import Survey, open_dataset, stream_images

COLOUR = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
GREY = COLOUR[..., 0]


def survey(data):
    with open_dataset(data) as dataset:
        return dataset.parts["all"].survey()


@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (3, "RGB")])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "bmp", "gif", "avif"])
def test_photos_follow_the_documented_rule(tmp_path, load, suffix, channels, mode):
    path = tmp_path / f"a.{suffix}"
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(COLOUR).save(path, exif=exif)
    with path.open("rb") as stream:
        image = ImageOps.exif_transpose(Image.open(stream)).convert(mode)
    expected = np.atleast_3d(image.resize((8, 8), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    assert (load(([path], ["a"]), channels=channels).images.pixels[0] == expected).all()
    assert (next(stream_images(path, ImageFormat(channels, 8))).pixels[0] == expected).all()


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_a_rotated_photo_is_its_upright_twin(tmp_path, load, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOUR)).save(path := tmp_path / f"a.{suffix}", exif=exif)
    assert load(([path], ["a"])).images.hashes == load(([COLOUR], ["a"])).images.hashes


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("16.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("16.pgm", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("16.tif", Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2"))),
        ("32.tif", Image.fromarray(GREY.astype(np.int32) * 257)),
        ("unit.tif", Image.fromarray(GREY.astype(np.float32) / 255)),
        ("float.tif", Image.fromarray(GREY.astype(np.float32))),
        *((f"{m}.png", Image.fromarray(GREY).convert(m)) for m in ("P", "LA", "RGB", "RGBA")),
        ("cmyk.tif", Image.fromarray(GREY).convert("CMYK")),
    ],
)
def test_grey_twin(tmp_path, load, name, image):
    image.save(tmp_path / name)
    images = load(([tmp_path / name, GREY], ["a", "a"])).images
    assert images.hashes[0] == images.hashes[1] and (images.pixels[0] == images.pixels[1]).all()


def test_heic(tmp_path, load):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(Image.new("RGB", (64, 64), "red")).save(tmp_path / "a.HEIC")
    pixels = load(([tmp_path / "a.HEIC"], ["a"])).images.pixels
    assert pixels[0, :, 0, 0].tolist() == pytest.approx([255, 0, 0], abs=4)


def test_hidden_colours_become_white(load):
    clear = np.dstack([COLOUR, np.zeros_like(GREY)])
    assert (load(([clear, Image.fromarray(clear)], ["a", "a"])).images.pixels == 255).all()


def test_hash_knows_the_shape_and_not_the_format(load):
    pair = [GREY, GREY.reshape(20, 12)], ["a", "a"]
    first, second = load(pair).images.hashes
    assert first != second and load(pair, channels=1, size=16).images.hashes[0] == first


def test_a_few_unreadable_images_are_skipped_and_many_refused(write_images, load):
    root = write_images(*(f"{i % 2}/{i:02}.png" for i in range(20)))
    files = sorted(root.glob("*/*"))
    whole = load(root).images
    files[0].write_bytes(files[0].read_bytes()[:60])
    loaded = load(root)
    assert [skipped.name for skipped in loaded.skipped] == [str(files[0])]
    assert (loaded.images.pixels == whole.pixels[1:]).all()
    assert loaded.images.fingerprint() == whole.take(slice(1, None)).fingerprint()
    for file in files[:6]:
        file.write_bytes(b"")
    with pytest.raises(DataError, match=r"6 of 20 images.*00\.png"):
        load(root)


def test_a_class_does_not_vanish(write_images, load):
    root = write_images("a/1.png", "a/2.png", "a/3.png", "b/1.png", "b/2.png")
    for file in root.glob("b/*"):
        file.write_bytes(b"")
    with pytest.raises(DataError, match="no image of class b"):
        load(root)


def test_survey_finds_one_colour_image_among_many():
    images = [np.dstack([GREY] * 3)] * 200
    assert survey((images, ["a"] * 200)) == Survey(grey=True, side=20)
    images[101] = COLOUR
    assert not survey((images, ["a"] * 200)).grey
