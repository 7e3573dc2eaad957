import shutil
import zipfile

import pytest

from bns.core.errors import DataError
from bns.data import class_order, open_dataset

BOTH = {"cat": 1, "dog": 1}
LAYOUTS = {
    "plain": ("cat/1.png dog/1.PNG", {"all": BOTH}),
    "wrapped": ("a/b/cat/1.png a/b/dog/1.png a/preview.png", {"all": BOTH}),
    "nested": ("cat/mon/1.png dog/tue/am/1.png", {"all": BOTH}),
    "one class": ("cat/1.png cat/2.png cat/more/3.png", {"all": {"cat": 3}}),
    "junk": ("cat/1.png dog/1.png dog/._1.png .git/1.png __MACOSX/cat/1.png", {"all": BOTH}),
    "parts in file names": ("cat/train_1.png dog/test.png", {"all": BOTH}),
    "a class named train": (
        "bus/1.png car/1.png train/1.png",
        {"all": {"bus": 1, "car": 1, "train": 1}},
    ),
    "parts": (
        "x/Train/cat/1.png x/Train/dog/1.png x/VALID/dog/1.png x/test/cat/a/1.png",
        {"train": BOTH, "val": {"dog": 1}, "test": {"cat": 1}},
    ),
    "parts inside classes": (
        "cat/train/1.png dog/train/1.png dog/test/1.png",
        {"train": BOTH, "test": {"dog": 1}},
    ),
    "wrapper inside parts": (
        "train/images/cat/1.png train/images/dog/1.png val/images/dog/1.png",
        {"train": BOTH, "val": {"dog": 1}},
    ),
    "doubled parts": (
        "seg_train/seg_train/cat/1.png seg_train/seg_train/dog/1.png seg_test/seg_test/dog/1.png",
        {"train": BOTH, "test": {"dog": 1}},
    ),
    "unlabelled test": ("train/cat/1.png train/dog/1.png test/1.png", {"train": BOTH}),
    "dummy test class": ("train/cat/1.png train/dog/1.png test/unknown/1.png", {"train": BOTH}),
    "decomposed accent": ("cafe\u0301/1.png 007/1.png", {"all": {"007": 1, "caf\u00e9": 1}}),
}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(write_images, listed, layout, zipped):
    names, expected = LAYOUTS[layout]
    root = write_images(*names.split())
    assert listed(shutil.make_archive(root, "zip", root) if zipped else root)[0] == expected


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("1.png 2.png", "no labels"),
        ("train/1.png test/1.png", "no labels"),
        ("train/1.png test/cat/1.png", "no labels"),
        ("bus/a/1.png train/a/1.png", "a class or a part"),
    ],
)
def test_unclear_layout_is_refused(write_images, listed, names, cause):
    with pytest.raises(DataError, match=cause):
        listed(write_images(*names.split()))


def test_what_is_left_out_is_named(write_images, listed):
    _, notes = listed(write_images("cat/1.png", "dog/1.png", "dog/raw.dng", "loose.png"))
    assert "raw.dng" in notes and "loose.png" in notes


def test_a_part_given_directly_is_all_and_named_after_its_parent(write_images):
    with open_dataset(write_images("train/cat/1.png", "train/dog/1.png") / "train") as dataset:
        assert (dataset.name, list(dataset.parts)) == ("pets", ["all"])


def test_links_are_followed_but_not_in_circles(write_images, listed):
    root = write_images("cat/1.png", ".store/1.png")
    (root / "dog").symlink_to(root / ".store")
    (root / "cat" / "up").symlink_to(root)
    assert listed(root)[0] == {"all": BOTH}


def test_zip_gives_the_same_images_and_ignores_entries_that_leave_it(write_images, load):
    root = write_images("cat/1.png", "dog/1.png")
    path = shutil.make_archive(root, "zip", root)
    with zipfile.ZipFile(path, "a") as archive:
        archive.write(root / "cat/1.png", "../bird/1.png")
    assert load(path).images.fingerprint() == load(root).images.fingerprint()


def test_wrong_paths(tmp_path, listed):
    (tmp_path / "a.zip").write_bytes(b"PK")
    (tmp_path / "a.rar").touch()
    causes = {"none": "does not exist", "a.zip": "not a zip", "a.rar": "Unpack", "": "no images"}
    for name, cause in causes.items():
        with pytest.raises(DataError, match=cause):
            listed(tmp_path / name)


def test_choosing_classes(write_images, listed):
    root = write_images("train/0/1.png", "train/1/1.png", "train/2/1.png", "test/2/1.png")
    assert listed(root, classes=("0", "1"))[0] == {"train": {"0": 1, "1": 1}}
    with pytest.raises(DataError, match="no class 7"):
        listed(root, classes=("0", "7"))


def test_class_order_is_natural():
    assert class_order(["10", "b", "2", "02", "a10", "A9", "2", "0"]) == (
        ("0", "02", "2", "10", "A9", "a10", "b")
    )
