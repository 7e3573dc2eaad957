import json
import os
import re
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from benches import ARCHITECTURES, CPU, RECIPE, Bench
from PIL import Image
from shapes import QUICK, pictures
from store.tiny import make_task

import bns
from bns.core.plan import PRETRAINED, Action, Choice, Plan
from bns.core.route import Architecture
from bns.inference.predictor import Predictor
from bns.networks.decision import decide
from bns.tasks.export_graph import Part, build_file

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.usefixtures("fp32")

DOCS = Path(__file__).parents[2] / "docs"
TIMM = ["test_resnet", "test_vit", "test_convnext", "test_efficientnet", "mobilenetv3_small_050"]
SOURCES = {Action.NEW: (), Action.FUSE: ("one", "two")}


def telling(probabilities):
    """Answers that hardly depend on the image would agree whatever the graph computed."""
    assert np.ptp(probabilities, axis=0).max() > 1e-3
    return probabilities


def assert_agree(answered, expected, temperature=1.0):
    """A temperature shrinks every difference, so the bound shrinks with it."""
    np.testing.assert_allclose(answered, expected, atol=max(1e-6, 1e-4 / temperature), rtol=0)


@pytest.mark.parametrize("network", [*ARCHITECTURES, *TIMM])
def test_every_family_agrees_with_onnxruntime_under_every_action(network):
    """The layers take the actions in turn, since an export for each would take minutes."""
    bench = Bench(ARCHITECTURES.get(network) or Architecture(network, 3, 32))
    # Only adapters and masks add to the graph. Taken along from here, they meet most layers.
    bench.add("two", seed=2)
    bench.add("one", bench.uniform(Action.ADAPT, "two", masked=True))
    choices = cycle(
        Choice(action, SOURCES.get(action, ("one",)), masked=action is Action.NEW)
        for action in reversed(Action)
    )
    pixels = bench.trainer().data.held_out.pixels
    for _ in range(0, len(Action), bench.depth):
        plan = Plan(tuple(islice(choices, bench.depth)))
        outcome = bench.run(plan, recipe=replace(RECIPE, epochs=8))
        # So short a training can end sure of one class, which would hide any difference.
        temperature = max(1.0, float(np.abs(outcome.logits_NC).max()))
        head = replace(outcome.route.head, temperature=temperature)
        route = replace(outcome.route, head=head)
        predictor, lookup = Predictor(CPU), bench.weights.__getitem__
        expected = telling(decide(head, predictor.logits(route, lookup, pixels)).probabilities_NC)
        task = make_task("task", 0, 1)
        task = replace(task, versions=(replace(task.version, plan=plan, route=route),))
        session = onnxruntime.InferenceSession(
            build_file([Part(task, None, None, True)], lookup, int8=False)
        )
        batches = np.split(pixels.astype(np.float32) / 255, [0, 1])  # The first is empty.
        answered = [session.run(None, {"images": batch})[0] for batch in batches]
        assert_agree(np.concatenate(answered), expected, temperature)


@pytest.mark.parametrize(
    ("network", "action"),
    [
        ("test_resnet", Action.SHARE_ADAPT),
        ("test_resnet", Action.SHARE),
        ("test_vit", Action.SHARE),
    ],
)
def test_a_pretrained_networks_normalisation_and_either_head_are_inside(
    tmp_path, force_plan, timm_folder, network, action
):
    model = bns.Model(tmp_path / "model")
    force_plan(action, PRETRAINED, masked=action.adds_adapter)
    options = {"network": timm_folder(network), "image_size": 32, "effort": 0.05}
    model.learn(pictures("abc", 8, side=32), "bands", **options)
    model.export(tmp_path / "task.onnx")
    assert b"site-packages" not in (tmp_path / "task.onnx").read_bytes()

    session = onnxruntime.InferenceSession(tmp_path / "task.onnx")
    facts = session.get_modelmeta().custom_metadata_map
    assert (facts["task"], facts["version"], facts["ancestors"]) == ("bands", "1", "[]")
    assert json.loads(facts["classes"]) == ["a", "b", "c"]
    assert "32x32" in facts["resizing"]
    images = pictures("abc", 2, seed=2, side=32)[0]
    batch = images[:, None].repeat(3, 1).astype(np.float32) / 255
    expected = telling(model.predict(list(images)).probabilities)
    assert_agree(session.run(None, {"images": batch})[0], expected)


TINT = [1, 0.9, 0.75]


def like_the_photos(mode, seed):
    images, labels = pictures("ab", 40, seed)
    tints = np.array([TINT, [1, 1, 1]] * 40)[:, None, None]
    return images if mode == "L" else (images[..., None] * tints).astype(np.uint8), labels


def write_photos(folder):
    """Tinted, not square, and stored on their side, as a phone stores them."""
    turned = Image.Exif()
    turned[0x0112] = 6
    kinds = cycle([("RGB", "jpg"), ("L", "jpg"), ("CMYK", "jpg"), ("P", "png"), ("RGB", "webp")])
    for index, image in enumerate(pictures("ab", 5, seed=5)[0]):
        tinted = Image.fromarray((image[..., None] * TINT).astype(np.uint8))
        photo = tinted.resize((640, 480), Image.Resampling.NEAREST).rotate(90, expand=True)
        mode, suffix = next(kinds)
        photo.convert(mode).save(folder / f"{index}.{suffix}", exif=turned)
        yield folder / f"{index}.{suffix}"


@pytest.mark.parametrize(("network", "mode"), [("mlp", "L"), ("convnet", "RGB")])
def test_the_documented_server_answers_as_predict_does_from_photo_files(
    network, mode, tmp_path, monkeypatch, force_plan
):
    monkeypatch.chdir(tmp_path)
    model, options = bns.Model("model"), QUICK | {"network": network, "effort": 0.5}
    force_plan(Action.NEW)
    model.learn(like_the_photos(mode, seed=0), "first", **options)
    force_plan(Action.SHARE_ADAPT, "first")
    model.learn(like_the_photos(mode, seed=1), "second", **options)
    model.export("all.onnx", "second")

    code = re.search(r"```python\n(.*?)```", (DOCS / "export.md").read_text("utf-8"), re.S)[1]
    served, answered = {}, []
    exec(code, served)
    facts = served["session"].get_modelmeta().custom_metadata_map
    assert (facts["image_mode"], facts["ancestors"]) == (mode, '["first"]')
    assert [one.name for one in served["session"].get_outputs()] == ["probabilities"]

    def run(*request, session=served["session"]):
        answered.extend(session.run(*request))
        return answered[-1:]

    served["session"] = SimpleNamespace(run=run)
    paths = list(write_photos(tmp_path))
    expected = model.predict(paths, "second")
    assert (
        [served["label"](path, "second") for path in paths] == expected.labels == list("aaaaabbbbb")
    )
    assert_agree(np.concatenate(answered), telling(expected.probabilities))
