import json
import re
from dataclasses import replace

import pytest
from portalocker import Lock

from bns import BnsError
from bns.bench import bench, splits, summarise
from bns.bench.environment import running_code
from bns.core.events import Progress

pytestmark = pytest.mark.usefixtures("no_flips")


def saved(out, kind, **wanted):
    lines = map(json.loads, (out / "runs.jsonl").read_text().splitlines())
    return [line for line in lines if ({"kind": kind} | wanted).items() <= line.items()]


def test_a_run_writes_its_splits_matrices_and_tables(quick, centroids, tmp_path):
    (result,) = bench(quick(centroids, seeds=2), tmp_path).results
    assert (result.method, result.seeds, result.acc, result.bwt) == ("centroids", 2, 100, 0)
    assert result.stored_parameters == 3 * 2 * 3 * 32 * 32
    alone = [run["accuracy"][-1] for run in saved(tmp_path, "run", method="independent")]
    assert result.trans == pytest.approx(100 - sum(map(sum, alone)) / 6)
    (run,) = saved(tmp_path, "run", method="centroids", seed=1)
    assert run["accuracy"] == [[100] * n for n in (1, 2, 3)]
    assert running_code().items() <= run.items()
    digests = [
        {run["split"] for run in saved(tmp_path, "run", seed=seed, tuning=None)} for seed in (0, 1)
    ]
    assert list(map(len, digests)) == [1, 1] and digests[0] != digests[1]
    first, second = (saved(tmp_path, "split", seed=seed) for seed in (0, 1))
    assert [split["task"] for split in first] == ["1", "2", "10"]
    assert first[0]["held_out"] != second[0]["held_out"]
    for suffix in "json", "csv", "md", "tex":
        assert "independent" in (tmp_path / f"results.{suffix}").read_text()
    assert not list(tmp_path.glob("*/"))


def test_held_out_images_choose_the_settings_and_test_images_nothing(quick, centroids, tmp_path):
    (result,) = bench(quick(centroids), tmp_path).results
    assert result.settings == {"sign": 1.0}
    held_out = {task.held_out.pixels.tobytes() for _, task in centroids.learned}
    assert {pixels.tobytes() for where, pixels in centroids.asked if where == "tuning"} == held_out


def test_a_method_that_says_it_forgets_nothing_is_held_to_it_at_the_end(quick, centroids, tmp_path):
    class Boaster(centroids):
        grid = ({"sign": 1.0},)

        def kept_old_answers(self):
            return True

        def logits(self, pixels, task):
            return super().logits(pixels, task) * (1 if task + 1 == len(self.means) else -1)

    bench(quick(Boaster), tmp_path)
    (run,) = saved(tmp_path, "run", method="boaster")
    assert run["accuracy"] == [[100], [100, 100], [0, 0, 100]]


def test_each_seed_can_have_an_order_of_its_own(quick, centroids, tmp_path):
    bench(quick(centroids, shuffle=True, seeds=2), tmp_path)
    orders = [[one["task"] for one in saved(tmp_path, "split", seed=seed)] for seed in (0, 1)]
    assert orders[0] != orders[1]
    assert sorted(orders[0]) == sorted(orders[1]) == ["1", "10", "2"]


@pytest.mark.parametrize("always", [False, True])
def test_the_baselines_can_be_given_flips_that_no_trial_chose(quick, centroids, tmp_path, always):
    bench(quick(centroids, always_flip=always), tmp_path)
    assert {task.flips for _, task in centroids.learned} == {always}
    with pytest.raises(BnsError, match="differ from this one in: always_flip"):
        bench(quick(centroids, always_flip=not always), tmp_path)


def test_only_tuning_runs_are_shortened(quick, tmp_path):
    experiment = quick("sgd", network="mlp", effort=0.05, tuning_epochs=1)
    bench(experiment, tmp_path)
    epochs = [(run["tuning"], run["epochs"][0]) for run in saved(tmp_path, "run", method="sgd")]
    assert epochs == [(1, 1), (2, 1), (3, 1), (4, 1), (None, 3)]
    with pytest.raises(BnsError, match="differ from this one in: tuning_epochs"):
        bench(replace(experiment, tuning_epochs=None), tmp_path)


def test_an_interrupted_run_goes_on_from_its_last_task(quick, tmp_path):
    experiment = quick("ewc", settings={"ewc.strength": "50"})

    def interrupt(event):
        if event == Progress("seed-0/ewc: task 3 of 3"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bench(experiment, tmp_path / "stopped", listener=interrupt)
    heard = []
    bench(experiment, tmp_path / "stopped", listener=heard.append)
    bench(experiment, tmp_path / "stopped", listener=heard.append)
    assert [event.activity for event in heard if "task" in str(event)] == [
        "seed-0/ewc: task 3 of 3"
    ]
    bench(experiment, tmp_path / "whole")
    (stopped,), (whole,) = (
        saved(tmp_path / one, "run", method="ewc") for one in ("stopped", "whole")
    )
    assert stopped["accuracy"] == whole["accuracy"]
    assert (len(stopped["seconds"]), stopped["resumed_from"]) == (3, [])


def test_a_folder_never_mixes_unlike_runs(quick, centroids, tmp_path):
    experiment = quick(centroids)
    bench(experiment, tmp_path)
    with pytest.raises(BnsError, match="differ from this one in: effort, shuffle"):
        bench(replace(experiment, effort=0.5, shuffle=True), tmp_path)
    with pytest.raises(BnsError, match="same --set"):
        bench(replace(experiment, settings={"centroids.sign": 2}), tmp_path)


def test_a_changed_splitter_is_refused_before_it_adds_a_run(
    quick, centroids, tmp_path, monkeypatch
):
    bench(quick("latest"), tmp_path)
    before, choose = (tmp_path / "runs.jsonl").read_bytes(), splits.choose_held_out
    monkeypatch.setattr(
        splits, "choose_held_out", lambda images, **how: choose(images, **how | {"seed": 99})
    )
    with pytest.raises(BnsError, match=r"seed 0 .* held out other images"):
        bench(quick(centroids), tmp_path)
    assert (tmp_path / "runs.jsonl").read_bytes() == before
    assert bench(quick("latest"), tmp_path).results, "finished runs still report"


def test_runs_of_different_splits_are_never_paired(quick, centroids, tmp_path, monkeypatch):
    def interrupt(event):
        if event == Progress("seed-0/nearest: task 2 of 3"):
            raise KeyboardInterrupt

    here, there = tmp_path / "here", tmp_path / "there"
    with pytest.raises(KeyboardInterrupt):
        bench(quick("latest", "nearest"), here, listener=interrupt)
    monkeypatch.setattr(splits, "_flips_help", lambda *arguments: True)
    bench(quick("independent"), there)
    (there / "seed-0").mkdir()
    (here / "seed-0/nearest.work").rename(there / "seed-0/nearest.work")
    with pytest.raises(BnsError, match=r"checkpoint\.safetensors is of another split"):
        bench(quick("nearest"), there)
    with (here / "runs.jsonl").open("ab") as file:
        file.write((there / "runs.jsonl").read_bytes())
    for act in summarise, lambda out: bench(quick(centroids), out):
        with pytest.raises(BnsError, match=r"seed 0 .* latest had another split"):
            act(here)
    assert not centroids.learned


def test_a_folder_in_use_or_unwritable_is_refused(quick, tmp_path):
    with Lock(tmp_path / ".lock"), pytest.raises(BnsError, match="Another benchmark"):
        bench(quick("sgd"), tmp_path)
    with pytest.raises(BnsError, match="Cannot write to"):
        bench(quick("sgd"), tmp_path / ".lock")


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("ewk", {}, "no method 'ewk'. Choose among independent"),
        ("gone.py:Mine", {}, "no method"),
        (int, {}, "no subclass"),
        ("ewc", {"settings": {"hat.sparsity": "1"}}, "no method of this run"),
        ("ewc", {"settings": {"ewc.lambda": "1"}}, "no setting 'lambda'. It has: epochs"),
        ("ewc", {"settings": {"ewc.epochs": "0"}}, "cannot be '0'"),
        ("ewc", {"settings": {"ewc.strength": "nan"}}, "cannot be 'nan'"),
        ("wsn", {"settings": {"wsn.capacity": "2"}}, "cannot be '2'"),
        ("ewc", {"seeds": 0}, "nothing to run"),
        ("ewc", {"effort": 0}, "--effort must be above 0"),
        ("ewc", {"network": "resnet18"}, "baselines run on mlp"),
        ("ewc", {"stream": "mnist-3"}, "no stream 'mnist-3'"),
        ("ewc", {"stream": "femnist"}, "--data"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(method, options, message, quick, tmp_path):
    with pytest.raises(BnsError, match=re.escape(message)):
        bench(quick(method, **options), tmp_path / "out")
    assert not (tmp_path / "out").exists()
