import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import typer
from outputs.made_up import write_results
from portalocker import Lock
from typer.testing import CliRunner

from bns import BnsError
from bns.bench import suite
from bns.cli.bench import bench

app = typer.Typer()
app.command()(bench)


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def test_the_manuals_own_method_runs_from_its_file(own_stream, no_flips, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/bench.md").read_text("utf-8")
    (tmp_path / "mine.py").write_text(re.search(r"```python\n(# mine.*?)```", manual, re.S)[1])
    words = [own_stream, "--method", f"{tmp_path}/mine.py:Si", "--out", tmp_path / "out"]
    words += ["--effort", 0.03, "--set", "si.strength=0.1"]
    (result,) = json.loads(run(*words, "--json"))["results"]
    assert {"acc", "bwt", "trans", "f_acc", "seconds", "stored_parameters"} < result.keys()
    assert (result["method"], result["settings"]) == ("si", {"strength": 0.1})
    assert re.search(rf"si +1 +{result['acc']:.2f}", run(*words))


def test_the_page_can_be_written_before_any_run(tmp_path):
    run("paper", "--out", tmp_path / "none", "--page", tmp_path / "results.md")
    assert "No run has finished" in (tmp_path / "results.md").read_text("utf-8")


def test_the_suite_finds_all_its_data_first_and_gives_each_stream_a_folder(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(suite, "bench", lambda *what, **how: started.append(what))
    for name in "mnist", "femnist.tar.xz":
        (tmp_path / name).touch()
    with pytest.raises(BnsError, match="has no cifar100"):
        run("paper", "--data", tmp_path, "--out", tmp_path / "out")
    assert not started
    (tmp_path / "cifar100").touch()
    run("paper", "--data", tmp_path, "--out", tmp_path / "out")
    first = replace(suite.SUITE[0][1], data=tmp_path / "femnist.tar.xz")
    assert started[0] == (first, tmp_path / "out/femnist")
    assert [one.data for one, _ in started if one.stream == "mixed"] == [tmp_path]
    data = {one.stream: one.data for one, _ in started}
    assert (data["cifar100-50"], data["cifar10-5"]) == (tmp_path / "cifar100", None)
    assert "ctrl-in" not in data
    (tmp_path / "eurosat").mkdir()
    run("paper", "--data", tmp_path, "--out", tmp_path / "out")
    assert "ctrl-in" in {one.stream for one, _ in started}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["paper"], "Give --data"),
        (["paper", "--seeds", 2], "Leave those options out"),
        (["paper", "--tuning-epochs", 2], "Leave those options out"),
        (["femnist", "--tuning-epochs", 0], "at least 1, not 0"),
        (["femnist", "--page", "x.md"], "goes with the stream paper"),
    ],
)
def test_options_that_do_not_go_together_are_refused(words, message, tmp_path):
    with pytest.raises(BnsError, match=message):
        run(*words, "--out", tmp_path)


def test_dropped_runs_are_made_again_and_no_others(own_stream, no_flips, tmp_path):
    words = [own_stream, "--method", "sgd,latest", "--network", "mlp", "--effort", 0.03]
    words += ["--out", tmp_path]
    run(*words)
    before = (tmp_path / "runs.jsonl").read_text().splitlines()
    kept = [line for line in before if json.loads(line).get("method") != "sgd"]
    for name in "seed-1/sgd.work", "tuning/sgd-2.work", "seed-1/sgd-2.work":
        (tmp_path / name).mkdir(parents=True)
    assert "Dropped 1 finished run of sgd" in run(*words, "--drop", "sgd")
    assert (tmp_path / "runs.jsonl").read_text().splitlines() == kept
    assert [one.name for one in tmp_path.glob("*/*")] == ["sgd-2.work"], "another method's"
    assert "sgd" not in (tmp_path / "results.md").read_text("utf-8")
    run(*words)
    after = (tmp_path / "runs.jsonl").read_text().splitlines()
    assert (after[: len(kept)], len(after)) == (kept, len(before))


def test_the_suite_drops_a_method_from_every_stream_or_from_none(tmp_path):
    for stream, methods in ("femnist", ["bns", "hat"]), ("mnist-2", ["bns"]), ("mixed", ["hat"]):
        write_results(tmp_path / stream, methods, ["a"], stream)
    before = [file.read_bytes() for file in sorted(tmp_path.glob("*/runs.jsonl"))]
    with pytest.raises(BnsError, match=r"no runs of 'hta'.*runs of: bns, hat"):
        run("paper", "--out", tmp_path, "--drop", "bns,hta")
    with pytest.raises(BnsError, match="holds runs of mixed, not of femnist"):
        run("femnist", "--out", tmp_path / "mixed", "--drop", "hat")
    with Lock(tmp_path / "mixed/.lock"), pytest.raises(BnsError, match="Another benchmark"):
        run("paper", "--out", tmp_path, "--drop", "bns")
    assert [file.read_bytes() for file in sorted(tmp_path.glob("*/runs.jsonl"))] == before
    dropped = json.loads(run("paper", "--out", tmp_path, "--drop", "bns", "--json"))["dropped"]
    assert dropped == {"femnist": 2, "mnist-2": 2, "mixed": 0}
    reports = suite.gather_reports(tmp_path)
    assert {one.method for report in reports.values() for one in report.results} == {"hat"}
