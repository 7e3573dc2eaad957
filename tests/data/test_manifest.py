import csv
import shutil
import unicodedata
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bns.core.errors import DataError
from bns.core.text import cell

TWINS = {
    "plain": "path,label\nimg/a.png,007\nimg/b.png,NA\n",
    "excel": "\ufeffsep=;\r\nPets;\r\n;\r\nPath ;Label;\r\nimg\\a.png ; 007\r\n\r\nimg\\B.PNG;NA",
    "tabs": "label\tfile_name\tnote\n007\timg/a.png\tx, y\nNA\t./img/b.png\t\n",
    "title": "Exported,Monday\nphoto,kind\nimg/a.png,007\nimg/b.png,NA\n",
    "no header": "img/a.png,007\nimg/b.png,NA\n",
    "kaggle": "id,breed\na,007\nb,NA\n",
    "pandas": ",photo,kind\n0,a.png,007\n1,b.png,NA\n",
    "roboflow": "filename, 007, NA, Unlabeled\na.png, 1, 0, 0\nb.png, 0, 1, 0\nc.png, 0, 0, 1\n",
    "another machine": "path,label\nC:\\me\\pets\\img\\a.png,007\n/home/me/img/b.png,NA\n",
    "from above": "path,label\npets/img/a.png,007\npets/img/b.png,NA\n",
    "unlabelled": "path,label\nimg/c.png,\nimg/a.png,007\npath,label\nimg/b.png,NA\n",
}


@pytest.fixture
def manifest(write_images):
    root = write_images("img/a.png", "img/b.png", "img/c.png")

    def write(text):
        (root / "labels.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return root / "labels.csv"

    return write


@pytest.mark.parametrize("way", ["file", "folder", "zip"])
@pytest.mark.parametrize("twin", TWINS)
def test_twin(manifest, load, twin, way):
    path = manifest(TWINS[twin])
    path = path if way == "file" else path.parent
    if way == "zip":
        path = shutil.make_archive(path, "zip", path.parent, path.name)
    loaded = load(path)
    assert [Path(name).name for name in loaded.names] == ["a.png", "b.png"]
    assert loaded.images.labels.tolist() == ["007", "NA"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\na.png,cat|dog\nb.png,cat", "multi-label"),
        ('path,label\na.png,"cat, dog"\nb.png,cat\nc.png,dog', "multi-label"),
        ("path,label\n" + "".join(f"{n}.png,{x}\n" for n in "abc" for x in "xy"), "multi-label"),
        ("path,label\na.png,0.31\nb.png,2.7\nc.png,1.9", "continuous"),
        ("path,kind,owner\na.png,cat,me\nb.png,dog,you", "--label-column"),
        ("left,right,label\na.png,b.png,cat", "--image-column"),
        ("path,label\na.png,cat,dog", "more cells"),
        ('path,label\na.png,"cat\nb.png,dog', "quotation"),
        ("path,label,split\na.png,cat,train\nb.png,dog,later", "'later'"),
        ("path,label\na.png,кошка".encode("cp1251"), "CSV UTF-8"),
        ("path,label\n", "lists no images"),
        ("", "lists no images"),
    ],
)
def test_refusal(manifest, listed, text, cause):
    with pytest.raises(DataError, match=cause):
        listed(manifest(text))


def test_options_name_the_columns(manifest, load):
    path = manifest("left,right,kind,owner\na.png,b.png,cat,me")
    loaded = load(path, image_column="right", label_column="Owner")
    assert (Path(loaded.names[0]).name, loaded.images.labels[0]) == ("b.png", "me")


def test_split_column(manifest, listed):
    path = manifest("path,kind,split\na.png,cat,train\nb.png,dog,Train\nc.png,dog,test")
    assert listed(path)[0] == {"train": {"cat": 1, "dog": 1}, "test": {"dog": 1}}


def test_kaggle_folder_never_takes_a_test_image_for_a_training_one(write_images, load):
    root = write_images("train/1.png", "train/2.png", "test/1.png", "test/3.png")
    (root / "train.csv").write_text("id,label\n1,cat\n2,dog\n3,dog")
    (root / "test.csv").write_text("id\n1\n3")
    (root / "sample_submission.csv").write_text("id,label\n1,cat\n3,cat")
    loaded = load(root, "train")
    assert loaded.names == (str(root / "train/1.png"), str(root / "train/2.png"))
    assert [skipped.name for skipped in loaded.skipped] == ["3"]


def test_a_stray_table_does_not_replace_class_folders(write_images, listed):
    root = write_images("cat/1.png", "dog/2.png")
    for text in "path,owner\ncat/1.png,me", "path,label\ncat/1.png,cat", "epoch,loss\n1,0.5":
        (root / "notes.csv").write_text(text)
        assert listed(root)[0] == {"all": {"cat": 1, "dog": 1}}
    (root / "notes.csv").write_text("path,label\ncat/1.png,dog")
    with pytest.raises(DataError, match="calls it 'dog'"):
        listed(root)


def test_a_manifest_labels_folders_that_are_only_batches(write_images, listed):
    root = write_images("mon/1.png", "tue/2.png", "tue/3.png")
    (root / "labels.csv").write_text("path,label\n1.png,cat\n2.png,dog")
    counts, notes = listed(root)
    assert counts == {"all": {"cat": 1, "dog": 1}} and "3.png" in notes


def test_part_folders_hold_under_one_manifest(write_images, listed):
    root = write_images("train/1.png", "test/2.png")
    (root / "metadata.csv").write_text("file_name,label\ntrain/1.png,cat\ntest/2.png,cat")
    assert listed(root)[0] == {"train": {"cat": 1}, "test": {"cat": 1}}


def test_only_its_own_table_labels_the_test_part_of_class_folders(write_images, listed):
    root = write_images("train/cat/1.png", "train/dog/2.png", "test/3.png")
    train = {"train": {"cat": 1, "dog": 1}}
    (root / "submission.csv").write_text("id,label\n3,0")
    assert listed(root)[0] == train
    (root / "submission.csv").unlink()
    (root / "test.csv").write_text("id,label\n3,dog")
    assert listed(root)[0] == {**train, "test": {"dog": 1}}


def test_two_manifests_are_not_merged(manifest, listed):
    path = manifest(TWINS["plain"])
    shutil.copy(path, path.with_name("old.csv"))
    with pytest.raises(DataError, match="several sets"):
        listed(path.parent)


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(
    labels=st.lists(st.text("aé猫ß07 ,'\"=", min_size=1).filter(str.strip), min_size=2, max_size=2),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_labels_stay_text(manifest, load, labels, separator, quoting):
    path, cells = manifest(""), [cell(label.strip()) for label in labels]
    with path.open("w", encoding="utf-8", newline="") as stream:
        rows = [("path", "label"), *zip(("img/a.png", "img/b.png"), cells, strict=True)]
        csv.writer(stream, delimiter=separator, quoting=quoting).writerows(rows)
    expected = [unicodedata.normalize("NFC", label).strip() for label in labels]
    assert load(path, class_names="exact").images.labels.tolist() == expected
