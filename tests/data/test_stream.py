import shutil
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from bns.core.errors import DataError
from bns.core.images import ImageFormat
from bns.data import stream_images
from bns.data.prepare import Decoder, prepare

FORMAT = ImageFormat(3, 8)
IMAGE = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)


def test_order_is_kept_and_an_unreadable_image_keeps_its_row(write_images):
    root = write_images("z.png", "f/b/1.png", "f/a.png", "f/.hidden.png", "bare")
    zipped = shutil.make_archive(root / "f", "zip", root / "f")
    (root / "f/a.png").write_text("no image")
    batches = list(stream_images([root / "z.png", root / "f", zipped, root / "bare"], FORMAT, 4))
    names = ["z.png", "f/a.png", "f/b/1.png", "f.zip/a.png", "f.zip/b/1.png", "bare"]
    assert [name for batch in batches for name in batch.names] == [str(root / n) for n in names]
    assert [bool(error) for error in batches[0].errors] == [False, True, False, False]
    assert not batches[0].pixels[1].any() and batches[1].errors == [None, None]


@pytest.mark.parametrize(
    "inputs", [IMAGE, IMAGE[None], [IMAGE], Image.fromarray(IMAGE), [(IMAGE / 255, "cat")]]
)
def test_one_image_in_memory(inputs):
    (batch,) = stream_images(inputs, FORMAT)
    assert batch.names == ["images[0]"] and (batch.pixels[0] == IMAGE.transpose(2, 0, 1)).all()


def test_reads_no_further_than_it_must():
    endless = repeat(Image.fromarray(IMAGE))
    assert next(stream_images(endless, FORMAT, 5)).pixels.shape == (5, 3, 8, 8)


def test_mistakes_are_raised_before_the_first_batch(write_images):
    root = write_images("a.png", "empty/notes.txt")
    (root / "empty/notes.txt").write_text("Photos to come")
    for inputs, cause in [
        ([root / "a.png"] * 99 + [root / "b.png"], "b.png' does not exist"),
        (root / "empty", "no images"),
        ([], "no images"),
        (IMAGE.transpose(2, 0, 1), "one image or several"),
        ([IMAGE / 255, IMAGE / 1], "from 0 to 1, but"),
    ]:
        with pytest.raises(DataError, match=cause):
            stream_images(inputs, FORMAT, 2)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {}),
        ("grey RGB", {}),
        ("L", {}),
        ("P", {}),
        ("RGBA", {}),
        ("I;16", {}),
        ("RGB", {"transparency": tuple(IMAGE[0, 0].tolist())}),
        ("RGB", {"orientation": 6}),
    ],
)
def test_one_decoding_gives_what_learning_sees_in_every_format(
    tmp_path, monkeypatch, mode, options
):
    path, exif = tmp_path / "image.png", Image.Exif()
    exif[0x0112] = options.get("orientation", 1)
    image = Image.fromarray(IMAGE[:, :7])
    for step in mode.replace("grey", "L").replace("I;16", "I I;16").split():
        image = image.convert(step)
    image.save(path, exif=exif, **options)
    formats = [ImageFormat(3, 5), ImageFormat(1, 5), ImageFormat(3, 12)]
    with Image.open(path) as saved:
        expected = [prepare(Decoder(saved), one).pixels for one in formats]

    opened, png = [], PngImagePlugin.PngImageFile
    monkeypatch.setattr(png, "load_end", lambda me, end=png.load_end: opened.append(end(me)))
    (batch,) = stream_images(path, formats)
    assert len(opened) == 1
    for one, pixels in zip(formats, expected, strict=True):
        assert np.array_equal(batch.resized[one][0], pixels)


@pytest.mark.parametrize("zipped", [False, True])
def test_nothing_in_a_folder_is_passed_over_in_silence(write_images, zipped):
    root = write_images("a.png", "bare", "b.dat", "frame.0001", ".old/d.png")
    Image.fromarray(IMAGE).save(root / "c.jp2")
    Image.fromarray(IMAGE).save(root / "preview.dng", "TIFF")
    (root / "scan.dcm").write_bytes(b"")
    (root / "scan2").write_bytes(bytes(128) + b"DICM")
    (root / "cars.csv").write_text("BMW,1\n" * 9)
    (root / "notes").write_text("Python makes these")
    notes = []
    given = shutil.make_archive(root, "zip", root) if zipped else root
    (batch,) = stream_images(given, FORMAT, say=notes.append)
    assert dict(zip((Path(name).name for name in batch.names), batch.errors, strict=True)) == {
        **dict.fromkeys(["a.png", "bare", "b.dat", "frame.0001", "c.jp2"]),
        "preview.dng": ".dng files are not read; convert it to PNG or TIFF",
        "scan.dcm": ".dcm files are not read; convert it to PNG or TIFF",
        "scan2": ".dcm files are not read; convert it to PNG or TIFF",
    }
    assert "2 files" in notes[0] and "cars.csv" in notes[0] and "notes" in notes[0]
    assert "1 hidden image" in notes[1] and "d.png" in notes[1]
