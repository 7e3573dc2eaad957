"""Models that commit c5b99e3 stored. Never write these fixtures again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from shapes import files, pictures

import bns

FIXTURES = Path(__file__).parents[1] / "fixtures"
IMAGES = np.load(FIXTURES / "format-1-images.npy")


def assert_same_answers(model, expected):
    for key, probabilities in expected.items():
        task, version = key.split()
        model.rollback(task, int(version))
        found = model.predict(IMAGES, task).probabilities
        np.testing.assert_allclose(found, probabilities, atol=1e-4)
        assert (found.argmax(1) == np.argmax(probabilities, 1)).all()


@pytest.mark.parametrize("name", ["format-1", "format-1-pretrained"])
def test_a_stored_model_opens_whole_and_goes_on_learning(tmp_path, name, timm_folder):
    model = bns.Model(shutil.copytree(FIXTURES / name, tmp_path / "model"))
    expected = json.loads((FIXTURES / f"{name}-answers.json").read_text())
    summary = model.inspect()
    assert not summary.damage
    assert [f"{v.task} {v.version}" for v in model.history()] == list(expected)
    every, routed = model.predict(IMAGES, "all"), model.predict(IMAGES, "auto")
    assert list(routed) == [every[task][row] for row, task in enumerate(routed.tasks)]
    assert files(model.path) == files(FIXTURES / name)
    assert_same_answers(model, expected)

    old = summary.tasks[0]
    network = timm_folder("test_vit") if "pretrained" in name else old.network
    options = {"network": network, "image_size": old.image_size, "effort": 0.3}
    later = model.learn(pictures("ab", seed=60), "later", **options)
    assert model.evaluate(pictures("ab", seed=61), later.task).accuracy == 1
    updated = model.update(pictures("ab", 4, seed=50), old.name, effort=0.1, force=True)
    assert updated.version > old.version and updated.held_out_images > 4
    model.refresh()
    assert_same_answers(model, expected)


def test_a_refused_update_leaves_an_old_model_in_its_format(tmp_path):
    model = bns.Model(shutil.copytree(FIXTURES / "format-1-pretrained", tmp_path / "model"))
    images, labels = pictures("ab", seed=70)
    assert model.update((images, labels[::-1]), model.inspect().tasks[0].name, effort=0.1).refused
    kept = {name: data for name, data in files(model.path).items() if "lock" not in name}
    assert kept.items() <= files(FIXTURES / "format-1-pretrained").items()
