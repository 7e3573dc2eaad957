import gzip
import io
import json
import shutil
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from bns.core.errors import DataError
from bns.core.images import ImageFormat
from bns.data import stream_images

GREY = np.random.default_rng(0).integers(0, 256, (4, 32, 32), np.uint8)
LABELS = [1, 0, 1, 2]


def idx(values, shape=None):
    values = np.asarray(values, np.uint8)
    shape = shape or values.shape
    return struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + values.tobytes()


def png(values):
    stream = io.BytesIO()
    Image.fromarray(values).save(stream, "PNG")
    return stream.getvalue()


def write_idx(folder, part="train"):
    (folder / f"{part}-labels-idx1-ubyte").write_bytes(idx(LABELS))
    path = folder / f"{part}-images-idx3-ubyte.gz"
    path.write_bytes(gzip.compress(idx(GREY)))
    return path


def write_cifar(folder, part="train"):
    path = folder / ("data_batch_1.bin" if part == "train" else "test_batch.bin")
    path.write_bytes(
        b"".join(bytes([y]) + x.tobytes() * 3 for x, y in zip(GREY, LABELS, strict=True))
    )
    return path


def write_leaf(folder, part="train", x=None, y=LABELS):
    x = x or (GREY.reshape(4, -1) / 255).tolist()
    users = {"a": {"x": x[:1], "y": y[:1]}, "b": {"x": x[1:], "y": y[1:]}}
    path = folder / f"all_data_{part}_9.json"
    path.write_text(json.dumps({"users": ["a", "b"], "user_data": users}))
    return path


def write_parquet(folder, part="train", names=None, **columns):
    images = [{"bytes": png(values), "path": None} for values in GREY]
    table = pa.table({"img": images, **(columns or {"label": LABELS})})
    features = {column: {"_type": "ClassLabel", "names": n} for column, n in (names or {}).items()}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path = folder / f"{part}-00000-of-00001.parquet"
    pq.write_table(table.replace_schema_metadata(metadata), path, row_group_size=3)
    return path


each_format = pytest.mark.parametrize("write", [write_idx, write_cifar, write_leaf, write_parquet])


@each_format
def test_every_container_gives_the_same_images(tmp_path, load, write):
    (folder := tmp_path / "set").mkdir()
    path = write(folder)
    write(folder, "test")
    zipped = shutil.make_archive(folder, "zip", folder)
    twin = load((GREY, LABELS), size=32).images
    for data, part in (path, "all"), (folder, "train"), (zipped, "test"):
        images = load(data, part, size=32).images
        assert images.fingerprint() == twin.fingerprint()
        assert (images.pixels == GREY[:, None]).all()
    (batch,) = stream_images(path, ImageFormat(3, 32))
    assert batch.names[3] == f"{path}#3" and (batch.pixels == twin.pixels).all()


@each_format
def test_a_cut_file_is_named_and_only_stops_its_own_part(tmp_path, load, write):
    write(tmp_path)
    path = write(tmp_path, "test")
    path.write_bytes(path.read_bytes()[:-20])
    assert len(load(tmp_path, "train").images) == 4
    with pytest.raises(DataError, match=path.name):
        load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "cannot be read"),
        (b"<html>Not found", "does not begin"),
        (idx(GREY) + b"\0", "not as long"),
        (idx(GREY[:3]), "two files of one set"),
        (idx([], (4, 0, 9)), "not images"),
        (idx([], (4, 60_000, 60_000)), "limit"),
        (idx([], (2**32 - 1, 0, 0)), "limit"),
    ],
    ids=range(7),
)
def test_damaged_idx(tmp_path, load, content, cause):
    write_idx(tmp_path).write_bytes(content)
    with pytest.raises(DataError, match=cause):
        load(tmp_path, "train")


def test_idx_that_claims_many_rows_is_refused_before_they_are_listed(tmp_path):
    (path := tmp_path / "images-idx3-ubyte").write_bytes(idx([], (1_000_000, 2, 2)))
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match="not as long"):
            stream_images(path, ImageFormat(1, 8))
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()


def test_idx_beside_its_unpacked_copy_is_read_once(tmp_path, load):
    write_idx(tmp_path).with_suffix("").write_bytes(idx(GREY))
    assert len(load(tmp_path, "train").images) == 4


def test_cifar_100_planes_and_names(tmp_path, load):
    path = tmp_path / "train.bin"
    path.write_bytes(bytes([0, 1]) + GREY[:3].tobytes())
    (tmp_path / "fine_label_names.txt").write_text("apple\nbear\n\n")
    images = load(path, size=32).images
    assert images.labels[0] == "bear" and (images.pixels[0] == GREY[:3]).all()
    assert load(path, label_column="coarse_label").images.labels[0] == "0"
    path.write_bytes(bytes([0, 2]) + GREY[:3].tobytes())
    with pytest.raises(DataError, match="only 2 class names"):
        load(path)


def test_leaf_rows_may_name_files(write_images, load):
    root = write_images(*(f"raw/img/{i}.jpg" for i in range(4)))
    loaded = load(write_leaf(root, x=[f"{i}.jpg" for i in range(4)]))
    assert loaded.images.hashes.tolist() == load(root, labels="top-folders").images.hashes.tolist()


@pytest.mark.parametrize(
    "row", [[], [0.5] * 3, [-1.0] * 4, [[0.5]], None, [10**400] * 4], ids=range(6)
)
def test_leaf_skips_a_bad_row(tmp_path, load, row):
    path = write_leaf(tmp_path, x=[[0.5] * 4] * 3 + [row])
    assert [skipped.name for skipped in load(path).skipped] == [f"{path}#3"]


def test_leaf_with_too_few_labels(tmp_path, load):
    with pytest.raises(DataError, match="3 images but 2 labels"):
        load(write_leaf(tmp_path, y=LABELS[:3]))


def test_parquet_names_and_unlabelled_rows(tmp_path, listed):
    names = {"fine_label": ["cat", "dog"], "coarse_label": ["pet"]}
    write_parquet(tmp_path, names=names, coarse_label=[0] * 4, fine_label=[1, 0, -1, None])
    write_parquet(tmp_path, "test", names=names, coarse_label=[-1] * 4, fine_label=[-1] * 4)
    counts, notes = listed(tmp_path)
    assert counts == {"train": {"cat": 1, "dog": 1}} and "6 images without a label" in notes
    assert listed(tmp_path, label_column="coarse_label")[0] == {"train": {"pet": 4}}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"label": [0.5] * 4}, "continuous"),
        ({"a": LABELS, "b": LABELS}, "--label-column"),
    ],
)
def test_parquet_refusal(tmp_path, load, columns, cause):
    with pytest.raises(DataError, match=cause):
        load(write_parquet(tmp_path, **columns))


def test_shards_are_joined_but_configurations_are_not(tmp_path, listed):
    path = write_parquet(tmp_path)
    shutil.copy(path, tmp_path / "train-00001-of-00002.parquet")
    assert listed(tmp_path)[0] == {"train": {"0": 2, "1": 4, "2": 2}}
    (tmp_path / "other").mkdir()
    write_parquet(tmp_path / "other")
    with pytest.raises(DataError, match="several sets"):
        listed(tmp_path)


def test_heavy_libraries_are_not_imported():
    code = "import sys, bns.data; print({'torch', 'pyarrow', 'openpyxl'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
