"""An update never ruins a task, and a sound one is taken."""

import re
import shutil

import numpy as np
import pytest
from shapes import QUICK, digits, files, pictures

import bns

TWO, TEN = [0, 1], range(10)


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """A copy of a model that has learned these digits from this many images of each."""
    folders = {}

    def copy(classes, each):
        if (key := (len(classes), each)) not in folders:
            folders[key] = tmp_path_factory.mktemp("digits") / "model"
            bns.Model(folders[key]).learn(digits(classes, each), "task", **QUICK | {"effort": 0.3})
        return bns.Model(shutil.copytree(folders[key], tmp_path_factory.mktemp("copy") / "model"))

    return copy


def swapped(data):
    return data[0], [{"0": "1", "1": "0"}.get(label, label) for label in data[1]]


@pytest.mark.parametrize(
    ("classes", "old", "new"), [(TWO, 15, 60), (TWO, 3, 3), (TWO, 40, 10), (TEN, 20, 8)]
)
def test_swapped_folders_are_refused_by_name_at_every_size(learned, classes, old, new):
    model = learned(classes, old)
    before, wrong = files(model.path), swapped(digits(classes, new, start=old))
    result = model.update(wrong, effort=0.3)
    assert (result.accepted, result.refused, result.version) == (False, True, 1)
    assert re.search("of '0' for '1'|of '1' for '0'", result.reason) and "`force`" in result.reason
    assert files(model.path) == before
    assert model.update(wrong, effort=0.1, force=True).version == 2


def test_shuffled_labels_are_refused(learned):
    images, labels = digits(TWO, 30, start=15)
    assert learned(TWO, 15).update((images, np.random.default_rng(0).permutation(labels))).refused


def test_one_folder_under_the_wrong_name_is_refused(learned):
    assert learned(TWO, 15).update(swapped(digits([0], 20, start=15))).refused


def test_the_same_images_under_swapped_names_are_refused(learned):
    result = learned(TWO, 15).update(swapped(digits(TWO, 15)), effort=0.1)
    assert result.refused and "'0', '1' would exchange" in result.reason


def test_a_new_class_that_is_an_old_one_under_another_name_is_refused(learned):
    images = digits([0], 150, start=15)[0]
    result = learned(TWO, 15).update((images, ["0", *["zero"] * 149]))
    assert result.refused and "images of '0'" in result.reason


@pytest.mark.parametrize("camera", ["same", "dim", "shifted"])
def test_more_images_are_taken_even_from_another_camera(learned, camera):
    def shot(data):
        looks = {"dim": data[0] // 3 + 120, "shifted": np.roll(data[0], 5, 2)}
        return looks.get(camera, data[0]), data[1]

    model = learned(TWO, 15)
    assert model.update(shot(digits(TWO, 30, start=15))).accepted
    for data in (unseen := digits(TWO, 40, start=100)), shot(unseen):
        assert model.evaluate(data).accuracy > 0.9


def test_corrected_labels_are_taken_and_change_the_answers(tmp_path):
    model, (images, labels) = bns.Model(tmp_path / "model"), digits([3, 8], 20)
    wrong = [0, 1, 2, 3, 4, 20, 21, 22, 23, 24]
    mistaken = [labels[-1 - row] if row in wrong else label for row, label in enumerate(labels)]
    model.learn((images, mistaken), "task", **QUICK | {"effort": 1})
    truth = [labels[row] for row in wrong]
    assert model.evaluate((images[wrong], truth)).accuracy < 0.5
    result = model.update((images[wrong], truth))
    assert (result.accepted, result.corrected_labels) == (True, 10)
    assert model.evaluate((images[wrong], truth)).accuracy >= 0.8


def test_an_update_follows_the_thrift_of_its_task(tmp_path):
    model = bns.Model(tmp_path / "model")
    model.learn(pictures("ab"), "task", thrift=1000, **QUICK)
    images, labels = digits([3, 8], 40)
    result = model.update((images, [{"3": "a"}.get(x, "c") for x in labels]), force=True)
    assert not result.plan.trains_layers
