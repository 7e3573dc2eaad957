from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import ttest_1samp

from bns.core.records import Origin
from bns.core.score import Score
from bns.search.evidence import best_temperature, chance_of_no_gain, costs
from bns.search.kinship import SHORTLIST, shortlist
from bns.search.modes import BETA, DefaultMode, PaperMode, thrift_among
from bns.search.moving import Move, is_justified
from bns.search.regression import Answers, find_regression
from bns.search.rounds import Result
from bns.search.state import Kinship
from bns.search.trial import Outcome

TARGETS = np.zeros(100, np.int64)


def outcome(wrong, growth=1000, retained=()):
    logits = np.tile(np.float32([2, 0]), (100, 1))
    logits[list(wrong)] *= -1
    return Outcome(
        logits_NC=logits,
        targets_N=TARGETS,
        mirrored_NC=logits,
        growth=growth,
        retained=retained,
        seconds=0,
    )


def test_the_papers_reward_is_eq_3_to_5():
    old = [("a", Origin(None, Score(8, 10))), ("b", Origin(None, Score(5, 10)))]
    mode = PaperMode(old)
    assert mode.reward(outcome(range(50), retained=(0.4, 0.5))) == pytest.approx(0.75 + BETA)
    assert mode.reward(outcome(range(25), retained=(0.8, 0.5))) == pytest.approx(1 + BETA * 1.5)
    assert mode.merit(outcome(range(10), retained=(0.3, 0.6))) == pytest.approx(0.6)


def test_the_papers_reward_never_divides_by_zero():
    mode = PaperMode([("a", Origin(None, Score(0, 10)))])
    rewards = [mode.reward(outcome(range(wrong), retained=(0.1,))) for wrong in (100, 100, 0)]
    assert np.isfinite(rewards).all()


def test_the_default_mode_leaves_a_plan_only_on_evidence_or_for_less_storage():
    mode, incumbent = DefaultMode(0.05 / 1000, np.ones(2)), outcome(range(20))
    assert mode.merit(outcome(range(20, 39))) > mode.merit(incumbent)
    assert not mode.displaces(outcome(range(20, 39)), incumbent)
    assert mode.displaces(outcome(range(10)), incumbent)
    assert mode.displaces(outcome(range(20), growth=10), incumbent)
    assert not mode.displaces(outcome(range(30), growth=10), incumbent)


def test_thrift_buys_size_with_accuracy():
    small, large = outcome(range(23), growth=10), outcome(range(20))
    assert not DefaultMode(0.05 / 1000, np.ones(2)).displaces(small, large)
    assert DefaultMode(0.5 / 1000, np.ones(2)).displaces(small, large)


def test_only_a_sizeable_task_that_is_like_another_is_spared_the_default_charge():
    alike, unlike = {"a": Kinship(head=0.9)}, {"a": Kinship(probe=0.9)}
    assert [thrift_among(alike, 600, asked) for asked in (1, 10, 30)] == [0, 0, 20]
    assert thrift_among(alike, 200, 1) == thrift_among(unlike, 600, 1) == 1


def move(mended, spoiled=0, freed=0.0):
    """The task gets 20 of 100 wrong now."""
    after = outcome([*range(mended, 20), *range(50, 50 + spoiled)])
    return Move(Result(None, after, 0, False), outcome(range(20)).logits_NC, freed)


def test_a_move_needs_more_evidence_the_more_could_be_tried():
    assert is_justified(move(5), [], tries=1)
    assert not is_justified(move(5), [], tries=10)


def test_alike_tasks_pool_evidence_but_none_moves_against_its_own():
    assert not is_justified(move(5, 2), [], tries=2)
    assert is_justified(move(5, 2), [move(5, 2)] * 5, tries=2)
    assert not is_justified(move(2, 3), [move(9)] * 5, tries=2)


def test_equal_answers_justify_a_move_only_if_it_saves_storage():
    assert not is_justified(move(0), [], tries=1)
    assert is_justified(move(0, freed=1.0), [], tries=1)
    assert not is_justified(move(4, 4, freed=1.0), [], tries=1)


def test_only_a_thrift_above_the_default_pays_for_space_with_accuracy():
    worse = move(2, 5)
    assert [worse.is_affordable(thrift) for thrift in (0, 1, 2, 20)] == [False] * 3 + [True]
    assert not move(1).is_affordable(1)


def test_worse_rivals_seldom_move_a_task_with_twenty_held_out_images():
    rng, moved = np.random.default_rng(0), 0

    def answers(accuracy):
        logits = np.c_[np.where(rng.random(20) < accuracy, 2.0, -2.0), np.zeros(20)]
        return replace(outcome(()), logits_NC=logits, targets_N=TARGETS[:20])

    for _ in range(60):
        before = answers(0.8).logits_NC
        rivals = (Move(Result(None, answers(0.75), 0, False), before, 1.0) for _ in range(10))
        moved += any(is_justified(rival, [], tries=10) for rival in rivals)
    assert moved <= 3


def test_a_diverged_network_costs_the_most():
    assert costs(np.full((100, 2), np.nan), TARGETS).min() == 1


def test_calibration_recovers_a_known_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 3))
    targets = rng.multinomial(1, softmax(logits, axis=1)).argmax(1)
    assert best_temperature(3 * logits, targets) == pytest.approx(3, rel=0.1)


def test_the_paired_test_is_students():
    gains = np.random.default_rng(0).normal(0.2, 1, 30)
    expected = ttest_1samp(gains, 0, alternative="greater").pvalue
    assert chance_of_no_gain(gains) == pytest.approx(expected)


def test_the_shortlist_has_the_latest_and_the_most_similar():
    signatures = {f"t{n}": np.array([1.0, n]) for n in range(10)}
    chosen = shortlist(np.array([1.0, 0.0]), signatures)
    assert list(chosen) == ["t9", *(f"t{n}" for n in range(SHORTLIST - 1))]
    assert [kinship.latest for kinship in chosen.values()] == [1, 0, 0, 0]


LABELS = np.array(["a", "b"] * 50, object)
EARLIER = np.ones(100, bool)


def answering(labels, classes="ab"):
    return Answers(tuple(classes), np.float32([[c == label for c in classes] for label in labels]))


def test_a_few_lost_images_are_no_regression_but_many_are():
    def spoiled(count):
        return answering([*LABELS[1 : count + 1], *LABELS[count:]])

    assert find_regression(answering(LABELS), spoiled(3), LABELS, EARLIER) is None
    assert "90 of 100" in find_regression(answering(LABELS), spoiled(10), LABELS, EARLIER)


def test_a_new_class_that_swallows_an_old_one_is_a_regression():
    logits = np.c_[answering(LABELS).logits_NC, 2 * (LABELS == "b")]
    found = find_regression(answering(LABELS), Answers(tuple("abc"), logits), LABELS, EARLIER)
    assert "class 'b'" in found
