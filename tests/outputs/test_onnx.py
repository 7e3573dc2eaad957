import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from shapes import pictures

import bns
from bns.core.plan import PRETRAINED, Action

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime")

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("network", ["mlp", "alexnet", "convnet", "test_resnet", "test_vit"])
def test_onnxruntime_agrees_with_predict(tmp_path, force_plan, timm_folder, network):
    model = bns.Model(tmp_path / "model")
    options = {"network": network, "image_size": 32, "effort": 0.05}
    source = "first"
    if network.startswith("test"):
        options["network"], source = timm_folder(network), PRETRAINED
    else:
        model.learn(pictures("ab", 8, side=32), source, **options)
    # Of all the actions, only adapters and masks add to the graph.
    force_plan(Action.SHARE_ADAPT, source, masked=True)
    model.learn(pictures("abc", 8, seed=1, side=32), "second", **options)
    model.export(tmp_path / "task.onnx", "second")

    session = onnxruntime.InferenceSession(tmp_path / "task.onnx")
    facts = session.get_modelmeta().custom_metadata_map
    assert (json.loads(facts["classes"]), facts["version"]) == (["a", "b", "c"], "1")
    assert json.loads(facts["ancestors"]) == [name for name in [source] if name != PRETRAINED]
    assert b"site-packages" not in (tmp_path / "task.onnx").read_bytes()
    for count in (1, 7):
        images = pictures("b", count, seed=2, side=32)[0]
        batch = images[:, None].repeat(len(facts["image_mode"]), 1).astype(np.float32) / 255
        expected = model.predict(list(images), "second").probabilities
        np.testing.assert_allclose(session.run(None, {"images": batch})[0], expected, atol=1e-4)


def test_the_documented_server_gives_predicts_labels_from_photo_files(
    taught, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    taught.update(pictures("ab", seed=1), effort=0.5)
    taught.export("task.onnx")
    served = {}
    exec(re.search(r"```python\n(.*?)```", (DOCS / "export.md").read_text(), re.S)[1], served)
    upside_down = Image.Exif()
    upside_down[0x0112] = 3
    for index, image in enumerate(pictures("ab", 3, seed=5)[0]):
        photo = (
            Image.fromarray(image)
            .resize((160, 96), Image.Resampling.NEAREST)
            .convert("RGB")
            .rotate(180)
        )
        photo.save(f"{index}.jpg", exif=upside_down)
    paths = sorted(tmp_path.glob("*.jpg"))
    assert (
        [served["label"](path) for path in paths] == taught.predict(paths).labels == list("aaabbb")
    )
