import threading
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from shapes import QUICK, files, pictures, weights, write_folders

import bns
from bns.core import spill
from bns.data import ReadOptions, listing
from bns.data.files import File
from bns.store import Store
from bns.store.replay import ReplayBuffer

BY_VISIT = ReadOptions(group="{group}_*")


def visits(folder, numbers, seed):
    """Two images of each class for each visit."""
    for row, (image, label) in enumerate(zip(*pictures("ab", 2 * len(numbers), seed), strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        name = f"visit{numbers[row % len(numbers)]}_{seed}-{row}.png"
        Image.fromarray(image).save(folder / label / name)
    return folder


def index_of(model):
    with Store(model.path).reading() as snapshot:
        return ReplayBuffer(snapshot).index(snapshot.task("task"))


def sides(model):
    index = index_of(model)
    return {*index.groups[~index.held_out]}, {*index.groups[index.held_out]}


def test_groups_keep_their_side_across_updates(tmp_path):
    model = bns.Model(tmp_path / "model")
    model.learn(visits(tmp_path / "one", range(10), 1), "task", read=BY_VISIT, **QUICK)
    trained, held = sides(model)
    assert (len(trained), len(held)) == (9, 1)
    before, more = files(model.path), visits(tmp_path / "two", range(20), 2)
    assert not any(b"visit" in content for content in before.values())

    with pytest.raises(bns.DataError, match="`group` as before"):
        model.update(more)
    assert files(model.path) == before

    result = model.update(more, read=BY_VISIT, effort=0.1, force=True)
    assert "already knows 10 of 20 groups" in " ".join(result.notes)
    model.update(pictures("ab", 2, 3), read=ReadOptions(group="none"), effort=0.1, force=True)
    now_trained, now_held = sides(model)
    assert trained < now_trained and held < now_held and not now_trained & now_held


def test_an_update_can_bring_the_groups_that_learning_lacked(tmp_path):
    model, data = bns.Model(tmp_path / "model"), visits(tmp_path / "one", range(20), 1)
    model.learn(data, "task", **QUICK)
    assert index_of(model).groups is None
    result = model.update(data, read=BY_VISIT, effort=0.1, force=True)
    trained, held = sides(model)
    assert (len(trained), len(held)) == (18, 2)
    assert "has trained on" in " ".join(result.notes)
    assert not model.update(data, read=BY_VISIT).accepted


def test_the_model_is_the_same_from_memory_and_from_disk(tmp_path, monkeypatch):
    def taught(name):
        model = bns.Model(tmp_path / name)
        model.learn(pictures("ab"), "one", **QUICK)
        model.learn(pictures("cd", seed=1), "two", **QUICK)
        model.update(pictures("ab", 5, seed=2), "one", effort=0.1)
        return weights(model)

    expected, sizes, map_file = taught("memory"), [], spill._map_file
    monkeypatch.setenv("BNS_MEMORY_GB", "0")
    monkeypatch.setattr(spill, "_map_file", lambda size: sizes.append(size) or map_file(size))
    assert taught("disk") == expected and sizes


def test_each_photo_is_decoded_once_and_off_the_main_thread(tmp_path, monkeypatch):
    data = write_folders(tmp_path / "data", *pictures("ab"))
    opened, threads, open_image = Counter(), set(), File.open

    def counting(file):
        opened[file.path] += 1
        threads.add(threading.current_thread())
        return open_image(file)

    monkeypatch.setattr(File, "open", counting)
    monkeypatch.setattr(listing, "_SURVEY_IMAGES", 1)
    monkeypatch.setattr(listing, "_SURVEY_PIXELS", 0)
    bns.Model(tmp_path / "model").learn(data, **QUICK)
    assert np.array_equal(sorted(opened.values())[:-1], [1] * 39)
    assert threading.main_thread() not in threads
