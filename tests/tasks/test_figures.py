"""What `learn` and `update` say of a task is true."""

import numpy as np
import pytest
from shapes import QUICK, digits

import bns

WELL = QUICK | {"effort": 0.5}


def test_a_class_that_is_missed_is_named_beside_what_guessing_would_score(tmp_path):
    images, labels = digits([0], 140)[0], ["good"] * 120 + ["defect"] * 20
    result = bns.Model(tmp_path / "model").learn((images, labels), "tiles", **QUICK)
    defect, good = result.per_class
    assert (defect.images, good.images, result.unlearned) == (20, 120, ("defect",))
    assert result.majority_accuracy == pytest.approx(120 / 140)
    assert result.balanced_accuracy == pytest.approx((defect.recall + good.recall) / 2)
    assert result.balanced_accuracy < 0.65
    assert any("Not learned: 'defect'" in note for note in result.notes)


@pytest.mark.parametrize("each", [2, 4])
def test_a_tiny_task_is_measured_on_many_images_and_keeps_its_probabilities(tmp_path, each):
    model = bns.Model(tmp_path / "model")
    result = model.learn(digits(range(10), each), "task", **WELL)
    images, labels = digits(range(10), 30, start=50)
    answers = model.predict(images)
    accuracy = np.mean(np.array(answers.labels) == labels)
    assert result.held_out_images >= 10 * each - 1
    assert abs(result.estimated_accuracy - accuracy) < 0.25
    assert abs(answers.probabilities.max(1).mean() - accuracy) < 0.25
    assert all((one.recall is None) == (one.images < 2) for one in result.per_class)


def test_exemplars_enter_no_figure_of_an_update(tmp_path):
    model = bns.Model(tmp_path / "model")
    model.learn(digits([3, 8], 20), "task", **WELL)
    result = model.update(digits([3, 8], 6, start=20))
    assert result.held_out_images == 4 + 12
    assert [one.images for one in result.per_class] == [8, 8]


def test_python_callers_are_told_arguments_and_not_flags(taught):
    with pytest.raises(bns.BnsError, match="takes an `image_size` from"):
        taught.learn(digits([0, 1]), "task", image_size=5)
    notes = " ".join(
        taught.preview(
            (np.random.default_rng(0).random((20, 40, 40)), [*"ab"] * 10), network="mlp"
        ).notes
    )
    assert "`image_size` changes that" in notes
