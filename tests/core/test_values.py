import numpy as np
import pytest
import safetensors.numpy

from bns.core.arrays import encode_arrays, name_weights
from bns.core.plan import Action, Choice, Plan
from bns.core.score import Score


def test_wilson_interval_matches_a_worked_case():
    assert Score(81, 263).interval == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert Score(20, 20).interval == pytest.approx((0.8389, 1.0), abs=1e-4)


def test_weights_are_named_by_value_whatever_their_memory_layout():
    weight = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    strided = np.asfortranarray(weight)
    assert name_weights({"w": weight}) == name_weights({"w": strided})
    assert np.array_equal(safetensors.numpy.load(encode_arrays({"w": strided}))["w"], weight)


def test_a_plan_knows_its_sources_and_its_frozen_prefix():
    share = Choice(Action.SHARE, ("a",))
    plan = Plan((share, Choice(Action.SHARE, ("b",), masked=True), share), head_source="c")
    assert plan.sources == ("a", "b", "c")
    assert plan.frozen_prefix == 1
