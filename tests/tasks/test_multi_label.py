"""Every verb on a task whose images have any number of labels."""

import shutil

import numpy as np
import pytest
from PIL import Image
from shapes import QUICK, SIDE, answers, files, pictures

import bns
from bns.core.plan import Action
from bns.core.text import to_csv
from bns.predictions import document
from bns.results import Doubt
from bns.training.objective import platt_scaling


def banded(images, seed, names="abc"):
    """Noise, with a bright band for each of an image's labels."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, 90, (images, SIDE, SIDE), np.uint8)
    labels = [[name for name in names if rng.random() < 0.4] for _ in range(images)]
    for image, its in zip(pixels, labels, strict=True):
        for name in its:
            image[ord(name) % 4 * SIDE // 4 :][: SIDE // 4] += 160
    return pixels, labels


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    model = bns.Model(tmp_path_factory.mktemp("multi") / "model")
    learned = model.learn(banded(200, 0), "bands", **QUICK | {"effort": 0.2})
    assert learned.multi_label and learned.classes == ("a", "b", "c")
    assert learned.mean_average_precision > 0.95
    return model.path


@pytest.fixture
def model(folder, tmp_path):
    return bns.Model(shutil.copytree(folder, tmp_path / "model"))


def test_it_answers_with_any_number_of_labels(model, tmp_path):
    pixels, labels = banded(40, 1)
    found = model.predict(pixels)
    assert found.labels == ["; ".join(its) for its in labels] and {"", "a; b"} <= {*found.labels}
    assert (
        model.predict(pixels[7:12]).probabilities.tobytes() == found.probabilities[7:12].tobytes()
    )
    assert [*document(found, False)["predictions"][0]["probabilities"]] == ["a", "b", "c"]
    model.export(tmp_path / "alone", familiarity=True)
    assert list(bns.Model(tmp_path / "alone").predict(pixels, "auto")) == list(found)
    assert len(model.suggest(pixels, count=3)) == 3
    heat_HW = model.explain([pixels[labels.index(["a", "b"])]], label="b")[0].heat
    assert heat_HW[8:12].mean() > heat_HW[:4].mean()


def test_evaluate_and_report_judge_each_label(model, tmp_path):
    pixels, labels = banded(40, 1)
    assert model.evaluate((pixels, labels)).mean_average_precision == 1
    labels[labels.index(["a", "b"])] = []
    result = model.evaluate((pixels, labels))
    assert (result.accuracy, [(m.label, m.predicted) for m in result.mistakes]) == (
        39 / 40,
        [("", "a; b")],
    )
    assert [one.precision == 1 for one in result.per_class] == [False, False, True]
    model.report(tmp_path / "page.html", test=(pixels, labels))
    assert "(no label), taken for a; b" in (tmp_path / "page.html").read_text()


def test_a_pretrained_head_learns_it_and_audit_leads_to_an_update(tmp_path, timm_folder):
    pixels, labels = banded(80, 0)
    rows, wrong = ["path,a,b,c"], labels.index([])
    for row, (image, its) in enumerate(zip(pixels, labels, strict=True)):
        Image.fromarray(image).save(tmp_path / f"{row}.png")
        flags = (int(name in its or (name, row) == ("b", wrong)) for name in "abc")
        rows.append(",".join([f"{row}.png", *map(str, flags)]))
    (tmp_path / "bands.csv").write_text("\n".join(rows))
    model = bns.Model(tmp_path / "model")
    model.learn(tmp_path / "bands.csv", network=timm_folder("test_vit"), image_size=32)
    assert model.evaluate(banded(40, 1)).accuracy > 0.9
    worst, *others = model.audit(tmp_path / "bands.csv")
    assert (worst.path, worst.label) == (str(tmp_path / f"{wrong}.png"), "b")
    (tmp_path / "edited.csv").write_text(to_csv(Doubt, [Doubt(worst.path, "", "", 1.0), *others]))
    updated = model.update(tmp_path / "edited.csv")
    assert (updated.accepted, updated.corrected_labels, updated.new_images) == (True, 1, 0)


def test_an_update_adds_a_label_and_swapped_labels_are_refused(model):
    before = answers(model, None)
    for seed in 0, 2:  # The same images, and new ones.
        pixels, labels = banded(200, seed)
        swapped = [[{"a": "b", "b": "a"}.get(name, name) for name in its] for its in labels]
        assert model.update((pixels, swapped), effort=0.1).refused
    updated = model.update(banded(150, 3, "abcd"), effort=0.5)
    assert (updated.accepted, updated.new_classes) == (True, ("d",))
    assert model.evaluate(banded(40, 4, "abcd")).mean_average_precision > 0.95
    model.rollback()
    assert answers(model, None) == before


def test_each_label_keeps_its_threshold_and_labels_merge(model):
    model.threshold(banded(100, 5), recall={"a": 0.8})
    model.threshold(recall={"c": 0.7})
    assert {one.name: one.recall for one in model.inspect().tasks[0].thresholds} == {
        "a": 0.8,
        "b": None,
        "c": 0.7,
    }
    assert model.rename(classes={"b": "a"}).classes == ("a", "c")
    pixels, labels = banded(40, 1)
    merged = [[name.replace("b", "a") for name in its] for its in labels]
    assert model.evaluate((pixels, merged)).mean_average_precision > 0.95
    model.threshold(recall={})
    assert [one.recall for one in model.inspect().tasks[0].thresholds] == [None, None]


def test_it_shares_layers_with_other_tasks(model, force_plan):
    model.learn(pictures("ab", seed=1), "searched", **QUICK)
    model.learn(banded(60, 6), "alike", **QUICK)
    force_plan(Action.SHARE, "bands")
    model.learn(pictures("ab", seed=2), "single", **QUICK)
    model.learn(banded(100, 7), "several", **QUICK)
    single, several = model.inspect().tasks[-2:]
    assert single.shared_parameters == several.shared_parameters > 0.9 * several.parameters
    assert model.evaluate(banded(40, 1), "several").mean_average_precision > 0.95
    assert len(model.refresh()) == 5 and len(model.predict(banded(4, 1)[0], "auto")) == 4
    assert len(model.audit(banded(200, 0), "bands")) == 200


def test_the_wrong_kind_of_labels_changes_nothing(model, taught_folder, tmp_path):
    single = bns.Model(shutil.copytree(taught_folder, tmp_path / "single"))
    before = files(single.path), files(model.path)
    with pytest.raises(bns.DataError, match="gives an image one label"):
        single.update(banded(20, 1))
    with pytest.raises(bns.DataError, match="any number of labels"):
        model.update(pictures("ab"), read=bns.ReadOptions(multi_label=False))
    with pytest.raises(bns.ModelError, match="Paper mode"):
        bns.Model(tmp_path / "paper").learn(banded(20, 1), "bands", mode="paper", **QUICK)
    assert (files(single.path), files(model.path)) == before


def test_a_label_is_calibrated():
    rng = np.random.default_rng(0)
    logits_N = rng.normal(0, 3, 5000)
    targets_N = rng.random(5000) < 1 / (1 + np.exp(-(0.5 * logits_N - 2)))
    assert platt_scaling(logits_N, targets_N) == pytest.approx((0.5, -2), rel=0.1)
