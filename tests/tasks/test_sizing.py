"""Larger images, for a task that gains from them."""

import numpy as np
import pytest
from shapes import files

import bns
from bns.core.spill import NoRoomError
from bns.tasks import searching

USUAL, SIDE = 96, 128
pytestmark = pytest.mark.usefixtures("fp32")


def striped(period, contrast, each=30, seed=0):
    """Noisy stripes that lie or stand. At the usual size, a period of 2 is nearly gone."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:SIDE, :SIDE]
    waves = np.cos(np.array([y, x] * each) * 2 * np.pi / period)
    images = 128 + contrast * waves + rng.normal(0, 30, waves.shape)
    return images.clip(0, 255).astype(np.uint8), ["lying", "standing"] * each


@pytest.fixture
def learn(tmp_path, timm_folder, events, monkeypatch):
    monkeypatch.setattr("bns.networks.backbone._PRETRAINED_SIZE", USUAL)
    model, network = bns.Model(tmp_path / "model", listener=events.append), timm_folder("test_vit")

    def learn(data, **options):
        return model, model.learn(data, "task", **{"network": network, "effort": 2} | options)

    return learn


def heads(events):
    return sum(isinstance(e, bns.Candidate) and e.round == "fitting a head" for e in events)


def test_fine_detail_gets_larger_images(learn):
    model, learned = learn(striped(2, 6))
    assert learned.image_size == SIDE and "better at 128 pixels than at 96" in learned.why
    assert len(learned.notes) == len({*learned.notes})
    assert model.evaluate(striped(2, 6, seed=1)).accuracy > 0.9
    assert model.update(striped(2, 6, 5, seed=2)).image_size == SIDE


def test_a_size_that_gains_nothing_leaves_nothing_behind(learn, events):
    images, labels = striped(32, 60)
    labels[:8] = labels[1:9]  # Mistakes that no size can mend.
    model, learned = learn((images, labels))
    assert learned.image_size == USUAL and heads(events) == 2
    stored = len(files(model.path))
    model.remove("task")
    assert len(files(learn((images, labels), image_size=USUAL)[0].path)) == stored


@pytest.mark.parametrize("options", [{"effort": 1}, {"image_size": USUAL}])
def test_only_effort_buys_larger_images_and_a_given_size_holds(learn, events, options):
    assert learn(striped(2, 6, 15), **options)[1].image_size == USUAL
    assert heads(events) == 1


def test_no_room_for_larger_images_loses_nothing(learn, monkeypatch):
    load = searching.load_task

    def load_small(dataset, image_format, *more, **options):
        if image_format.size > USUAL:
            raise NoRoomError("The disk is full.")
        return load(dataset, image_format, *more, **options)

    monkeypatch.setattr(searching, "load_task", load_small)
    learned = learn(striped(2, 6, 15))[1]
    assert learned.image_size == USUAL
    assert "Kept 96 pixels, since 128 could not be tried. The disk is full." in learned.notes


@pytest.mark.parametrize(("passes", "size"), [(1.7, USUAL), (100, SIDE)])
def test_a_budget_decides_whether_larger_images_are_tried(learn, monkeypatch, passes, size):
    monkeypatch.setattr(searching, "time_steps", lambda *arguments: (100.0, 100.0))
    assert learn(striped(2, 6), budget=passes * 60 * 100)[1].image_size == size
