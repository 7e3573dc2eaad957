"""The features that a model keeps of its remembered photos, so that an update is quick."""

import shutil

import pytest
from shapes import answers, pictures, weights, write_folders

import bns
from bns.inference.predictor import Predictor
from bns.search.reading import Reader

SIDE = 80  # Large enough to be remembered as JPEG.


@pytest.fixture
def learned(tmp_path, timm_folder):
    model, network = bns.Model(tmp_path / "model"), timm_folder("test_vit")

    def learn(name, classes, seed=0, each=9):
        data = pictures(classes, each, seed, SIDE)
        return model.learn(data, name, network=network, image_size=SIDE, effort=0.2, advise=False)

    learn("first", "ab")
    return model, learn


@pytest.fixture
def read(monkeypatch):
    """How many images each pass of the network has had."""
    counts, call = [], Reader.__call__

    def counted(self, pixels):
        counts.append(len(pixels))
        return call(self, pixels)

    monkeypatch.setattr(Reader, "__call__", counted)
    return counts


def kept(model):
    return sorted(model.path.glob("features/*"))


@pytest.mark.parametrize("loss", ["deleted", "damaged"])
def test_an_update_reads_only_new_images_and_is_the_same_without_them(
    learned, read, tmp_path, loss
):
    model, more = learned[0], pictures("ab", 3, 7, SIDE)
    other = bns.Model(shutil.copytree(model.path, tmp_path / "other"))
    for file in kept(other):
        file.unlink() if loss == "deleted" else file.write_bytes(file.read_bytes()[:-4] + b"????")
    assert model.update(more).accepted and sum(read) == 6
    assert other.update(more).accepted and sum(read) == 6 + 24
    assert weights(model) == weights(other)
    assert answers(model, "first") == answers(other, "first")


def test_an_update_runs_the_network_on_no_old_held_out_image(
    tmp_path, timm_folder, read, monkeypatch
):
    for part, seed in ("train", 0), ("val", 1):
        write_folders(tmp_path / "data" / part, *pictures("ab", 9, seed, SIDE))
    model, options = bns.Model(tmp_path / "model"), {"image_size": SIDE, "effort": 0.2}
    model.learn(tmp_path / "data", "task", network=timm_folder("test_vit"), **options)
    other = bns.Model(shutil.copytree(model.path, tmp_path / "other"))
    shutil.rmtree(other.path / "features")
    outputs = Predictor.outputs

    def counted(self, node, pixels):
        read.append(len(pixels))
        return outputs(self, node, pixels)

    monkeypatch.setattr(Predictor, "outputs", counted)
    read.clear()
    updated = model.update(more := pictures("ab", 3, 7, SIDE))
    assert updated.accepted and sum(read) == 6
    assert other.update(more).held_out_accuracy == updated.held_out_accuracy
    assert weights(model) == weights(other)


def test_a_second_question_about_the_same_images_needs_no_pass(learned, read):
    images, _ = pictures("ab", 9, 0, SIDE)
    network = learned[0].path.parent / "test_vit"
    learned[0].learn((images, ["x", "y"] * 9), "second", network=network, image_size=SIDE)
    assert not read


def test_they_go_with_their_task_and_with_a_refused_update(learned):
    model, learn = learned
    own = kept(model)
    learn("second", "cd", seed=1)
    assert len(kept(model)) == 2 * len(own) == 36
    model.remove("second")
    images, labels = pictures("ab", 9, 7, SIDE)
    assert model.update((images, labels[::-1])).refused
    assert kept(model) == own


def test_the_oldest_give_way_at_the_limit(learned, monkeypatch):
    model, learn = learned
    first = kept(model)
    size = sum(file.stat().st_size for file in first)
    monkeypatch.setenv("BNS_FEATURES_GB", str(1.3 * size / 2**30))
    learn("second", "cd", seed=1)
    assert sum(file.stat().st_size for file in kept(model)) <= 1.31 * size
    assert len(set(kept(model)) - set(first)) == 18
    monkeypatch.setenv("BNS_FEATURES_GB", "0")
    learn("third", "cd", seed=2)
    assert not kept(model)
