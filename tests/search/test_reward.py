import numpy as np
import pytest
from scipy.special import softmax

from bns.search import paper
from bns.search.reward import Result, Reward
from bns.search.state import shortlist
from bns.search.trial import Outcome
from bns.training.objective import Objective

EVEN = Objective.of("ab", "ab")
TARGETS = np.zeros(100, np.int64)


def result(wrong, added=1000, rows=range(100), targets=TARGETS, retained=()):
    logits = np.float32([[2, 0], [0, 2]])[targets]
    logits[list(wrong)] *= -1
    rows = np.array(rows, int)
    retained = tuple(tuple(np.arange(50) < round(50 * share)) for share in retained)
    outcome = Outcome(rows, targets[rows], logits[rows], added=added, retained=retained)
    return Result(None, None, outcome)


def test_the_papers_reward_is_eq_3_to_5():
    reward = paper.PaperReward(EVEN, learned=(0.8, 0.5))
    assert reward(result(range(50), retained=(0.4, 0.5)).outcome) == pytest.approx(0.75 + 0.003)
    assert reward(result(range(25), retained=(0.8, 0.5)).outcome) == pytest.approx(1 + 0.0045)


def test_the_papers_reward_never_divides_by_zero():
    reward = paper.PaperReward(EVEN, learned=(0.0,))
    rewards = [reward(result(range(wrong), retained=(0.1,)).outcome) for wrong in (100, 100, 0)]
    assert np.isfinite(rewards).all()


def test_paper_mode_prefers_the_trunk_that_is_best_for_all_tasks():
    greedy, careful = result([], retained=(0.5,)), result(range(20), retained=(0.9,))
    assert paper.PaperReward(EVEN).beats(careful, greedy)


def test_paper_mode_counts_each_task_once_and_leaves_a_plan_only_on_evidence():
    reward, incumbent = paper.PaperReward(EVEN), result(range(20), retained=(0.5,))
    lucky = result(range(20, 39), retained=(0.52,))
    assert reward.compare(lucky, incumbent).gain == pytest.approx((0.01 + 0.02) / 2)
    assert not reward.beats(lucky, incumbent)


def test_a_plan_is_left_only_on_evidence_or_for_less_storage():
    reward, incumbent = Reward.at_thrift(EVEN, 1, 1000), result(range(20))
    assert reward.compare(result(range(20, 39)), incumbent).gain > 0
    assert not reward.beats(result(range(20, 39)), incumbent)
    assert reward.beats(result(range(10)), incumbent)
    assert reward.beats(result(range(20), added=10), incumbent)
    assert not reward.beats(result(range(30), added=10), incumbent)


def test_thrift_buys_size_with_accuracy():
    small, large = result(range(23), added=10), result(range(20))
    assert not Reward.at_thrift(EVEN, 1, 1000).beats(small, large)
    assert Reward.at_thrift(EVEN, 10, 1000).beats(small, large)


def test_two_networks_are_compared_only_on_the_images_that_judge_both():
    partly, wholly = result([], rows=range(50, 100)), result(range(50))
    assert Reward(EVEN).compare(partly, wholly).gains_N.tolist() == [0] * 50
    assert not Reward(EVEN).beats(result([], rows=[]), wholly)


def test_ignoring_a_rare_class_does_not_pay():
    targets = (np.arange(100) < 5).astype(np.int64)
    objective = Objective.of("ab", "a" * 95 + "b" * 5)
    ignoring, noticing = result(range(5), targets=targets), result(range(10, 18), targets=targets)
    assert Reward(objective).compare(noticing, ignoring).gain > 0
    assert Reward(EVEN).compare(noticing, ignoring).gain < 0


def test_only_rare_classes_are_weighted_up():
    assert Objective.of("ab", "a" * 30 + "b" * 10).weights_C.tolist() == [1, 1]
    assert Objective.of("ab", "a" * 38 + "b" * 2).weights_C.tolist() == [1, 5]


def test_an_exemplar_stands_for_the_images_that_were_not_kept():
    a, b = Objective.of("ab", "a" * 10 + "b" * 10, ever="a" * 30 + "b" * 10).weights_C
    assert a / b == pytest.approx(3)


def test_a_diverged_network_costs_the_most():
    assert EVEN.costs(np.full((100, 2), np.nan), TARGETS, 1.0).min() == 1


@pytest.mark.parametrize("scale", [1, 3])
def test_the_temperature_suits_the_stored_network_and_not_the_folds(scale):
    rng = np.random.default_rng(0)

    def outcome(rows, scale):
        logits = rng.normal(0, 2, (len(rows), 4))
        targets = rng.multinomial(1, softmax(logits, axis=1)).argmax(1)
        return Outcome(np.array(rows), targets, scale * logits, scale=scale)

    pooled = outcome(range(2000, 2002), scale).with_folds([outcome(range(2000), 0.5)], 2000)
    assert EVEN.calibrate(pooled.logits_NC, pooled.targets_N) == pytest.approx(scale, rel=0.1)


def test_the_shortlist_has_the_latest_and_the_most_similar():
    chosen = shortlist(np.array([1.0, 0.0]), {f"t{n}": np.array([1.0, n]) for n in range(10)})
    assert list(chosen)[:3] == ["t9", "t0", "t1"] and "t8" not in chosen
    assert [name for name, one in chosen.items() if one.latest] == ["t9"]
