import csv
import io
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from shapes import files, pictures, write_folders

from bns.cli.main import main

QUICK = ["--network", "convnet", "--image-size", "16", "--effort", "0.1"]


@pytest.fixture
def bns(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, typed=""):
        monkeypatch.setattr(sys, "argv", ["bns", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=exit.value.code, out=out, err=err)

    return run


@pytest.fixture
def data(tmp_path):
    return write_folders(tmp_path / "bands", *pictures("cd", seed=1))


def test_json_holds_the_promised_fields(bns, taught, data):
    def result(*arguments):
        return json.loads(bns(*arguments, "--json").out)

    learned = result("learn", "model", data, *QUICK)
    assert (learned["task"], learned["classes"], learned["images"]) == ("bands", ["c", "d"], 40)
    assert learned["held_out_accuracy"] == 1 and learned["seconds"] > 0
    evaluated = result("evaluate", "model", data, "--task", "bands")
    assert (evaluated["accuracy"], evaluated["images"]) == (1, 40)
    inspected = result("inspect", "model")
    assert [(task["name"], task["classes"]) for task in inspected["tasks"]] == [
        ("first", ["a", "b"]),
        ("bands", ["c", "d"]),
    ]
    assert inspected["stored_parameters"] > learned["parameters"]
    write_folders(data, *pictures("cd", 25, seed=2))
    updated = result("update", "model", data, "--task", "bands", "--effort", "0.1")
    assert updated.keys() > learned.keys()
    assert result("predict", "model", data, "--task", "bands")["version"] == 2
    assert [v["version"] for v in result("history", "model")["versions"]] == [1, 1, 2]
    assert len(result("refresh", "model", "--dry-run")["tasks"]) == 2
    assert result("rollback", "model", "--task", "bands")["version"] == 1
    assert result("export", "model", "out", "--task", "bands")["version"] == 1
    assert result("remove", "model", "--task", "bands", "--yes")["heirs"] == []


def test_each_command_speaks_in_words(bns, taught, data):
    assert "Would learn 'bands' from 40 images" in bns("learn", "model", data, "--dry-run").out
    learned = bns("learn", "model", data, *QUICK)
    assert "Learned 'bands': 2 classes from 40 images" in learned.out
    assert "'first'" in learned.out and "95% interval" in learned.out
    assert " left" in learned.err
    assert (
        "36 of these images, or copies of them, trained it"
        in bns("evaluate", "model", data, "--task", "bands").out
    )
    assert "Kept version 1" in bns("update", "model", data, "--task", "bands").out
    write_folders(data, *pictures("bc", seed=2))
    assert "New classes: b" in bns("update", "model", data, "--task=bands", "--effort=0.3").out
    assert "2 (current)" in bns("history", "model").out
    assert "no clear gain" in bns("refresh", "model").out
    bns("report", "model", "page.html", "--no-images")
    assert "bands" in (data.parent / "page.html").read_text(encoding="utf-8")
    assert "bands" in taught._repr_html_()
    assert "Live size" in bns("inspect", "model").out
    assert "and that of first" in bns("export", "model", "out", "--task", "bands").out


def test_predict_keeps_a_row_for_an_unreadable_image_and_fails(bns, taught, tmp_path):
    folder = write_folders(tmp_path / "in", *pictures("ab", 1))
    (folder / "a/broken.jpg").write_text("no image")
    result = bns("predict", "model", "in")
    rows = list(csv.reader(io.StringIO(result.out)))
    assert [row[:2] for row in rows] == [
        ["path", "label"],
        ["in/a/0.png", "a"],
        ["in/a/broken.jpg", ""],
        ["in/b/1.png", "b"],
    ]
    assert 0.5 < float(rows[1][2]) <= 1
    assert result.code == 1 and "broken.jpg" in result.err


def test_users_text_is_never_a_formula_markup_or_an_escape_code(bns, tmp_path):
    classes = ["=1+1", "[bold]x:smile:", "-5", "n\x1b[31m"]
    folder = write_folders(tmp_path / "@data", *pictures(classes, 10))
    learned = bns("learn", "model", "@data", "--task", "[/red]../..", *QUICK)
    assert "'[/red]../..'" in learned.out
    shown = bns("evaluate", "model", folder).out + bns("inspect", "model").out
    assert shown.count("[bold]x:smile:") >= 2 and "\x1b" not in shown
    rows = list(csv.reader(io.StringIO(bns("predict", "model", "@data").out)))[1:]
    assert all(row[0].startswith("'@data") for row in rows)
    assert {row[1] for row in rows} <= {"'=1+1", "[bold]x:smile:", "-5", "n\\x1b[31m"}
    assert {path.name for path in tmp_path.iterdir()} == {"@data", "model"}


def test_remove_asks_first(bns, taught):
    before = files(taught.path)
    for typed in ("n\n", ""):
        assert bns("remove", "model", "--task", "first", typed=typed).code == 1
        assert files(taught.path) == before
    assert "Removed 'first'" in bns("remove", "model", "--task", "first", typed="y\n").out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("learn model nowhere", "nowhere"),
        ("learn model bands --classes c", "a single class, 'c'"),
        ("learn new/model bands --classes c", "a single class, 'c'"),
        ("learn model bands/c", "class"),
        ("learn model bands --task first", "already has a task 'first'"),
        ("learn model bands --task all", "reserved"),
        ("learn model bands --network convnext", "no network 'convnext'"),
        ("learn model bands --network vgg11", "cannot cut"),
        ("learn model bands --network alexnet --image-size 16", "from 32 to 128"),
        ("learn model bands --mode paper", "created in default mode"),
        ("learn model bands --mode fast", "no mode 'fast'"),
        ("learn model bands --effort nan", "--effort"),
        ("learn model bands --sources frist", "Did you mean 'first'"),
        ("learn model bands --device toaster", "not available"),
        ("learn bands bands", "model"),
        ("predict bands bands", "model"),
        ("predict nowhere bands", "no model at nowhere"),
        ("predict model nowhere", "nowhere"),
        ("predict model bands --task frist", "Did you mean 'first'"),
        ("evaluate model bands", "are not those of 'first'"),
        ("inspect bands", "model"),
        ("update model bands", "shares no class"),
        ("update model bands --task other", "no task 'other'"),
        ("refresh model --task other", "no task 'other'"),
        ("history model --task other", "no task 'other'"),
        ("rollback model --to 7", "no version 7"),
        ("remove model --task other --yes", "no task 'other'"),
        ("export model bands", "model"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(bns, taught, data, command, message):
    before = files(data.parent)
    result = bns(*command.split())
    assert (result.code, result.out) == (1, "")
    assert result.err.count("Error: ") == 1
    assert message in result.err.splitlines()[-1]
    assert files(data.parent) == before
    assert not (data.parent / "new").exists()


def test_the_demo_shows_a_small_task_gaining_with_the_real_encoder(bns, monkeypatch):
    monkeypatch.delenv("BNS_ENCODER")
    result = bns("demo")
    assert result.code == 0
    assert "$ bns learn bns-demo/model bns-demo/parity" in result.out
    alone, helped = (
        json.loads(
            bns("evaluate", f"bns-demo/{name}", "bns-demo/parity", "--task=parity", "--json").out
        )
        for name in ("alone", "model")
    )
    assert helped["accuracy"] > alone["accuracy"] + 0.02
    assert "not empty" in bns("demo", "bns-demo").err


def test_a_refused_update_names_the_classes_and_force_and_exits_with_3(bns, taught, tmp_path):
    images, labels = pictures("ab", seed=1)
    write_folders(tmp_path / "swapped", images, labels[::-1])
    refused = bns("update", "model", "swapped", "--effort", "0.1")
    assert refused.code == 3
    assert "of 'a' for 'b'" in refused.out and "--force" in refused.out
    write_folders(tmp_path / "known", *pictures("ab", 40))
    assert bns("update", "model", "known").code == 0
    assert bns("update", "model", "swapped", "--effort", "0.1", "--force").code == 0


def test_learn_prints_each_recall_and_what_guessing_would_score(bns, tmp_path):
    images, _ = pictures("a", 100)
    write_folders(tmp_path / "tiles", images, ["good"] * 85 + ["defect"] * 15)
    out = bns("learn", "model", "tiles", *QUICK).out
    assert "commonest class would be right on 85.0%" in out
    assert re.search(r"defect +15 +\d+\.\d%", out)
    assert re.search("Not learned.*defect", out)


def test_repair_brings_back_a_model_that_lost_its_manifest(bns, taught, data):
    expected = bns("predict", "model", data).out
    (taught.path / "bns-model.json").unlink()
    assert "bns repair" in bns("predict", "model", data).err
    repaired = bns("repair", "model").out
    assert "Restored the tasks 'first'" in repaired and "agent starts afresh" in repaired
    assert bns("predict", "model", data).out == expected


def test_the_licence_of_pretrained_weights_goes_with_them(bns, data, timm_folder):
    config = timm_folder("test_resnet") / "config.json"
    config.write_text(config.read_text().replace('"std"', '"license": "cc-by-nc-4.0", "std"'))
    outputs = [
        bns(
            "learn", "model", data, "--network", config.parent, "--image-size", 32, "--effort", 0.1
        ),
        bns("inspect", "model"),
        bns("export", "model", "alone"),
        bns("inspect", "alone"),
        bns("export", "alone", "alone.onnx"),
    ]
    assert all("cc-by-nc-4.0" in one.out for one in outputs)
    assert b"cc-by-nc-4.0" in Path("alone.onnx").read_bytes()


def test_another_spelling_of_a_class_is_that_class(bns, tmp_path):
    images, labels = pictures(["ok", "defect"], seed=1)
    write_folders(tmp_path / "parts", images, labels)
    bns("learn", "model", "parts", *QUICK[:-1], 0.5)
    images, labels = pictures(["ok", "defect"], seed=2)
    write_folders(tmp_path / "shouted", images, [label.upper() for label in labels])
    assert json.loads(bns("evaluate", "model", "shouted", "--json").out)["accuracy"] == 1
    updated = json.loads(bns("update", "model", "shouted", "--effort", 0.1, "--json").out)
    assert (updated["accepted"], updated["classes"]) == (True, ["defect", "ok"])


def test_predicts_own_csv_goes_back_into_update(bns, tmp_path):
    classes = ["=a", "@b", "+5V"]
    write_folders(tmp_path / "parts", *pictures(classes, seed=1))
    bns("learn", "model", "parts", *QUICK[:-1], 0.5)
    write_folders(tmp_path / "new", pictures(classes, seed=2)[0], ["unsorted"] * 60)
    Path("labels.csv").write_text(bns("predict", "model", "new").out)
    updated = json.loads(bns("update", "model", "labels.csv", "--json").out)
    assert (updated["new_images"], updated["new_classes"]) == (60, [])
    assert updated["held_out_accuracy"] == 1
