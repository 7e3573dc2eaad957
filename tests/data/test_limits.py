import gzip
import struct
import tarfile
import zipfile

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from bns.core.errors import DataError
from bns.core.limits import MAX_CLASSES
from bns.data import archives
from bns.data.formats import parquet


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


def test_a_tar_archive_is_refused_by_a_stated_size(tmp_path, listed):
    member = tarfile.TarInfo("a/1.png")
    member.size = 3 * 2**30
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(2**16)))
    with pytest.raises(DataError, match="limit is 2 GiB"):
        listed(tmp_path / "a.tar.gz")


def test_a_tar_archive_that_swells_is_refused_on_the_way(tmp_path, listed, monkeypatch):
    monkeypatch.setattr(archives, "_FREE_GROWTH", 2**20)
    member = tarfile.TarInfo("a/1.png")
    member.size = 2**22
    (tmp_path / "a.tgz").write_bytes(gzip.compress(member.tobuf() + bytes(member.size)) * 1000)
    with pytest.raises(DataError, match="100 times its size"):
        listed(tmp_path / "a.tgz")


def test_a_workbook_is_refused_by_its_stated_size(tmp_path, listed):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b"")
        archive.filelist[-1].file_size = 2**29
    with pytest.raises(DataError, match="limit for a workbook"):
        listed(tmp_path / "a.xlsx")


def test_a_workbook_is_refused_by_the_cells_that_it_spans(tmp_path, listed):
    book = openpyxl.Workbook()
    for row in range(1, 700):
        book.active.cell(row, 16_384, "x")
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(DataError, match="limit for a workbook"):
        listed(tmp_path / "a.xlsx")


@pytest.mark.parametrize("large", ["image", "label"])
@pytest.mark.parametrize("as_dictionary", [False, True])
def test_parquet_is_limited_by_its_unpacked_size(tmp_path, load, monkeypatch, large, as_dictionary):
    monkeypatch.setattr(parquet, "MAX_BLOCK_BYTES", 2**20)
    cells = {"image": b"x", "label": "x"}
    columns = {name: pyarrow.array([cell] * 500) for name, cell in cells.items()}
    columns[large] = pyarrow.array([cells[large] * 10_000] * 500)
    columns[large] = columns[large].dictionary_encode() if as_dictionary else columns[large]
    pyarrow.parquet.write_table(pyarrow.table(columns), path := tmp_path / "a.parquet")
    assert pyarrow.parquet.read_metadata(path).row_group(0).total_byte_size < 2**16
    with pytest.raises(DataError, match="would unpack"):
        load(path)


def test_too_many_classes(listed):
    labels = range(MAX_CLASSES + 1)
    with pytest.raises(DataError, match="10,001 classes"):
        listed((np.zeros((len(labels), 2, 2), np.uint8), labels))


def test_too_much_to_load(load):
    with pytest.raises(DataError, match="limit is 32 GiB"):
        load((np.zeros((12_000, 2, 2), np.uint8), ["a"] * 12_000), size=1024)
