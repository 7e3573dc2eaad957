"""`audit`, `suggest`, `embed`, `explain` and the mistakes of `evaluate`."""

from dataclasses import astuple

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from shapes import QUICK, files, pictures, write_folders

import bns
from bns.core.plan import PRETRAINED, Action
from bns.core.text import to_csv
from bns.inference.suggestion import cover
from bns.results import Doubt
from bns.tasks.audit import _with_groupmates


@pytest.mark.parametrize("network", ["convnet", "test_vit"])
def test_audit_finds_wrong_labels_and_its_list_corrects_them(tmp_path, network, timm_folder):
    images, labels = pictures("ab", 60)
    labels[3], labels[70] = "b", "a"
    data, model = write_folders(tmp_path / "data", images, labels), bns.Model(tmp_path / "model")
    vit = {"network": timm_folder(network), "image_size": 32} if "test" in network else {}
    model.learn(data, **QUICK | vit | {"effort": 0.3})
    before = files(model.path)
    rows = model.audit(data)
    assert len(rows) == 120 and files(model.path) == before
    assert {astuple(row)[:3] for row in rows[:2]} == {
        (str(data / "b/3.png"), "b", "a"),
        (str(data / "a/70.png"), "a", "b"),
    }
    edited = [Doubt(row.path, row.suggested, row.suggested, row.score) for row in rows[:2]]
    (tmp_path / "edited.csv").write_text(to_csv(Doubt, edited + rows[2:]))
    updated = model.update(tmp_path / "edited.csv", effort=0.3)
    assert (updated.accepted, updated.corrected_labels, updated.new_images) == (True, 2, 0)


def test_groups_count_as_far_as_they_agree_in_their_labels():
    guesses_NC, has_NC = np.full((40, 2), 0.5), np.repeat(np.eye(2, dtype=bool), 20, 0)
    has_NC[0] = False, True
    alike_NC = _with_groupmates(guesses_NC, has_NC, np.arange(40) // 5)
    assert alike_NC[0, 1] < 0.2 and (alike_NC[has_NC][1:] > 0.6).all()
    assert np.allclose(_with_groupmates(guesses_NC, has_NC, np.arange(40) % 5), 0.5, atol=0.01)


def test_audit_keeps_a_test_part_out_of_a_list_for_update(taught, tmp_path):
    write_folders(tmp_path / "data/train", *pictures("abc", 2, seed=1))
    write_folders(tmp_path / "data/test", *pictures("ab", 2, seed=2))
    rows = taught.audit(tmp_path / "data")
    assert [(row.label, row.score) for row in rows[:2]] == [("c", 1)] * 2 and len(rows) == 6
    assert len(taught.audit(tmp_path / "data/test")) == 4


def test_evaluate_names_its_mistakes(taught, tmp_path):
    images, labels = pictures("ab", 3, seed=1)
    data = write_folders(tmp_path / "data", images, ["b", *labels[1:]])
    (mistake,) = taught.evaluate(data, mistakes=tmp_path / "wrong.csv").mistakes
    assert (tmp_path / "wrong.csv").read_text().splitlines() == [
        "path,label,predicted,probability",
        f"{data / 'b/0.png'},b,a,{mistake.probability:.6f}",
    ]


def test_suggest_picks_unsure_images_that_are_new(taught):
    known, sure = pictures("ab", 40)[0][:4], pictures("ab", 8, seed=1)[0]
    blends = np.linspace(sure[0], sure[-1], 30).astype(np.uint8)
    unsure = blends[np.argmin([row.probability for row in taught.predict(blends)])]
    images = [*known, *sure, unsure, unsure]
    assert "images[20]" in [row.path for row in taught.suggest(images, count=3)]
    everything = {row.path for row in taught.suggest(images, count=99)}
    assert everything == {f"images[{row}]" for row in range(4, 21)}
    with pytest.raises(bns.BnsError, match="from 1 up"):
        taught.suggest(images, count=0)


def test_picks_are_varied():
    kinds_N = np.repeat([0, 1, 2], [20, 10, 10])
    features_NF = np.eye(3)[kinds_N] + np.random.default_rng(0).normal(0, 0.02, (40, 3))
    assert sorted(kinds_N[cover(features_NF, np.where(kinds_N, 0.5, 1), 3)]) == [0, 1, 2]


def test_embed_writes_a_row_for_each_image(taught, tmp_path):
    data = write_folders(tmp_path / "data", *pictures("ab", 2))
    (data / "b/broken.png").write_text("no image")
    found = taught.embed(data, out=tmp_path / "out.parquet")
    table = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert table == {"path": found.paths, "embedding": [*found.vectors[:4].tolist(), None]}
    distances = np.linalg.norm(found.vectors[1:4] - found.vectors[0], axis=1)
    assert distances.argmin() == 0


def spots(each, seed):
    """Noise, and in the class "spot" a bright square anywhere. Also gives the squares' corners."""
    rng = np.random.default_rng(seed)
    images, corners = (
        rng.integers(0, 60, (2 * each, 32, 32), np.uint8),
        rng.integers(0, 22, (each, 2)),
    )
    for image, (y, x) in zip(images, corners, strict=False):
        image[y : y + 10, x : x + 10] += 190
    return (images, ["spot"] * each + ["plain"] * each), corners


@pytest.mark.parametrize(
    ("network", "action"),
    [
        ("mlp", None),
        ("alexnet", None),
        ("convnet", None),
        ("test_vit", None),
        ("test_vit", Action.SHARE_ADAPT),
        ("test_resnet", Action.SHARE_ADAPT),
    ],
)
def test_the_heat_lies_on_the_evidence(tmp_path, network, action, timm_folder, force_plan, fp32):
    model, size = bns.Model(tmp_path / "model"), 64 if "test" in network else 32
    force_plan(*(action or Action.SHARE, PRETRAINED) if "test" in network else [Action.NEW])
    network = timm_folder(network) if "test" in network else network
    model.learn(spots(20, 0)[0], "spots", network=network, image_size=size, effort=0.2)
    (images, _), corners = spots(12, 1)
    found = model.explain(images[:12], label="spot")
    peaks = np.array([np.unravel_index(one.heat.argmax(), one.heat.shape) for one in found])
    assert (np.abs(peaks * 32 / size - corners - 5).max(1) <= 7).mean() >= 0.75
    assert [one.label for one in model.explain(images[10:14])] == model.predict(
        images[10:14]
    ).labels


def test_explain_draws_over_each_photo_and_replaces_none(taught, tmp_path):
    for folder in "ab":
        (tmp_path / "in" / folder).mkdir(parents=True)
        image = Image.fromarray(pictures(folder, 1)[0][0]).resize((400, 200))
        image.save(tmp_path / "in" / folder / "1.png")
    (tmp_path / "in/broken.png").write_text("no image")
    before = files(tmp_path / "in")
    a, b, broken = sorted(
        taught.explain(tmp_path / "in", out=tmp_path / "in/a"), key=lambda r: r.path
    )
    assert (broken.file, bool(broken.error)) == (None, True)
    assert a.file != b.file and before.items() < files(tmp_path / "in").items()
    with Image.open(a.file) as picture, Image.open(a.path) as photo:
        assert picture.size == (400, 200)
        assert picture.tobytes() == bns.draw_heat_map(photo, a.heat).tobytes()
        assert picture.tobytes() != photo.convert("RGB").tobytes()
    with pytest.raises(bns.ModelError, match="no class 'c'"):
        taught.explain(tmp_path / "in", label="c")
