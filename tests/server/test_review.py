import csv
import io
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from shapes import files, pictures
from typer.testing import CliRunner

import bns
from bns.cli.main import app
from bns.data import open_dataset
from bns.data.files import File
from bns.server.review.manifest import default_path
from bns.server.review.pictures import picture


def listed(client, kind):
    return {Path(photo["name"]).stem: photo for photo in client.get(f"api/photos/{kind}").json()}


def decide(client, photo, *label):
    return client.post("api/decisions", json={photo["id"]: label})


def labels_read(manifest):
    with open_dataset(manifest, bns.ReadOptions(class_names="exact")) as dataset:
        return {Path(s.name).stem: s.label for part in dataset.parts.values() for s in part.samples}


def test_the_command_on_the_page_learns_the_decisions_and_no_photo_changes(review, study):
    before = files(study / "data"), files(study / "new")
    client = review()
    decide(client, listed(client, "audited")["3"], "a")
    status = decide(client, listed(client, "offered")["b7"], "b").json()
    printed = CliRunner().invoke(app, [*shlex.split(status["command"])[1:], "--force"])
    assert "121 new images" in printed.stdout
    assert (
        bns.Model(study / "model").update(study / "data", "bands", effort=0.1).corrected_labels == 1
    )
    assert (files(study / "data"), files(study / "new")) == before


def test_decisions_survive_a_kill_and_a_review_of_fewer_photos(review, study, launch):
    words = "--task", "bands", "--unlabelled", study / "new", "--no-browser"
    process, client = launch("review", study / "model", study / "data", *words)
    client.post("api/decisions", json={0: ["c"], 120: ["a"]}).raise_for_status()
    process.kill()
    fewer = review(unlabelled=None)
    assert fewer.settle()["decisions"] == {"0": ["c"]}
    assert fewer.get("photos/120/small").status_code == 404
    fewer.post("api/decisions", json={1: ["b"]})
    again = review()
    assert again.settle()["decisions"] == {"0": ["c"], "1": ["b"], "120": ["a"]}
    assert "a0" in listed(again, "offered")


def test_any_name_reaches_update_as_it_was_typed(review, study):
    (study / "new/a0.png").rename(study / 'new/=a,"b"\n.png')
    client = review()
    offered, path = listed(client, "offered"), client.workspace.manifest.path
    names = {'=a,"b"\n': "=1+1", "a1": 'x, "y"; <z>', "a2": "007", "a3": "test", "a4": "猫"}
    for stem, name in names.items():
        decide(client, offered[stem], name)
    assert names.items() <= labels_read(path).items()
    assert not [
        c for row in csv.reader(io.StringIO(path.read_text("utf-8"))) for c in row if c[:1] == "="
    ]
    assert decide(client, offered["a5"], "Test ").json()["decisions"][str(offered["a5"]["id"])] == [
        "test"
    ]
    for label in [""], ["#N/A"], ["a\nb"], ["x" * 201], ["a", "b"], []:
        assert decide(client, offered["b6"], *label).status_code == 422


def test_a_change_from_a_spreadsheet_is_kept(review):
    client = review()
    path = client.workspace.manifest.path
    edited = path.read_text().replace("0.png,a,", "0.png,é,", 1)
    for separator, encoding in (",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16"):
        path.write_text(edited.replace(",", separator), encoding, newline="\r\n")
        status = client.post("api/decisions", json={1: ["b"]}).json()
        assert status["decisions"] == {"0": ["é"], "1": ["b"]}
    assert review(path).settle()["decisions"] == status["decisions"]


def test_a_decision_that_cannot_be_saved_is_not_taken(review, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    client = review()
    monkeypatch.setattr("bns.outputs.files.write_new", full)
    assert "No space left" in client.post("api/decisions", json={0: ["c"]}).json()["detail"]
    assert (client.settle()["decisions"], client.settle()["can_undo"]) == ({}, False)


def test_no_file_of_the_users_is_taken_for_the_manifest(review, study):
    (own := study / "own.csv").write_text("path,label\n")
    with pytest.raises(bns.DataError, match="lacks the header"):
        review(manifest=own)
    with pytest.raises(bns.DataError, match="outside DATA"):
        review(manifest=study / "data/labels.csv")
    assert own.read_text() == "path,label\n"
    paths = [default_path(study / "model", task) for task in ("a/b", "a_b", "A_b", "../..")]
    assert len({path.name.lower() for path in paths}) == 4
    assert {path.parent for path in paths} == {study}


def test_archives_keep_their_parts_and_groups(review, study):
    shutil.copytree(study / "data", study / "parts/train")
    (study / "parts/test/b").mkdir(parents=True)
    for name in "a0.png", "b6.png":
        shutil.move(study / "new" / name, study / "parts/test/b")
    data, new = (Path(shutil.make_archive(study / n, "zip", study / n)) for n in ("parts", "new"))
    client = review(data, unlabelled=new, read=bns.ReadOptions(group=r"(\d)\.png"))
    tested = listed(client, "tested")
    assert {stem: photo["suggested"] for stem, photo in tested.items()} == {
        "a0": ["a"],
        "b6": ["b"],
    }
    assert len(listed(client, "audited")) == 120
    for photo in tested["a0"], listed(client, "offered")["a1"]:
        assert client.get(f"photos/{photo['id']}/heat").headers["Label"] == "a"
    with open_dataset(client.workspace.manifest.path, bns.ReadOptions(group="group")) as dataset:
        assert len(dataset.parts["test"]) == 2
        assert {sample.group for sample in dataset.parts["train"].samples} == set("0123456789")
    assert client.settle()["command"].endswith("--group group")


def test_images_inside_a_data_file_are_refused(review, study):
    images, _ = pictures("ab", 2)
    (study / "x-images-idx3-ubyte").write_bytes(
        np.array([2051, 4, 16, 16], ">u4").tobytes() + images.tobytes()
    )
    (study / "x-labels-idx1-ubyte").write_bytes(
        np.array([2049, 4], ">u4").tobytes() + bytes([0, 0, 1, 1])
    )
    with pytest.raises(bns.DataError, match="inside a data file"):
        review(study / "x-images-idx3-ubyte")


def test_only_the_page_itself_is_answered(review):
    client = review()
    root = client.base_url.copy_with(path="/")
    for path in "", "api/status", "wrong/api/status", "secretx/photos/0/small":
        assert client.get(root.join(path)).status_code == 401
    for headers in {"Origin": "http://example.test"}, {"Host": "example.test"}:
        assert client.post("api/decisions", json={0: ["c"]}, headers=headers).status_code == 403
    for path in "photos/-1/small", "photos/144/large", "routes.py", "..%2Froutes.py":
        assert client.get(path).status_code == 404
    assert client.settle()["decisions"] == {}


@pytest.mark.parametrize("name", ["turned.jpg", "deep.png"])
def test_a_picture_is_upright_small_and_in_eight_bits(tmp_path, name):
    if name == "deep.png":
        Image.fromarray(np.full((800, 400), 32896, np.uint16)).save(tmp_path / name)
    else:
        (exif := Image.Exif())[0x0112] = 6
        Image.new("L", (1600, 800), 128).save(tmp_path / name, exif=exif)
    image = picture(File(tmp_path / name), None, 200)
    assert (image.size, image.getpixel((5, 5))) == ((100, 200), 128)
