"""Reading several labels for an image."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bns.core.errors import DataError
from bns.core.images import ImageFormat
from bns.data import ReadOptions, open_dataset

SETS = ["cat; dog", "cat", "", "dog"]
LISTS = [["cat", "dog"], ["cat"], [], ["dog"]]
FILES = [f"{n}.png" for n in range(4)]


def column(*cells, title="label"):
    return "\n".join([f"path,{title}", *map(",".join, zip(FILES, cells, strict=True))])


def studio(path, choices):
    result = [{"from_name": "choice", "value": {"choices": choices}}] if choices else []
    return {"data": {"image": path}, "annotations": [] if choices is None else [{"result": result}]}


@pytest.fixture
def read(write_images):
    root = write_images(*FILES, "skipped.png")

    def read(data, known=(), **options):
        if isinstance(data, str):
            name = "labels.json" if data[0] in "[{" else "labels.csv"
            (root / name).write_text(data)
            data = root / name
        with open_dataset(data, ReadOptions(**options), known) as dataset:
            images = dataset.parts["all"].load(ImageFormat(1, 4)).images
            return images.labels.tolist(), dataset.multi_label

    read.root = root
    return read


@pytest.mark.parametrize(
    "text",
    [
        column("1,1", "1,0", "0,0", "0,1", title="cat,dog") + "\nskipped.png,,",
        column("\"['dog', 'cat']\"", "['cat']", "[]", "['dog']"),
        column('"{""choices"": [""cat"", ""dog""]}"', "cat", "", "dog", title="choice"),
        json.dumps([*map(studio, FILES, LISTS), studio("skipped.png", None)]),
        json.dumps(dict(zip(FILES, LISTS, strict=True))),
    ],
    ids=["one-hot", "lists", "Label Studio's CSV", "Label Studio's JSON", "a mapping"],
)
def test_plain_data_needs_no_option(read, text):
    assert read(text) == (SETS, True)
    with pytest.raises(DataError, match="several labels"):
        read(text, multi_label=False)


@pytest.mark.parametrize("joined", ["cat;dog", "dog; cat", "cat|dog", '"cat, dog"'])
def test_a_joined_cell_is_asked_about(read, joined):
    text = column(joined, "cat", "", "dog")
    with pytest.raises(
        DataError, match=r"Give --multi-label for 4 images .* --no-multi-label for 3"
    ):
        read(text)
    assert read(text, multi_label=True) == (SETS, True)
    assert read(text, multi_label=False) == ([joined.strip('"'), "cat", "dog"], False)


def test_spaces_set_labels_apart_only_where_the_names_suggest_it(read):
    assert read(column("cat dog", "cat", "", "dog", title="tags"), multi_label=True)[0] == SETS
    assert read(column("cat dog", "cat", "", "dog"), ["cat", "dog"], multi_label=True)[0] == SETS
    cells = ["leaf rust", "miner", "", "miner"]
    assert read(column(*cells), multi_label=True)[0] == cells


def test_each_label_is_spelled_named_and_chosen_as_a_class_is(read):
    assert read(column("Cat;dog", "cat", "", "DOG"), ["cat", "dog"], multi_label=True)[0] == SETS
    assert (
        read(column("cat;dog;ant", "cat", "ant", "dog"), multi_label=True, classes=("cat", "dog"))[
            0
        ]
        == SETS
    )
    (read.root / "classes.txt").write_text("cat\ndog")
    assert read(column("0;1", "0", "", "1"), multi_label=True)[0] == SETS


def test_a_row_for_each_label_and_a_folder_for_each(read, tmp_path):
    rows = "path,label\n0.png,cat\n0.png,dog\n1.png,cat\n2.png,\n3.png,dog"
    assert read(rows, multi_label=True)[0] == SETS
    for name, file in ("cat", 0), ("cat", 1), ("dog", 0):
        (tmp_path / "folders" / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(read.root / FILES[file], tmp_path / "folders" / name)
    assert read(tmp_path / "folders", multi_label=True)[0] == ["cat; dog", "cat", "cat; dog"]


def test_lists_and_flags_in_memory_and_in_parquet(read):
    paths, flags = [read.root / name for name in FILES], np.array([[1, 1], [1, 0], [0, 0], [0, 1]])
    numbers = (["0; 1", "0", "", "1"], True)
    assert read((paths, LISTS)) == read((paths, SETS), multi_label=True) == (SETS, True)
    assert read((paths, flags)) == read((paths, [[0, 1], [0], [], [1]])) == numbers
    assert read(zip(paths, LISTS, strict=True)) == (SETS, True)
    pq.write_table(pa.table({"path": FILES, "labels": LISTS}), read.root / "all.parquet")
    assert read(read.root / "all.parquet") == (SETS, True)


def test_one_part_with_several_labels_decides_for_all(write_images, listed):
    root = write_images("train/1.png", "train/2.png", "valid/1.png", "valid/2.png")
    (root / "train/_classes.csv").write_text("filename, a, b\n1.png, 1, 1\n2.png, 0, 1")
    (root / "valid/_classes.csv").write_text("filename, a, b\n1.png, 0, 0\n2.png, 0, 1")
    counts, notes = listed(root)
    assert counts == {"train": {"a": 1, "b": 2}, "val": {"b": 1}} and "2 val images" in notes


def test_a_flag_that_is_neither_yes_nor_no_is_refused(read):
    with pytest.raises(DataError, match="'dog' holds '-1'"):
        read(column("1,1", "1,-1", "0,0", "0,1", title="cat,dog"), label_column="cat,dog")
