"""The page of models that were really learned."""

import shutil

import numpy as np
import pytest
from bs4 import BeautifulSoup
from store.tiny import record_file

from bns import Model
from bns.store import Store
from bns.tasks.report import report_html

QUICK = {"network": "mlp", "image_size": 16, "effort": 0.1}


def noise(seed):
    """Nothing can be learned from it, so there are mistakes to show."""
    pixels = np.random.default_rng(seed).integers(256, size=(120, 16, 16), dtype=np.uint8)
    return pixels, ["a", "b", "c"] * 40


def page_of(path, images=True):
    with Store(path).reading() as snapshot:
        return BeautifulSoup(report_html(snapshot, images=images, device="cpu"), "html.parser")


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    model = Model(tmp_path_factory.mktemp("report") / "model", device="cpu")
    model.learn(noise(0), "open", **QUICK)
    model.learn(noise(1), "secret", private=True, **QUICK)
    return model


@pytest.fixture
def model(learned, tmp_path):
    return Model(shutil.copytree(learned.path, tmp_path / "model"))


def test_the_page_agrees_with_the_records(model):
    page = page_of(model.path)
    for version, section in zip(model.history(), page.select("section"), strict=True):
        right, wrong = (
            sum(int(next(cell.stripped_strings)) for cell in section.select(kind))
            for kind in (".right", ".wrong")
        )
        correct = round(version.held_out_accuracy * version.held_out_images)
        assert (right, right + wrong) == (correct, version.held_out_images)
        assert f"right on {correct} of {version.held_out_images} images" in section.text
        confidences = [float(one.text.split("%")[0]) for one in section.select("figure .quiet")]
        assert len(confidences) == min(wrong, 8)
        assert confidences == sorted(confidences, reverse=True)
    assert page.select_one("#task-2 img[alt^='The reward']")
    assert page.select_one("img[alt^='The similarity']")


def test_images_stay_out_when_asked_and_always_for_a_private_task(model):
    page = page_of(model.path)
    assert page.select("#task-1 figure img")
    assert page.select("#task-2 figure") and not page.select("#task-2 figure img")
    bare = page_of(model.path, images=False)
    assert bare.select("figure") and "image/webp" not in str(bare)


def test_an_exported_task_has_no_mistakes_to_show(model, tmp_path):
    model.export(tmp_path / "alone", "secret")
    page = page_of(tmp_path / "alone")
    assert "exported without its images" in page.section.text
    assert [bar["class"] for bar in page.select(".storage i")] == [["own"]]


@pytest.mark.parametrize("part", ["record", "images"])
def test_a_damaged_task_is_named_and_the_others_are_shown(model, part):
    store = Store(model.path)
    with store.reading() as snapshot:
        (pack,) = snapshot.task("open").version.memory.packs
    files = {"record": record_file(store, "open"), "images": next(model.path.rglob(f"{pack}*"))}
    files[part].write_text("spoilt")
    page = page_of(model.path)
    assert page.select_one(".damage b").text == "open is damaged."
    assert page.select("#task-2 .matrix") and not page.select("#task-1 .matrix")


def test_an_empty_model_says_so(model):
    model.remove("open")
    model.remove("secret")
    assert page_of(model.path).svg.text.strip() == "The model has no tasks."


def test_in_paper_mode_the_tasks_share_the_newest_trunk(tmp_path):
    for seed in range(2):
        Model(tmp_path, device="cpu").learn(noise(seed), f"part {seed}", mode="paper", **QUICK)
    page = page_of(tmp_path)
    assert "all run on the newest trunk" in page.svg.text
    first, second = (bar["title"] for bar in page.select(".storage .shared"))
    assert first == second
    assert len(page.select(".storage .earlier")) == 1
