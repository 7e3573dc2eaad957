import struct
import zipfile

import numpy as np
import pytest
from PIL import Image

from bns.core.errors import DataError
from bns.core.limits import MAX_CLASSES


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, load, side):
    Image.new("L", (1, 1)).save(path := tmp_path / "a.bmp")
    content = bytearray(path.read_bytes())
    struct.pack_into("<II", content, 18, side, side)
    path.write_bytes(content)
    with pytest.raises(DataError, match="120,000,000 pixels"):
        load(([path], ["a"]))


@pytest.mark.parametrize(("entries", "gib", "limit"), [(1, 3, "2 GiB"), (300, 1, "256 GiB")])
def test_a_zip_is_refused_by_its_stated_size(tmp_path, listed, entries, gib, limit):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for index in range(entries):
            archive.writestr(f"a/{index}.png", b"")
            archive.filelist[-1].file_size = gib * 2**30
    with pytest.raises(DataError, match=f"limit is {limit}"):
        listed(tmp_path / "a.zip")


def test_too_many_classes(listed):
    labels = range(MAX_CLASSES + 1)
    with pytest.raises(DataError, match="10,001 classes"):
        listed((np.zeros((len(labels), 2, 2), np.uint8), labels))


def test_too_much_to_load(load):
    with pytest.raises(DataError, match="limit is 32 GiB"):
        load((np.zeros((12_000, 2, 2), np.uint8), ["a"] * 12_000), size=1024)
