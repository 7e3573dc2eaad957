import io
from dataclasses import replace

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from bns.core.errors import DataError
from bns.core.images import HASH_DTYPE, ImageFormat, Images
from bns.data import ReadOptions, choose_held_out, clean, open_dataset
from bns.tasks.loading import load_task

NO_HASHES = np.empty(0, HASH_DTYPE)
BURSTS = ["cat/ann_1.png", "cat/ann_2.png", "cat/bob_1.png", "dog/Ann_3.png", "dog/cy_10.png"]


def pattern_of(groups):
    """Numbers the groups by their first appearance."""
    numbers = {}
    return [numbers.setdefault(group, len(numbers)) for group in groups.tolist()]


def images_of(labels, groups):
    hashes = np.array([f"{row:032x}" for row in range(len(labels))], HASH_DTYPE)
    pixels = np.zeros((len(labels), 1, 1, 1), np.uint8)
    return Images(pixels, np.array([*labels], object), hashes, np.array(groups, np.int64))


def split(images, trained=NO_HASHES, held_out=NO_HASHES, seed=0):
    return choose_held_out(images, trained=trained, held_out=held_out, seed=seed)


def is_whole(groups, held):
    return not np.intersect1d(groups[held], groups[~held]).size


@pytest.mark.parametrize(
    "pattern",
    ["{group}_*.PNG", "{group}_*", r"*\{group}_{number}", "{group}_?*", r"(.*)_\d+", "/([^/]+)_"],
)
def test_a_pattern_finds_groups_across_classes(write_images, load, pattern):
    assert pattern_of(load(write_images(*BURSTS), group=pattern).images.groups) == [0, 0, 1, 0, 2]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("{group}/*", [0, 1, 0]), ("{group}/", [0, 1, 0]), ("{group}/{group}/*", [0, 1, 2])],
)
def test_folders_as_groups(write_images, load, pattern, expected):
    root = write_images("cat/mon/1.png", "cat/tue/1.png", "dog/mon/1.png")
    assert pattern_of(load(root, group=pattern).images.groups) == expected


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{group}_*", "ambiguous: cat/a_1_2.png could be in 'a' or 'a_1'"),
        (r"(\d+)", "ambiguous: cat/a_1_2.png could be in '1' or '2'"),
        ("{group}-*", "no group to any image: cat/a_1_2.png, dog/b_1_2.png"),
        ("{group}_{frame}", "holds {frame}"),
        ("(a", "no regular expression"),
        ("patient", "no column of a table"),
        ("*_1.png", "marks no part"),
        ("", "marks no part"),
    ],
)
def test_a_bad_pattern_is_refused(write_images, listed, pattern, message):
    with pytest.raises(DataError) as error:
        listed(write_images("cat/a_1_2.png", "dog/b_1_2.png"), group=pattern)
    assert message in str(error.value)


def test_the_notes_say_what_was_found(write_images, listed):
    _, notes = listed(write_images(*BURSTS, "dog/odd.png"), group="{group}_*")
    assert "3 groups of 1 to 3 images: cat/ann_1.png is in 'ann'" in notes
    assert "no group for 1 image: dog/odd.png" in notes


@pytest.mark.parametrize(
    ("header", "row", "group", "whole_folder"),
    [
        ("path,kind,Patient ID", "{0},{1},{2}", "patient_id", False),
        ("path,label,who (id)", "{0},{1},{2}", "who (id)", True),
        ("path,who,age", "{0},{2},3", "who", True),
    ],
)
def test_a_column_gives_groups(write_images, load, header, row, group, whole_folder):
    root = write_images(*BURSTS)
    cells = zip(BURSTS, ["007", "7.0", "", "7", ""], strict=True)
    rows = [row.format(path, path[:3], cell) for path, cell in cells]
    (root / "list.csv").write_text("\n".join([header, *rows]))
    data = root if whole_folder else root / "list.csv"
    images = load(data, group=group).images
    assert pattern_of(images.groups) == [0, 0, 1, 0, 2]
    assert images.labels.tolist() == [path[:3] for path in BURSTS]
    with pytest.raises(DataError, match="no column named 'site'"):
        load(data, group="site")


def test_a_parquet_column_gives_groups(tmp_path, load):
    Image.new("L", (2, 2)).save(picture := io.BytesIO(), "PNG")
    columns = {"image": [picture.getvalue()] * 3, "who": [4, 5, 4], "kind": ["a", "b", "b"]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "train.parquet")
    images = load(tmp_path, "train", group="who").images
    assert (pattern_of(images.groups), images.labels.tolist()) == ([0, 1, 0], ["a", "b", "b"])


def test_a_picture_in_two_groups_gets_the_same_one_in_any_order():
    images = images_of("aab", [7, 5, 9])
    images = replace(images, hashes=images.hashes[[0, 0, 2]])
    for cleaned in clean(images), clean(images.take(slice(None, None, -1))):
        assert cleaned.images.groups.tolist() == [5, 9]
        assert "1 picture in several groups" in cleaned.notes[-1]


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.integers(0, 7), st.sampled_from("thnnn")),
        min_size=1,
        max_size=40,
    )
)
def test_groups_stay_whole_whatever_came_before(rows):
    labels, groups, sides = map(np.array, zip(*rows, strict=True))
    images = images_of(labels.tolist(), groups)
    history = images.hashes[sides == "t"], images.hashes[sides == "h"]
    if all(set(labels[groups != group]) != set(labels) for group in groups):
        with pytest.raises(DataError, match="none can be held out"):
            split(images, *history)
        return
    result = split(images, *history)
    held, notes = result.held_out, " ".join(result.notes)
    assert held.any() and is_whole(groups, held) and set(labels[~held]) == set(labels)
    assert held[sides == "t"].any() == ("has trained on" in notes)
    assert (~held[sides == "h"]).any() == ("to training" in notes)
    assert (split(images.take(slice(None, None, -1)), *history).held_out[::-1] == held).all()
    assert (split(images, images.hashes[~held], images.hashes[held]).held_out == held).all()


@pytest.mark.parametrize("spanning", [False, True])
def test_about_a_tenth_of_each_class_is_held_out(spanning):
    rng = np.random.default_rng(0)
    labels = rng.choice([*"abc"], 2000, p=[0.6, 0.3, 0.1])
    groups = rng.integers(0, 100, 2000) + (0 if spanning else 100 * labels.view(np.int32))
    first, second = (split(images_of(labels.tolist(), groups), seed=s).held_out for s in (0, 1))
    assert all(0.07 < first[labels == name].mean() < 0.13 for name in "abc")
    assert (first != second).any()


def test_a_class_of_few_large_groups_gives_its_smallest():
    held = split(images_of("a" * 24 + "b" * 9, [1] * 10 + [2] * 6 + [3] * 8 + [4] * 9))
    assert np.flatnonzero(held.held_out).tolist() == list(range(10, 16))
    assert "in class b" in held.notes[-1]


@pytest.mark.parametrize(("val", "held", "left_out"), [("x", 2, 0), ("g0", 4, 2)])
def test_a_val_part_loses_the_groups_that_train_has(write_images, val, held, left_out):
    train = [f"train/{name}/g{group}_1.png" for name in "ab" for group in range(20)]
    root, notes = write_images(*train, f"val/a/{val}_2.png", f"val/b/{val}_2.png"), []
    with open_dataset(root, ReadOptions(group="{group}_*")) as dataset:
        index = load_task(dataset, ImageFormat(3, 8), [], 0, notes.append).index
    assert (len(index.hashes), index.held_out.sum()) == (42 - left_out, held)
    assert is_whole(index.groups, index.held_out)
    assert ("2 val images whose group" in " ".join(notes)) == bool(left_out)
