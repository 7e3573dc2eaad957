import numpy as np
import pytest

from bns.training.objective import Objective, class_bias


def logits(counts):
    targets = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(0).normal(size=(len(targets), len(counts)))
    return noise + 2 * np.eye(len(counts))[targets], targets


def test_a_class_bias_is_found_however_common_the_class_is():
    values, targets = logits([1500, 300, 300])
    np.testing.assert_allclose(class_bias(values, targets), 0, atol=0.15)
    np.testing.assert_allclose(
        class_bias(values + np.array([1, 0, -1]), targets), [1, 0, -1], atol=0.15
    )


def test_logits_far_from_any_boundary_are_no_bias():
    values, targets = logits([300, 300, 300])
    usual = class_bias(values, targets)
    hopeless = (values.max(1) - values[:, 2] > 3) & (targets != 2)
    values[hopeless, 2] -= 20
    np.testing.assert_allclose(class_bias(values, targets), usual, atol=0.05)


def test_a_class_without_images_has_no_bias():
    values, targets = logits([50, 0, 50])
    assert class_bias(values + np.array([1, 5, 0]), targets)[1] == 0


@pytest.mark.parametrize(("rare", "lifted"), [(20, True), (300, False)])
def test_only_a_rare_class_is_lifted(rare, lifted):
    targets = np.repeat([0, 1], [400, rare])
    # The classes lie evenly around -3, so the second is seldom the answer.
    odds = np.random.default_rng(0).normal(4 * targets - 5, 2)
    logits = np.stack([np.zeros_like(odds), odds], 1)
    lifts = Objective.of((0, 1), targets.tolist()).lifts(logits, targets)
    assert lifts.tolist() == pytest.approx([0, 2.3 * lifted], abs=0.6 * lifted)
