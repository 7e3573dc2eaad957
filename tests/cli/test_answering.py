import csv
import io
import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from PIL import Image
from shapes import pictures, write_folders

from bns.cli.main import app, main
from bns.inference import classifier
from bns.store import Store


@pytest.fixture
def bns(capsys, monkeypatch, taught, tmp_path):
    """Runs a command on "model" and "in", where one image of class b is labelled a."""
    monkeypatch.chdir(tmp_path)
    write_folders(tmp_path / "in", pictures("ab", 2, seed=3)[0], list("aaab"))

    def run(command):
        verb, *options = command.split()
        monkeypatch.setattr(sys, "argv", ["bns", verb, "model", "in", *options])
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        rows = list(csv.reader(io.StringIO(out)))
        return SimpleNamespace(code=exit.value.code, out=out, err=err, rows=rows)

    return run


@pytest.fixture
def twin(taught, tmp_path, bns):
    with Store(taught.path).writing() as change:
        change.commit(tasks=[replace(change.task("first"), name="=twin")])
    (tmp_path / "in/broken.png").write_text("no image")


def test_top_adds_columns_up_to_the_number_of_classes(bns):
    plain, ranked = bns("predict").rows, bns("predict --top 5").rows
    assert [row[:3] for row in ranked] == plain
    assert ranked[0][3:] == ["label_1", "probability_1", "label_2", "probability_2"]
    assert ranked[1][3:6] == [*plain[1][1:], "b"]
    row = json.loads(bns("predict --top 2 --json").out)["predictions"][0]
    assert [guess["label"] for guess in row["top"]] == ["a", "b"]


def test_rows_are_printed_before_the_last_image_is_answered(bns, tmp_path, monkeypatch):
    write_folders(tmp_path / "in/more", *pictures("ab", 40))
    whole = bns("predict --fast").rows
    assert len(whole) == 1 + 84 and whole.count(whole[0]) == 1
    answer = classifier.answer

    def only_once(*given):
        monkeypatch.setattr(classifier, "answer", lambda *given: sys.exit(9))
        return answer(*given)

    monkeypatch.setattr(classifier, "answer", only_once)
    cut = bns("predict --fast")
    assert (cut.code, cut.rows) == (9, whole[:65])


def test_all_gives_a_row_for_each_image_and_task(bns, twin):
    result = bns("predict --task all")
    header, *rows = result.rows
    assert header == ["path", "label", "probability", "task"]
    assert [row[3] for row in rows] == ["first", "'=twin"] * 5
    assert [row[:3] for row in rows[::2]] == bns("predict --task first").rows[1:]
    assert result.code == 1 and result.err.count("broken.png") == 1
    tasks = json.loads(bns("predict --task all --json").out)["tasks"]
    assert tasks[0] == json.loads(bns("predict --task first --json").out)


def test_auto_names_the_task_and_those_too_like_it(bns, twin):
    result = bns("predict --task auto")
    assert result.rows[0] == ["path", "label", "probability", "task", "alike"]
    assert result.rows[1][3:] == ["first", "'=twin"]
    assert ["in/broken.png", "", "", "", ""] in result.rows
    assert "too like" in result.err
    row = json.loads(bns("predict --task auto --json").out)["predictions"][0]
    assert (row["label"], row["task"], row["alike"]) == ("a", "first", ["=twin"])


def test_an_unsure_image_keeps_its_row_and_is_no_failure(bns, taught):
    with Store(taught.path).writing() as change:
        task = change.task("first")
        route = replace(task.version.route, head=replace(task.version.route.head, temperature=1e6))
        change.commit(tasks=[replace(task, versions=(replace(task.version, route=route),))])
    result = bns("predict --min-probability 0.6")
    assert result.code == 0
    assert [(row[1], round(float(row[2]), 2)) for row in result.rows[1:]] == [("", 0.5)] * 4


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        ("--fail-under 0.75", 0, "Passed: the accuracy, 75%, is at least 75%."),
        ("--fail-under 75.1%", 1, "Failed: the accuracy, 75%, is under 75.1%."),
        ("--fail-under 1", 1, "under 100%"),
        ("--fail-under-balanced 80%", 0, "Passed: the balanced accuracy, 83.3333%"),
        ("--fail-under 0.7 --fail-under-balanced 0.9", 1, "Failed: the balanced"),
    ],
)
def test_fail_under_says_what_it_tested(bns, options, code, said):
    result = bns(f"evaluate --json {options}")
    assert result.code == code and said in result.err
    assert json.loads(result.out)["accuracy"] == 0.75


@pytest.mark.parametrize(
    "command",
    [
        *(f"evaluate --fail-under={bar}" for bar in ("90", "nan", "-1", "101%", "high", "")),
        *(f"predict --min-probability={bar}" for bar in ("90", "nan", "-1")),
        "predict --top=0",
    ],
)
def test_a_number_out_of_range_is_refused_by_name(bns, command):
    result = bns(command)
    assert (result.code, result.out) == (1, "")
    assert result.err.startswith(f"Error: {command.split()[1].partition('=')[0]} ")


def test_predict_counts_unfamiliar_images_and_unknown_adds_their_column(bns, tmp_path):
    Image.new("L", (16, 16)).save(tmp_path / "in/black.png")
    plain, strict = bns("predict"), bns("predict --unknown")
    assert strict.rows[0] == [*plain.rows[0], "familiarity"]
    assert next(row for row in strict.rows if "black" in row[0])[1::2] == ["", "0.000000"]
    empty = [row[1] for row in strict.rows].count("")
    assert all(f"Unfamiliar to 'first': {empty} of 5 images" in one.err for one in (plain, strict))
    assert all("familiarity" in row for row in json.loads(bns("predict --json").out)["predictions"])


def test_evaluate_gates_on_one_class_and_lists_its_mistakes(bns, tmp_path):
    assert bns("evaluate --fail-under-recall b=1 --fail-under-recall a=60%").code == 0
    failed = bns("evaluate --fail-under-recall a=0.7 --mistakes wrong.csv")
    assert failed.code == 1 and "Failed: the recall of 'a'" in failed.err
    assert "2.png,a,b," in (tmp_path / "wrong.csv").read_text()
    for wrong, told in ("c=0.5", "class 'c'"), ("a=95", "from 0 to 1"), ("0.5", "CLASS=X"):
        result = bns(f"evaluate --fail-under-recall {wrong}")
        assert result.code == 1 and told in result.err


def test_audit_suggest_explain_and_embed(bns, tmp_path):
    header, worst, *others = bns("audit").rows
    assert header == ["path", "label", "suggested", "score"]
    assert (worst[1:3], len(others)) == (["a", "b"], 3)
    header, *picks = bns("suggest --count 2").rows
    assert (header, len(picks)) == (["path", "label", "probability"], 2)
    assert len(json.loads(bns("explain --out maps --json").out)["images"]) == 4
    assert len(list(tmp_path.glob("maps/*.png"))) == 4
    assert bns("embed --out f.parquet").code == 0 and (tmp_path / "f.parquet").exists()


def test_threshold_shows_its_curve(bns):
    shown = bns("threshold --recall b=95%")
    assert "stored" in shown.out and "false alarms" in shown.out and "not of 95%" in shown.err
    result = json.loads(bns("threshold --recall b=0.95 --json").out)
    assert (result["version"], result["recall"], result["recall_interval"][1]) == (3, 1, 1)
    assert bns("threshold").code == bns("threshold --recall b=2").code == 1


def test_report_names_the_files_of_a_test_set_and_rename_says_what_it_did(bns, tmp_path, capsys):
    app(["report", "model", "page.html", "--test", "in"], standalone_mode=False)
    page = (tmp_path / "page.html").read_text()
    assert "2.png" in page and "right on 75.0% of 4 images" in page
    app(["rename", "model", "--to", "new", "--class", "a==x=1"], standalone_mode=False)
    assert "now called 'new'" in (out := capsys.readouterr().out) and "classes x=1, b" in out
