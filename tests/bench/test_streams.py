import gzip
import hashlib
import json
import shutil
import struct
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image
from shapes import pictures, write_folders

from bns import DataError
from bns.bench.streams import STREAMS, ctrl, downloads, load_stream, mixed
from bns.core.events import ignore

RANDOM = np.random.default_rng(0)


def load(name, data=None, network=None):
    return load_stream(name, data, network, ignore)


def classes(stream):
    return [sorted(set(task.train.labels)) for task in stream.tasks]


def write_mnist(folder):
    folder.mkdir(parents=True)
    for part, count in ("train", 200), ("t10k", 20):
        pixels = RANDOM.integers(0, 100, count * 784, np.uint8).tobytes()
        images = struct.pack(">4i", 2051, count, 28, 28) + pixels
        labels = struct.pack(">2i", 2049, count) + bytes(n % 10 for n in range(count))
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    return folder


def write_cifar100(folder):
    folder.mkdir(parents=True)
    for part, count in ("train", 500), ("test", 100):
        rows = RANDOM.integers(0, 256, (count, 3074), np.uint8)
        rows[:, 0], rows[:, 1] = 0, np.arange(count) % 100
        (folder / f"{part}.bin").write_bytes(rows.tobytes())
    return folder


def write_leaf(file, users):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"users": list(users), "user_data": users}))


def write_femnist(folder, numbers=(0, 2, 10)):
    for number in numbers:
        for part in "train", "test":
            writer = {"x": RANDOM.random((4, 784)).round(2).tolist(), "y": [61, number] * 2}
            write_leaf(folder / part / f"all_data_{number}_{part}_9.json", {"f0": writer})
    return folder


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Points a stream's download at a folder on a server of this test's own."""
    root, cache = tmp_path / "served", tmp_path / "cache"
    cache.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "cached_assets_path", lambda *names: cache)

    def serve(stream):
        checksums = {
            name: hashlib.sha256((root / name).read_bytes()).hexdigest()
            for name in STREAMS[stream].download.checksums
        }
        local = downloads.Download(stream, f"http://127.0.0.1:{server.server_port}/", checksums)
        monkeypatch.setitem(STREAMS, stream, replace(STREAMS[stream], download=local))

    yield root, cache, serve
    server.shutdown()
    server.server_close()


def test_mnist_is_downloaded_once_and_cut_in_label_order(served):
    root, _, serve = served
    write_mnist(root)
    serve("mnist-5")
    assert classes(load("mnist-5")) == [list(pair) for pair in ("01", "23", "45", "67", "89")]
    shutil.rmtree(root)
    task = load("mnist-5").tasks[1]
    assert (task.train.pixels.shape, sorted(task.test.labels)) == ((40, 1, 28, 28), list("2233"))


def test_cifar_is_downloaded_as_an_archive(served, tmp_path):
    root, _, serve = served
    write_cifar100(tmp_path / "loose/cifar-100-binary")
    shutil.make_archive(root / "cifar-100-binary", "gztar", tmp_path / "loose")
    serve("cifar100-first10")
    stream = load("cifar100-first10")
    assert (len(stream.tasks), classes(stream)[-1]) == (10, ["18", "19"])
    assert stream.architecture.network == "alexnet"


@pytest.mark.parametrize("harm", [lambda file: file.write_bytes(b"x"), lambda file: file.unlink()])
def test_a_failed_download_leaves_nothing_behind(harm, served):
    root, cache, serve = served
    write_mnist(root)
    serve("mnist-2")
    harm(root / "train-images-idx3-ubyte.gz")
    with pytest.raises(DataError, match=r"train-images.* could not be downloaded.*--data"):
        load("mnist-2")
    assert not list(cache.iterdir())


def test_the_wrong_dataset_or_a_broken_archive_is_refused(tmp_path):
    with pytest.raises(DataError, match="has 10 classes, and the stream needs 100"):
        load("cifar100-50", write_mnist(tmp_path / "mnist"))
    (tmp_path / "femnist.tar.xz").write_bytes(b"half")
    with pytest.raises(DataError, match="cannot be read"):
        load("femnist", tmp_path / "femnist.tar.xz")


def test_femnist_has_a_task_for_each_file_in_order(tmp_path):
    folder = write_femnist(tmp_path / "femnist")
    assert classes(load("femnist", folder)) == [["0", "61"], ["2", "61"], ["10", "61"]]
    next((folder / "test").iterdir()).unlink()
    with pytest.raises(DataError, match="3 LEAF training files and 2 test files"):
        load("femnist", folder)


def test_fceleba_takes_the_first_ten_users_of_the_users_copy(tmp_path):
    photos = tmp_path / "raw/img_align_celeba"
    photos.mkdir(parents=True)
    for part in "train", "test":
        users = {
            str(99 - user): {"x": [f"{part}{user}-{n}.jpg" for n in range(4)], "y": [0, 1] * 2}
            for user in range(11)
        }
        write_leaf(tmp_path / part / f"all_data_{part}_9.json", users)
        for name in (name for user in users.values() for name in user["x"]):
            Image.fromarray(RANDOM.integers(0, 256, (22, 18, 3), np.uint8)).save(photos / name)
    tasks = load("fceleba", tmp_path).tasks
    assert [task.name for task in tasks] == [str(99 - user) for user in range(10)]
    assert tasks[0].test.pixels.shape == (4, 3, 32, 32)
    shutil.rmtree(photos)
    with pytest.raises(DataError, match="img_align_celeba"):
        load("fceleba", tmp_path)


def test_mixed_deals_no_image_twice_and_changes_train_and_test_alike(tmp_path, monkeypatch):
    write_mnist(tmp_path / "mnist")
    write_femnist(tmp_path / "femnist")
    with pytest.raises(DataError, match="has no cifar100-first20 or cifar100"):
        load("mixed", tmp_path)
    write_cifar100(tmp_path / "cifar100")
    monkeypatch.setattr(mixed, "LARGE", 30)
    monkeypatch.setattr(mixed, "SMALL", 15)
    tasks = load("mixed", tmp_path).tasks
    assert [len(task.train) for task in tasks] == [30, 30, 4, 30, 15, 15, 15, 4, 15, 15]
    assert len({digest for task in tasks for digest in task.train.hashes}) == 173
    digits, inverted, renamed, parity = (tasks[index].test for index in (1, 5, 6, 9))
    assert (inverted.pixels == 255 - digits.pixels).all()
    assert tasks[5].train.pixels.min() > 150
    assert renamed.labels[:4].tolist() == ["1", "4", "7", "0"]
    assert parity.labels[:2].tolist() == ["even", "odd"]


@pytest.fixture
def ctrl_data(tmp_path, monkeypatch):
    for name in "cifar10", "mnist", "fashion-mnist":
        write_mnist(tmp_path / name)
    write_cifar100(tmp_path / "cifar100")
    with pytest.raises(DataError, match="has no eurosat"):
        load("ctrl-in", tmp_path)
    write_folders(tmp_path / "eurosat", *pictures("abcde", 20))
    for name, draws in ctrl.SHORT.items():
        fewer = [replace(one, each={ctrl.BIG: 8}.get(one.each, 4)) for one in draws]
        spec = replace(STREAMS[f"ctrl-{name}"], cut=partial(ctrl.short, fewer))
        monkeypatch.setitem(STREAMS, f"ctrl-{name}", spec)
    monkeypatch.setattr(ctrl, "LONG_TASKS", 9)
    return tmp_path


def test_a_ctrl_stream_ends_with_its_first_task_changed_in_one_way(ctrl_data):
    first, *others, last = load("ctrl-out", ctrl_data).tasks
    assert [len(task.train) for task in (first, *others, last)] == [80, 40, 40, 40, 20, 40]
    assert not np.isin(last.train.hashes, first.train.hashes).any()
    assert (last.test.pixels == first.test.pixels).all()
    assert (last.test.labels.astype(int) == (first.test.labels.astype(int) + 1) % 10).all()

    red, *_, green = load("ctrl-in", ctrl_data).tasks
    assert (red.test.labels == green.test.labels).all()
    assert (red.train.pixels[:, 0] == 255).all() and (green.test.pixels[:, 1] == 255).all()
    assert (red.test.pixels[:, 2] == green.test.pixels[:, 2]).all()


def test_the_long_ctrl_stream_ends_with_tiny_tasks(ctrl_data):
    stream = load("ctrl-long", ctrl_data)
    assert classes(stream) == [list("01234")] * 9
    assert [len(task.train) for task in stream.tasks[6:]] == [25] * 3
    assert max(len(task.train) for task in stream.tasks) > 25


def test_an_own_task_is_tested_on_val_if_it_has_no_test_and_needs_one(tmp_path):
    write_folders(tmp_path / "a/train", *pictures("ab", 5))
    with pytest.raises(DataError, match="needs a train part and a test part"):
        load(str(tmp_path))
    write_folders(tmp_path / "a/val", *pictures("ab", 2, seed=1))
    (task,) = load(str(tmp_path), network="mlp").tasks
    assert (len(task.train), task.test.pixels.shape) == (10, (4, 1, 28, 28))
