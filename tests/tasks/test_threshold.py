import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest, norm
from shapes import digits, files, pictures, write_folders

import bns
from bns.core.operating_point import exact_interval, images_to_promise, threshold_for


def test_a_promise_is_kept_in_nearly_every_draw_and_not_by_far():
    rng = np.random.default_rng(0)
    draws = (expit(rng.normal(mean, 1, (500, 300))) for mean in (1, -1))
    thresholds = np.array([threshold_for(0.9, *pair, 300) for pair in zip(*draws, strict=True)])
    recalls = norm.sf(np.log(thresholds / (1 - thresholds)), 1)
    assert (recalls >= 0.9).mean() > 0.96 and recalls.mean() < 0.945


def test_the_interval_is_clopper_and_pearsons():
    assert exact_interval(0.9, 50) == pytest.approx(tuple(binomtest(45, 50).proportion_ci()))
    needed = images_to_promise(0.95)
    assert exact_interval(1, needed - 1)[0] < 0.95 <= exact_interval(1, needed)[0]


def test_few_images_or_few_groups_give_the_safest_threshold():
    own_P, others_N = np.linspace(0.2, 0.99, 200), np.linspace(0.01, 0.5, 200)
    assert threshold_for(0.9, own_P, others_N, 10) <= 0.2 < threshold_for(0.9, own_P, others_N, 200)
    assert threshold_for(0.9, np.array([0.99]), np.array([0.9]), 1) == 0.5


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """So weak a task that it misses many of its eights."""
    model = bns.Model(tmp_path_factory.mktemp("digits") / "model")
    model.learn(digits([1, 3, 8], 12), "digits", network="mlp", image_size=16, effort=0.1)
    return model.path


@pytest.fixture
def model(folder, tmp_path):
    return bns.Model(shutil.copytree(folder, tmp_path / "model"))


def test_every_verb_follows_it(model, tmp_path):
    data = digits([1, 3, 8], 120, start=12)
    before = model.predict(data[0])
    assert model.evaluate(data).recall("8") < 0.9
    result = model.threshold(data, recall={"8": 0.9})
    (point,) = result.points
    assert point.promised and point.recall_interval[0] >= 0.9 and result.version == 2
    assert [one.false_alarms for one in point.curve] == sorted(
        one.false_alarms for one in point.curve
    )

    after = model.predict(data[0])
    assert after.probabilities.tobytes() == before.probabilities.tobytes()
    said_N = np.array(after.labels) == "8"
    assert (said_N == (after.probabilities[:, 2] >= point.threshold)).all()
    assert (said_N[240:].mean(), said_N[:240].mean()) == (result.recall, result.false_alarms)
    assert model.evaluate(data).recall("8") == result.recall
    model.export(tmp_path / "alone")
    assert bns.Model(tmp_path / "alone").predict(data[0]).labels == after.labels
    model.rollback()
    assert model.predict(data[0]).labels == before.labels
    model.rollback(to=2)
    model.threshold(recall={})
    assert model.predict(data[0]).labels == before.labels


def test_too_few_images_say_what_they_support_and_an_update_fits_it_again(model):
    result = model.threshold(recall={"8": 0.95})
    (point,) = result.points
    assert (point.promised, point.recall, point.images) == (False, 1, 12)
    assert "can promise a recall of 73.5%, and not of 95%" in result.notes[0]
    updated = model.update(digits([1, 3, 8], 60, start=12), effort=0.3)
    (kept,) = model.inspect().tasks[0].thresholds
    assert updated.accepted and (kept.name, kept.recall) == ("8", 0.95)
    assert any("The threshold of '8' was" in note for note in updated.notes)
    assert next(one.recall for one in updated.per_class if one.name == "8") == 1


def test_images_that_trained_the_task_do_not_count(taught, tmp_path):
    taught.update(pictures("ab", 40, seed=1), effort=0.1)
    data = write_folders(tmp_path / "data", *pictures("ab", 40))
    result = taught.threshold(data, recall={"a": 0.5})
    assert result.points[0].images < 10 and "that the task was trained on" in result.notes[1]


@pytest.mark.parametrize(
    ("recall", "told"),
    [
        ({"9": 0.9}, "no class '9'"),
        ({"8": 95}, "at most 1"),
        ({"8": 0}, "above 0"),
        ({"8": float("nan")}, "above 0"),
        ({"8": 0.9, "3": 0.9}, "only one"),
    ],
)
def test_a_bad_request_changes_nothing(model, recall, told):
    before = files(model.path)
    with pytest.raises(bns.BnsError, match=told):
        model.threshold(recall=recall)
    assert files(model.path) == before


def test_a_task_of_format_1_uses_its_held_out_images(tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures/format-1-pretrained"
    model = bns.Model(shutil.copytree(fixture, tmp_path / "model"))
    (point,) = model.threshold(task="weak", recall={"a": 0.7}).points
    assert (point.images, point.other_images, point.promised) == (15, 45, True)
    assert model.rename("strong", classes={"a": "ab", "b": "ab"}).classes == ("ab", "c", "d")
