"""A task on the photo network, with random weights, through each verb that computes."""

import numpy as np
import pytest
from shapes import pictures

import bns
from bns.networks.backbone import PHOTO_NETWORK


def photos(classes, each=12, seed=0):
    """Random weights see colour far better than position."""
    grey, labels = pictures(classes, each, seed, side=56)
    tints = np.array([[ord(label) >> bit & 1 for bit in range(3)] for label in labels], np.uint8)
    return grey[..., None] * tints[:, None, None], labels


@pytest.mark.parametrize("network", [PHOTO_NETWORK.partition(".")[0], "resnet18"])
def test_a_photo_task_learns_answers_and_updates(network, timm_folder, device, tmp_path):
    model = bns.Model(tmp_path / "model", device=device)
    options = {"network": timm_folder(network), "image_size": 56}
    model.learn(photos("ab"), "ab", **options)
    images, labels = photos("ab", seed=5)
    before = model.predict(images, "ab")
    assert list(before.labels) == labels

    model.learn(photos("cd", seed=1), "cd", **options)
    assert model.update(photos("cd", 4, seed=2), "cd").accepted
    assert model.evaluate(photos("cd", seed=6), "cd").accuracy == 1
    assert model.predict(images, "all")["ab"].probabilities.tobytes() == (
        before.probabilities.tobytes()
    )
    assert model.predict(images[3:4], "ab").probabilities.tobytes() == (
        before.probabilities[3].tobytes()
    )
    assert list(model.predict(images, "auto").labels) == labels
    assert list(model.predict(images, "ab", fast=True).labels) == labels
    on_cpu = bns.Model(model.path, device="cpu").predict(images, "ab")
    np.testing.assert_allclose(on_cpu.probabilities, before.probabilities, atol=1e-3)


def test_adapters_are_trained_where_a_head_leaves_room(timm_folder, device, tmp_path):
    events = []
    model = bns.Model(tmp_path / "model", device=device, listener=events.append)
    images, labels = photos("ab", 24)
    labels[::4] = labels[::-1][::4]
    model.learn((images, labels), "task", network=timm_folder("test_vit"), image_size=64, effort=2)
    adapted = [e for e in events if isinstance(e, bns.Candidate) and e.plan.trains_layers]
    assert adapted and all(np.isfinite(one.reward) for one in adapted)
