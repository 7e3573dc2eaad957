import errno
import sys
from dataclasses import replace

import pytest
from bs4 import BeautifulSoup
from shapes import QUICK, pictures, write_folders
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.summary.writer.record_writer import RecordWriter

import bns
from bns.cli.main import main
from bns.core.plan import Action, Choice, Plan

PLAN = Plan((Choice(Action.FUSE, ("a", "b"), masked=True), Choice(Action.NEW)), "a")
CANDIDATE = bns.Candidate("trying", PLAN, reward=0.5, accuracy=0.75, seconds=2.0, task="birds")


def read(run):
    events = EventAccumulator(str(run), {"scalars": 0, "tensors": 0}).Reload()
    logged = {
        name: [(event.step, event.value) for event in events.Scalars(f"candidate/{name}")]
        for name in ("reward", "accuracy", "seconds")
    }
    plans = events.Tensors("candidate/plan/text_summary")
    return logged | {"plan": [event.tensor_proto.string_val[0].decode() for event in plans]}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def learn(tmp_path, monkeypatch, capsys):
    def run(*options):
        data = write_folders(tmp_path / "bands", *pictures("cd"))
        quick = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]
        words = ["bns", "learn", tmp_path / "model", data, *quick, *options]
        monkeypatch.setattr(sys, "argv", list(map(str, words)))
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, capsys.readouterr().err

    return run


def test_each_candidate_is_on_disk_as_soon_as_it_is_heard(tmp_path):
    log = bns.TensorBoard(tmp_path)
    for event in (bns.Note("x"), CANDIDATE, bns.Progress("y"), replace(CANDIDATE, reward=-1)):
        log(event)
    logged = read(tmp_path / "001-birds")
    assert logged["reward"] == [(1, 0.5), (2, -1)]
    assert (logged["accuracy"][0], logged["seconds"][0]) == ((1, 0.75), (1, 2.0))
    assert [line.strip() for line in logged["plan"][1].splitlines()] == [
        "task: birds",
        "rung: trying",
        "layer 1: fuse from 'a', 'b', masked",
        "layer 2: new",
        "head: from 'a'",
    ]


def test_tasks_and_repeated_runs_never_share_a_folder(tmp_path):
    for tasks in (["a/b", "a?b"], ["a/b"]):
        log = bns.TensorBoard(tmp_path)
        for task in tasks:
            log(replace(CANDIDATE, task=task))
    assert names(tmp_path) == ["001-a_b", "002-a_b", "003-a_b"]
    assert all(read(run)["reward"] == [(1, 0.5)] for run in tmp_path.iterdir())


@pytest.mark.parametrize("name", ["../../up", "<b>x</b> ``` ![a](b.png) *c*", "鳥" * 200, ""])
def test_a_name_stays_text(tmp_path, name):
    log = bns.TensorBoard(tmp_path / "logs")
    log(replace(CANDIDATE, task=name, plan=Plan((Choice(Action.SHARE, (name,)),), name)))
    assert names(tmp_path) == ["logs"]
    (run,) = (tmp_path / "logs").iterdir()
    page = BeautifulSoup(markdown_to_safe_html(read(run)["plan"][0]), "html.parser")
    assert [tag.name for tag in page.find_all()] == ["pre", "code"]
    assert f"task: {name}\n" in page.text


def test_learn_logs_every_candidate(learn, tmp_path, monkeypatch):
    heard, log = [], bns.TensorBoard.__call__
    monkeypatch.setattr(bns.TensorBoard, "__call__", lambda *a: (heard.append(a[1]), log(*a)))
    assert learn("--tensorboard", tmp_path / "logs")[0] == 0
    rewards = [event.reward for event in heard if isinstance(event, bns.Candidate)]
    (run,) = (tmp_path / "logs").iterdir()
    assert rewards and [value for _, value in read(run)["reward"]] == pytest.approx(rewards)


def test_a_dry_run_writes_no_log(learn, tmp_path):
    assert learn("--tensorboard", tmp_path / "logs", "--dry-run")[0] == 0
    assert names(tmp_path) == ["bands"]


def test_a_missing_extra_is_named_before_any_work(learn, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    code, said = learn("--tensorboard", tmp_path / "logs")
    assert code == 1 and "pip install 'bns[tensorboard]'" in said
    assert names(tmp_path) == ["bands"]


def test_a_file_in_the_way_is_named_before_any_work(learn, tmp_path):
    (tmp_path / "file").write_text("mine")
    code, said = learn("--tensorboard", tmp_path / "file" / "logs")
    assert code == 1 and "file is no folder" in said
    assert names(tmp_path) == ["bands", "file"]


def test_a_full_disk_gives_one_message(tmp_path, monkeypatch, capsys):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    log = bns.TensorBoard(tmp_path)
    log(CANDIDATE)
    monkeypatch.setattr(RecordWriter, "write", full)
    with pytest.raises(bns.BnsError, match="No space left"):
        log(CANDIDATE)
    assert capsys.readouterr().err == ""
