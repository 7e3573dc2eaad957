"""The file of runs, and the folders that bns 0.1.0 wrote."""

import json
import shutil
from itertools import count
from pathlib import Path

import pytest
from outputs.made_up import write_conditions, write_run
from shapes import files

from bns import BnsError
from bns.bench import bench, summarise
from bns.bench.experiment import drop_runs
from bns.bench.page import write_report
from bns.bench.run_log import RunLog
from bns.bench.tables import write_tables

RELEASED = Path(__file__).parents[1] / "fixtures/bench-0.1.0"
"""Written by commit c5b99e3, and stopped after the first task of seed 1. Never regenerate it."""


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "old")


@pytest.fixture
def experiment(quick, centroids):
    return quick(centroids, seeds=2, network="mlp")


def lines(out):
    return list(map(json.loads, (out / "runs.jsonl").read_text().splitlines()))


def assert_nothing_is_lost(out):
    kept = lines(out)
    for file in RELEASED.rglob("*.json"):
        records = json.loads(file.read_text())
        for record in records if isinstance(records, list) else [records]:
            assert sum(record.items() <= line.items() for line in kept) == 1, file
    assert [file.name for file in out.rglob("*.json") if file.stem != "results"] == []


def test_an_old_folder_reports_the_same_figures_and_is_left_as_it_is(old, tmp_path):
    write_tables(summarise(old), tmp_path)
    write_report(old, tmp_path / "page.html")
    # The release wrote its tables after each run, and so of all the finished ones.
    assert (tmp_path / "results.csv").read_bytes() == (RELEASED / "results.csv").read_bytes()
    assert "centroids" in (tmp_path / "page.html").read_text("utf-8")
    assert files(old) == files(RELEASED)


def test_an_old_folder_resumes_from_its_checkpoint(old, experiment, centroids):
    (result,) = bench(experiment, old).results
    assert [where for where, _ in centroids.learned] == ["seed-1", "seed-1"]
    assert (result.seeds, result.acc, result.settings) == (2, 100, {"sign": 1.0})
    assert_nothing_is_lost(old)
    alone, resumed = (line for line in lines(old) if "method" in line and line["seed"] == 1)
    assert len(resumed["seconds"]) == 3
    assert "bns 0.1.0" in result.commits
    assert resumed["resumed_from"] == (["bns 0.1.0"] if resumed["commit"] else [])
    assert resumed["split"] == alone["split"]


def test_a_refused_command_leaves_an_old_folder_to_the_old_release(old, quick, centroids):
    with pytest.raises(BnsError, match="differ from this one in: architecture"):
        bench(quick(centroids), old)
    assert files(old) == files(RELEASED) | {".lock": b""}


def test_a_migration_that_is_stopped_anywhere_loses_nothing(tmp_path, monkeypatch):
    expected, unlink = summarise(RELEASED), Path.unlink
    for stop in count():
        out, steps = shutil.copytree(RELEASED, tmp_path / str(stop)), count()

        def stopping(path, steps=steps, stop=stop, **how):
            if next(steps) == stop:
                raise KeyboardInterrupt
            unlink(path, **how)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(Path, "unlink", stopping)
                RunLog(out).start(expected.conditions)
            break
        except KeyboardInterrupt:
            assert summarise(out) == expected
            RunLog(out).start(expected.conditions)
            assert_nothing_is_lost(out)
    assert stop > len(list(RELEASED.rglob("*.json")))


def test_runs_can_be_dropped_from_an_old_folder(old, own_stream):
    assert drop_runs({str(own_stream): old}, ["centroids"]) == {str(own_stream): 1}
    assert [line["method"] for line in lines(old) if "method" in line] == ["independent"] * 2
    assert not list(old.glob("*/"))


def test_a_damaged_old_file_is_named_and_nothing_is_moved(old, experiment):
    (old / "seed-0/centroids.json").write_text("{")
    with pytest.raises(BnsError, match=r"centroids\.json is damaged"):
        bench(experiment, old)
    assert files(old).keys() == files(RELEASED).keys() | {".lock"}


@pytest.fixture
def out(tmp_path):
    write_conditions(tmp_path)
    write_run(tmp_path, "hat", [[50]])
    return tmp_path


def test_a_write_that_is_cut_short_leaves_the_file_whole(out, monkeypatch):
    def half(path, content):
        path.write_bytes(content[:-20])
        raise KeyboardInterrupt

    before = (out / "runs.jsonl").read_bytes()
    monkeypatch.setattr("bns.outputs.files.write_new", half)
    with pytest.raises(KeyboardInterrupt):
        write_run(out, "ewc", [[60]])
    assert (out / "runs.jsonl").read_bytes() == before


def test_a_file_saved_by_an_editor_reads_and_grows_as_a_clean_one(out):
    file, before = out / "runs.jsonl", summarise(out)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().strip().replace(b"\n", b"\r\n\r\n"))
    assert summarise(out) == before
    write_run(out, "ewc", [[60]])
    assert [(one.method, one.acc) for one in summarise(out).results] == [("ewc", 60), ("hat", 50)]


@pytest.mark.parametrize("line", [b'{"kind":"run","meth', b"[]", b'{"kind":"run"}', b"{}", b"\xff"])
def test_a_damaged_line_is_named(out, line):
    with (out / "runs.jsonl").open("ab") as file:
        file.write(line)
    with pytest.raises(BnsError, match=r"Line 3 of .*runs\.jsonl is damaged"):
        summarise(out)


@pytest.mark.parametrize("shuffle", [False, True])
def test_files_can_be_joined_if_their_conditions_agree(out, shuffle):
    write_conditions(out / "other", shuffle=shuffle)
    write_run(out / "other", "hat", [[70]])
    write_run(out / "other", "hat", [[80]], seed=1)
    with (out / "runs.jsonl").open("ab") as file:
        file.write((out / "other/runs.jsonl").read_bytes())
    if shuffle:
        with pytest.raises(BnsError, match="joins benchmarks that differ in: shuffle"):
            summarise(out)
    else:
        assert [(one.seeds, one.acc) for one in summarise(out).results] == [(2, 75)]
