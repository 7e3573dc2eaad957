"""`--budget`, on a clock that only trained images move."""

import time

import pytest
from shapes import QUICK, files, pictures

import bns
from bns.core.images import ImageFormat
from bns.data import open_dataset
from bns.options import Request
from bns.search import trainer
from bns.tasks import loading, searching

STEP = 0.01
"""Seconds for an image."""
FULL = 108 * 6 * STEP


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now, slowness, answering = 0.0, 1, 0.0

    def batches(*arguments, real=trainer.batches):
        for x, targets in real(*arguments):
            Clock.now += STEP * Clock.slowness * len(targets)
            yield x, targets

    monkeypatch.setattr(trainer, "batches", batches)
    monkeypatch.setattr(time, "monotonic", lambda: Clock.now)
    monkeypatch.setattr(searching, "time_steps", lambda *arguments: (Clock.answering, STEP))
    return Clock


@pytest.mark.parametrize(("trainings", "slowness"), [(0.8, 1), (1.5, 2)])
def test_learn_ends_in_time_even_if_the_machine_slows(taught, clock, trainings, slowness):
    clock.slowness = slowness
    data = pictures("cd", 60, seed=1)
    assert taught.learn(data, "second", budget=trainings * FULL, **QUICK).held_out_accuracy == 1
    assert 0.4 < clock.now / (trainings * FULL) <= 1.2


def test_too_short_a_budget_is_refused_before_the_images_are_read(taught, clock, monkeypatch):
    before = files(taught.path)
    monkeypatch.setattr(searching, "load_task", None)
    with pytest.raises(bns.BnsError, match="cannot cover one training on 108 images"):
        taught.learn(pictures("cd", 60, seed=1), "second", budget="2s", **QUICK)
    assert files(taught.path) == before


def test_a_generous_budget_changes_nothing(taught, tmp_path):
    model = bns.Model(tmp_path / "other")
    model.learn(pictures("ab", 40), "first", budget="10h", **QUICK)
    arrays = [{name for name in files(m.path) if "arrays" in name} for m in (model, taught)]
    assert arrays[0] == arrays[1]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("10m", 600), ("1h30m", 5400), (" 1.5 Hours", 5400), ("45", 45), (2.5, 2.5)],
)
def test_a_budget_is_read_as_people_type_it(clock, text, seconds):
    assert Request(budget=text).deadline == seconds


@pytest.mark.parametrize("text", ["", "soon", "10ms", "-5m", "0", "1:30", "1,5h", "1h30", "1.2.3"])
def test_an_unclear_budget_is_refused(text):
    with pytest.raises(bns.BnsError, match="`budget` must be"):
        Request(budget=text)


@pytest.mark.parametrize(("budget", "advises"), [(20, False), (2000, True)])
def test_the_advice_is_given_only_in_time(taught, clock, budget, advises):
    clock.answering, events = STEP, []
    model = bns.Model(taught.path, listener=events.append)
    model.learn(pictures("cd", 60, seed=1), "second", budget=budget, sources=[], **QUICK)
    assert any("trying first" in getattr(event, "activity", "") for event in events) == advises


def test_a_finalist_on_the_clock_is_not_trained_again_after_an_interruption(taught, clock):
    def interrupt(event):
        if getattr(event, "activity", "") == "storing":
            raise KeyboardInterrupt

    data, options = pictures("cd", 60, seed=1), {"budget": 500, "advise": False, **QUICK}
    with pytest.raises(KeyboardInterrupt):
        bns.Model(taught.path, listener=interrupt).learn(data, "second", **options)
    spent = clock.now
    taught.learn(data, "second", **options | {"budget": 400})
    assert clock.now == spent > 0


@pytest.mark.parametrize(("each", "trained_on"), [(20, "40"), (60, "115")])
def test_a_pretrained_task_is_timed_on_the_split_that_it_will_have(
    taught, clock, timm_folder, monkeypatch, each, trained_on
):
    monkeypatch.setattr("bns.tasks.loading.EXEMPLARS", 100)
    monkeypatch.setattr("bns.tasks.loading._MOST_HELD_OUT", 5)
    clock.answering, options = 1.0, {"network": timm_folder("test_vit"), "image_size": 32}
    with pytest.raises(bns.BnsError, match=f"one training on {trained_on} images"):
        taught.learn(pictures("cd", each, seed=1), "second", budget="9s", **options)


@pytest.mark.parametrize("cross_validates", [False, True])
@pytest.mark.parametrize("each", [100, 600, 3000])
def test_the_split_is_foreseen_without_reading_the_images(each, cross_validates):
    with open_dataset(pictures("ab", each, side=8)) as dataset:
        expected, small = loading.expected_split(dataset, cross_validates), ImageFormat(1, 8)
        loaded = loading.load_task(dataset, small, [], 0, print, cross_validates=cross_validates)
    assert (len(loaded.train), len(loaded.held_out)) == expected
