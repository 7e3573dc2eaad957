"""Several tasks in one export, 8-bit files and familiarity."""

import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from shapes import QUICK, pictures
from torch import nn
from typer.testing import CliRunner

import bns
from bns.cli.main import app
from bns.core.images import ImageFormat
from bns.core.route import Threshold
from bns.outputs import onnx_int8
from bns.outputs.onnx_file import to_onnx
from bns.store import Store
from bns.tasks.export_check import loses_accuracy

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))

DOCS = Path(__file__).parents[2] / "docs"
IMAGES = pictures("abc", 4, seed=9)[0]


def warm(images):
    return images.astype(np.uint16) * 2 + 7000


@pytest.fixture(scope="module")
def several(taught_folder, tmp_path_factory):
    """Three heads on the layers of "first", a task with a window, and a multi-label one.

    One is named like a step of the graph, and answers exactly as "first" does.
    """
    model = bns.Model(shutil.copytree(taught_folder, tmp_path_factory.mktemp("several") / "model"))
    images, labels = pictures("abc", 12)
    model.learn((warm(images), labels), "thermal", **QUICK | {"network": "mlp", "image_size": 20})
    tags = [{"a": ["a"], "b": ["a", "b"], "c": []}[label] for label in labels]
    model.learn((images, tags), "tags", **QUICK | {"network": "mlp", "effort": 0.3})
    wary = float(np.sort(model.predict(IMAGES, "first").probabilities[:4, 1])[1:3].mean())
    heads = {"relu": {}, "wary": {"thresholds": (Threshold("b", wary),)}}
    with Store(model.path).writing() as change:
        first, tasks = change.task("first"), []
        for name, fields in heads.items():
            route = replace(first.version.route, head=replace(first.version.route.head, **fields))
            tasks.append(replace(first, name=name, versions=(replace(first.version, route=route),)))
        change.commit(tasks=tasks)
    return model


@pytest.fixture(scope="module")
def files(several):
    made = {bits: several.path.parent / f"{bits}/all.onnx" for bits in (32, 8)}
    several.export(made[32], "all", familiarity=True)
    command = ["export", str(several.path), str(made[8]), "--task", "all", "--int8", "--json"]
    return made | {"printed": json.loads(CliRunner().invoke(app, command).stdout)}


def run(file, images):
    """Every output, for grey images of 16 pixels."""
    session = onnxruntime.InferenceSession(file)
    feed = {one.name: np.zeros((0, *one.shape[1:]), "f") for one in session.get_inputs()}
    feed["images_L_16"] = images[:, None] / np.float32(255)
    feed["images_RGB_16"] = feed["images_L_16"].repeat(3, 1)
    names = [one.name for one in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def test_one_file_answers_as_every_task_does_and_holds_shared_weights_once(several, files):
    given = run(files[32], IMAGES)
    assert {name for name in given if "chosen" in name} == {"wary/chosen", "tags/chosen"}
    for name in "first", "relu", "wary", "tags":
        expected = several.predict(IMAGES, name)
        np.testing.assert_allclose(given[name], expected.probabilities, atol=1e-4)
        np.testing.assert_allclose(given[f"{name}/familiarity"], expected.familiarity, atol=1e-3)
    assert (given["wary/chosen"].argmax(1) != given["wary"].argmax(1)).any()
    graph = onnx.load(files[32]).graph
    assert [one.name for one in graph.input] == ["images_RGB_16", "images_L_20", "images_L_16"]
    own = sum(task.parameters for task in several.inspect().tasks[:3])
    assert files[32].stat().st_size < 1.2 * 4 * own
    assert files[8].stat().st_size < 0.35 * 4 * own


@pytest.mark.parametrize("task", ["first", "wary", "tags", "thermal"])
def test_the_documented_example_gives_predicts_labels(several, files, task, tmp_path, monkeypatch):
    paths = [tmp_path / f"{n}.png" for n in range(len(IMAGES))]
    for path, image in zip(paths, warm(IMAGES) if task == "thermal" else IMAGES, strict=True):
        Image.fromarray(image).save(path)
    monkeypatch.chdir(files[32].parent)
    served = {}
    exec(
        re.search(r"```python\n(.*?)```", (DOCS / "export.md").read_text("utf-8"), re.S)[1], served
    )
    expected = several.predict(paths, task).labels
    assert [served["label"](path, task) for path in paths] == expected
    assert len(set(expected)) > 1
    assert ("window" in served["tasks"][task]) == (task == "thermal")


def test_an_8_bit_file_is_checked_and_close(several, files):
    printed = files["printed"]
    assert [(one["task"], one["images"]) for one in printed["checks"]][:2] == [
        ("first", 80),
        ("thermal", 36),
    ]
    assert 0.9 < printed["agreement"] <= 1 and not printed["familiarity"]
    given, expected = run(files[8], IMAGES), several.predict(IMAGES, "first").probabilities
    assert 0 < np.abs(given["first"] - expected).max() < 0.05
    assert not any("familiarity" in name for name in given)


class Dense(nn.Module):
    """On rows of tokens, and then on one row an image."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        dense = nn.Linear(16, 64), nn.GELU(), nn.Flatten(), nn.Linear(1024, 32, bias=False)
        self.layers = nn.Sequential(*dense).requires_grad_(False)
        self.layers[0].weight[:32] = 0.1  # With bright pixels, these would overflow 16 bits.

    def forward(self, images):
        return [self.layers(images[0])]


def test_an_8_bit_answer_does_not_depend_on_its_batch():
    module, images = Dense(), torch.randn(5, 1, 16, 16)
    images[1] *= 100
    images[2], images[3] = 0, 1
    (exact,) = module([images])
    onnx_int8.quantise(module)
    content = to_onnx(module, {"images": ImageFormat(1, 16)}, ["out"], {})
    assert sum(n.op_type == "MatMulInteger" for n in onnx.load_from_string(content).graph.node) == 2
    session = onnxruntime.InferenceSession(content)
    together, *alone = (
        session.run(None, {"images": x.numpy()})[0] for x in (images, *images.split(1))
    )
    assert together.tobytes() == np.concatenate(alone).tobytes()
    assert (
        np.linalg.norm(together - exact.numpy(), axis=1) < 0.03 * exact.norm(dim=1).numpy()
    ).all()


def test_a_file_that_loses_accuracy_is_refused_unless_forced(several, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_int8, "_LEVELS", 0.4)  # Every weight rounds to zero.
    (out := tmp_path / "task.onnx").write_text("the last good file")
    with pytest.raises(bns.ModelError, match=r"'thermal' falls from .* to 33\.3% on 36 .*`force`"):
        several.export(out, "thermal", int8=True)
    assert out.read_text() == "the last good file"
    assert several.export(out, "thermal", int8=True, force=True).agreement < 0.5
    assert onnxruntime.InferenceSession(out).get_inputs()[0].name == "images"


@pytest.mark.parametrize(
    ("lost", "gained", "images", "refused"),
    [
        (1, 0, 20, False),
        (4, 0, 20, True),
        (9, 6, 128, False),
        (5, 0, 128, True),
        (9, 0, 2000, False),
    ],
)
def test_a_loss_must_be_both_large_and_clear(lost, gained, images, refused):
    rows = np.arange(images)
    assert loses_accuracy(rows < images - gained, rows >= lost) == refused


def test_a_folder_of_all_tasks_has_familiarity_only_if_asked(several, tmp_path):
    several.export(tmp_path / "bare", "all")
    command = ["export", str(several.path), str(tmp_path / "wary"), "--task=all", "--familiarity"]
    assert "holds a summary of each task's features" in CliRunner().invoke(app, command).stdout
    bare, wary = bns.Model(tmp_path / "bare"), bns.Model(tmp_path / "wary")
    for name in "wary", "tags":
        assert bare.predict(IMAGES, name).labels == several.predict(IMAGES, name).labels
        assert list(wary.predict(IMAGES, name)) == list(several.predict(IMAGES, name))
    with Store(bare.path).reading() as snapshot:
        routes = [snapshot.task(name).version.route for name in snapshot.names]
    weights = {one.digest for route in routes for one in route.weights()}
    assert {file.stem for file in (bare.path / "arrays").iterdir()} == weights
    with pytest.raises(bns.ModelError, match="exported without its familiarity"):
        bare.predict(IMAGES, "first", unknown=True)
    with pytest.raises(bns.ModelError, match="exported without its familiarity"):
        bare.export(tmp_path / "again.onnx", "first", familiarity=True)
    with pytest.raises(bns.ModelError, match="no images of 'first' to check"):
        bare.export(tmp_path / "again.onnx", "first", int8=True)
    with pytest.raises(bns.BnsError, match="is for ONNX files"):
        several.export(tmp_path / "folder", "first", int8=True)
