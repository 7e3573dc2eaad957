"""A task of 16-bit images keeps its window through every verb."""

import json

import numpy as np
import onnx
import pytest
import torch
from shapes import QUICK, pictures

import bns


def thermal(classes, seed):
    images, labels = pictures(classes, seed=seed)
    return images.astype(np.uint16) // 2 + 7700, labels


@pytest.fixture
def model(taught):
    taught.learn(thermal("cd", 1), "thermal", **QUICK | {"effort": 0.2})
    return taught


def test_every_verb_sees_the_detail(model, tmp_path):
    images, labels = thermal("cd", 2)
    assert model.predict(images, "thermal").labels == labels
    assert model.update(thermal("cda", 3), "thermal", effort=0.3).accepted
    assert model.evaluate(thermal("cda", 4), "thermal").accuracy == 1
    model.export(tmp_path / "alone", "thermal")
    assert bns.Model(tmp_path / "alone").predict(images).labels == labels

    model.export(tmp_path / "task.onnx", "thermal")
    facts = {one.key: one.value for one in onnx.load(tmp_path / "task.onnx").metadata_props}
    low, high = json.loads(facts["window"])
    eight_bits = np.rint(((images - low) / (high - low)).clip(0, 1) * 255).astype(np.float32)

    logits = model.module("thermal")(
        torch.from_numpy(eight_bits)[:, None].expand(-1, 3, -1, -1) / 255
    )
    expected = model.predict(images, "thermal").probabilities
    np.testing.assert_allclose(logits.softmax(1), expected, atol=1e-4)


def test_an_image_on_another_scale_is_an_error_for_that_task_alone(model):
    images = [pictures("a", 1)[0][0], thermal("d", 5)[0][0]]
    every = model.predict(images, "all")
    assert every["first"].labels == ["a", None] and every["first"][1].error
    assert every["thermal"].labels == [None, "d"] and every["thermal"][0].error
    routed = model.predict(images, "auto")
    assert (routed.tasks, routed.labels) == (["first", "thermal"], ["a", "d"])
