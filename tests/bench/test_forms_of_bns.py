from dataclasses import replace

import numpy as np
import pytest
import torch

from bns.api import Model
from bns.baselines import Setup
from bns.bench import splits
from bns.bench.methods import methods
from bns.bench.run_log import RunLog
from bns.bench.schema import Conditions
from bns.bench.streams import load_stream
from bns.core.events import ignore
from bns.search.trainer import Trainer
from bns.store import Store
from bns.store.replay import ReplayBuffer

METHODS = methods(grey=False)
SHORT = {"iterations": 2, "finalists": 1, "epochs": 1, "batch": 64, "rate": 0.1}


@pytest.fixture
def stream(own_stream):
    return load_stream(str(own_stream), None, None, ignore)


@pytest.fixture
def setup(stream, tmp_path):
    return Setup(
        architecture=stream.architecture,
        length=3,
        seed=7,
        effort=0.01,
        recipe=None,
        device=torch.device("cpu"),
        folder=tmp_path,
    )


@pytest.fixture
def divide(stream, setup, tmp_path):
    conditions = Conditions(
        stream="own/", architecture=stream.architecture, effort=0.01, shuffle=False, data=""
    )
    RunLog(tmp_path).start(conditions)
    return lambda: splits.split_stream(stream, setup, RunLog(tmp_path), ignore)


@pytest.fixture
def tasks(divide, no_flips):
    return [task for task, _ in divide()]


@pytest.mark.parametrize("name", ["bns", "bns-paper"])
def test_bns_holds_out_exactly_what_the_baselines_do(name, setup, tasks):
    # The two share images, whose sides the first decides.
    tasks = [tasks[0], tasks[2]]
    assert np.isin(tasks[0].held_out.hashes, tasks[1].held_out.hashes).any()
    learner = METHODS[name](setup, {})
    for task in tasks:
        learner.learn(task)
    stored = 0
    with Store(learner.model.path).reading() as snapshot:
        for index, task in enumerate(tasks):
            record = snapshot.task(str(index))
            split = ReplayBuffer(snapshot).index(record)
            assert split.hashes[split.held_out].tolist() == task.held_out.hashes.tolist()
            assert split.hashes[~split.held_out].tolist() == task.train.hashes.tolist()
            assert record.version.route.architecture == setup.architecture
            assert record.version.route.head.classes == task.classes
            stored += sum(map(len, ReplayBuffer(snapshot).images(record)))
    assert learner.stored_images() == stored
    assert learner.model.inspect().mode == ("paper" if name == "bns-paper" else "default")
    assert learner.logits(tasks[0].train.pixels[:3], 0).shape == (3, 2)
    assert len(learner.plan().choices) == 4


def test_a_task_that_the_model_has_committed_is_not_learned_again(setup, tasks, monkeypatch):
    refreshes = []
    monkeypatch.setattr(Model, "refresh", lambda model: refreshes.append(model))
    for _ in range(2):
        learner = METHODS["bns"](replace(setup, length=1), {})
        learner.learn(tasks[0])
    assert [task.name for task in learner.model.inspect().tasks] == ["0"]
    assert len(refreshes) == 2


@pytest.mark.parametrize("similarity", ["cosine", "none"])
def test_the_ablations_reach_the_model(similarity, setup, tasks, monkeypatch):
    asked = {}
    monkeypatch.setattr(Model, "learn", lambda model, *data, **options: asked.update(options))
    METHODS[f"bns-paper-{similarity}"](setup, {}).learn(tasks[0])
    assert (asked["mode"], asked["ablation"].similarity, asked["seed"]) == ("paper", similarity, 7)


def test_the_literal_form_trains_every_candidate_in_full_and_resumes(setup, tasks, monkeypatch):
    trials, run = [], Trainer.run
    monkeypatch.setattr(
        Trainer, "run", lambda on, *given: trials.append(given[0]) or run(on, *given)
    )
    whole, resumed = (METHODS["bns-literal"](setup, SHORT) for _ in range(2))
    whole.learn(tasks[0])
    resumed.restore(tasks[:1], whole.state())
    for learner in whole, resumed:
        learner.learn(tasks[1])
    assert [len(trial.old_tasks) for trial in trials[:4]] == [0, 1, 1, 1]
    for trial in trials:
        assert (trial.rows, trial.recipe.rate_at(0, 9), trial.recipe.momentum) == (22, 0.1, 0)
    assert whole.policy.mask.bias.any(), "REINFORCE moves the agent"
    assert torch.equal(whole.policy.mask.bias, resumed.policy.mask.bias)
    pixels = tasks[0].held_out.pixels
    np.testing.assert_array_equal(whole.logits(pixels, 0), resumed.logits(pixels, 0))


def test_a_long_stream_is_refreshed_every_tenth_task_and_at_its_end(setup, tasks):
    learner, learned, refreshed = METHODS["bns"](replace(setup, length=23), {}), [], []
    learner.model.learn = lambda *data, **options: learned.append(data)
    learner.model.refresh = lambda: refreshed.append(len(learned))
    learner._count_changes = lambda: len(learned)
    for _ in range(23):
        learner.learn(tasks[0])
    assert refreshed == [10, 20, 23]


def test_flips_are_chosen_once_and_reach_the_task(divide, tmp_path, monkeypatch):
    verdicts = [True, False, True]
    unused = iter(verdicts)
    monkeypatch.setattr(Trainer, "_train", lambda *arguments: next(unused))
    for _ in range(2):
        assert [task.flips for task, _ in divide()] == verdicts
    assert [split.flips for split in RunLog(tmp_path).splits(7)] == verdicts
