import errno
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from bns.core import spill
from bns.core.errors import BnsError
from bns.data.duplicates import describe


def is_on_disk(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return array is not None


def test_arrays_go_to_disk_while_the_memory_is_taken(monkeypatch, tmp_path):
    monkeypatch.setenv("BNS_MEMORY_GB", "0.01")
    monkeypatch.setenv("BNS_SPILL_DIR", str(tmp_path))
    monkeypatch.setattr(spill, "_in_memory", type(spill._in_memory)())
    first, second = spill.allocate([6 << 20])[:5], spill.allocate([6 << 20])
    assert (is_on_disk(first), is_on_disk(second)) == (False, True)
    second[:] = 7
    spill.release()
    assert (second == 7).all() and not list(tmp_path.iterdir())
    del first
    assert not is_on_disk(spill.allocate([6 << 20]))


@pytest.mark.parametrize("limit", ["0", "1"])
@pytest.mark.parametrize("rows", [[], [6, 0, 3, 3, 2, 5, 1]])
def test_select_takes_rows_of_the_whole(monkeypatch, limit, rows):
    monkeypatch.setenv("BNS_MEMORY_GB", limit)
    monkeypatch.setattr(spill, "_BLOCK_BYTES", 50)
    whole, rows = np.arange(21).reshape(7, 3), np.array(rows, np.intp)
    assert np.array_equal(spill.select(np.split(whole, [3, 3]), rows), whole[rows])


def test_a_full_disk_or_a_missing_folder_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("BNS_MEMORY_GB", "0")
    monkeypatch.setenv("BNS_SPILL_DIR", str(tmp_path / "missing"))
    with pytest.raises(BnsError, match=r"missing: .*BNS_SPILL_DIR"):
        spill.allocate([10])

    def refuse(file, size):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setenv("BNS_SPILL_DIR", str(tmp_path))
    monkeypatch.setattr(spill, "_reserve", refuse)
    with pytest.raises(BnsError, match="quota exceeded"):
        spill.allocate([10])
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=0))
    with pytest.raises(BnsError, match=r"only 0\.00 GB are free"):
        spill.allocate([10])


@pytest.mark.parametrize("platform", [sys.platform, "darwin"])
@pytest.mark.skipif(os.name != "posix", reason="counts a file's blocks")
def test_a_file_has_its_space_before_it_is_used(monkeypatch, tmp_path, platform):
    monkeypatch.setattr(spill, "sys", SimpleNamespace(platform=platform))
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        spill._reserve(file, 100_000)
        status = os.fstat(file.fileno())
    assert status.st_blocks * 512 >= status.st_size == 100_000


@pytest.mark.skipif(sys.platform != "linux", reason="/dev/shm is Linux's")
def test_a_temporary_folder_in_memory_is_passed_over(monkeypatch):
    assert spill._is_in_memory("/dev/shm") and not spill._is_in_memory("/proc")
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    monkeypatch.setattr(spill, "_is_in_memory", lambda folder: folder == "/dev/shm")
    assert spill.folder_on_a_disk() != "/dev/shm"


@pytest.mark.parametrize("text", ["4GB", "-1", "nan", "inf"])
def test_a_limit_must_be_a_number(monkeypatch, text):
    monkeypatch.setenv("BNS_MEMORY_GB", text)
    with pytest.raises(BnsError, match="number of gigabytes"):
        spill.allocate([1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_search_for_duplicates_lets_go_of_the_photos_that_it_has_seen(monkeypatch):
    def resident_kb():
        mappings = Path("/proc/self/smaps").read_text()
        return int(re.search(rf"^{photos.ctypes.data:x}-.*?^Rss: +(\d+)", mappings, re.M | re.S)[1])

    monkeypatch.setenv("BNS_MEMORY_GB", "0")
    photos = spill.allocate([16, 3, 128, 128])
    photos[:] = 7
    assert resident_kb() > 0
    assert (describe(photos) == 7).all() and resident_kb() == 0
