"""What `--ray` spreads gives what one process does. Here a worker is a copy in this process."""

import pickle
import shutil
import zipfile
from concurrent.futures import Future
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from shapes import QUICK, pictures, weights, write_folders
from typer.testing import CliRunner

import bns
from bns.cli.main import app
from bns.cluster import processes
from bns.data import parcels
from bns.search.trainer import Trainer


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Starting real workers takes seconds, so other tests do that. These see only what is sent."""
    sent = []

    def call(self, worker, *work):
        sent.append(work)
        function, *arguments = pickle.loads(pickle.dumps(work))
        (reply := Future()).set_result(pickle.loads(pickle.dumps(function(*arguments))))
        return reply

    monkeypatch.setattr(processes.Processes, "call", call)
    monkeypatch.setattr(processes.Processes, "start", lambda self, *_: (0, call(self, 0, bool)))
    monkeypatch.setattr(processes.Processes, "stop", mock.Mock())
    monkeypatch.setattr("bns.tasks.spread.rows_to_hand_over", lambda side: 1)
    return sent


@pytest.fixture
def untidy(tmp_path):
    """Images among other files, in a folder and in an archive."""
    folder = write_folders(tmp_path / "images", *pictures("ab", 5, seed=7))
    whole = next(folder.rglob("*.png")).read_bytes()
    (folder / "cut.png").write_bytes(whole[:60])
    (folder / "empty.jpg").touch()
    (folder / "no suffix").write_bytes(whole)
    (folder / "notes.txt").write_text("no image")
    Image.fromarray(np.arange(900, dtype=np.uint16).reshape(30, 30) * 70).save(folder / "deep.tif")
    with zipfile.ZipFile(tmp_path / "more.zip", "w") as archive:
        archive.writestr("one.png", whole)
    return [str(folder), str(tmp_path / "more.zip")]


@pytest.mark.parametrize("options", ["--task first --top 2", "--task all", "--task auto --json"])
def test_predict_prints_the_same_bytes(taught, untidy, options, calls):
    taught.learn(pictures("cd", 12), "second", **QUICK | {"image_size": 24})
    command = ["predict", str(taught.path), *untidy, *options.split()]
    alone, spread = (CliRunner().invoke(app, command + more) for more in ([], ["--ray", "local"]))
    assert (spread.exit_code, spread.stdout_bytes) == (1, alone.stdout_bytes)
    assert "cut.png" in alone.stdout and "notes.txt" in alone.stderr
    assert spread.stderr.splitlines()[1:] == alone.stderr.splitlines()
    rows = [row for call in calls if call[-1] is not bool for row in call[-1].rows]
    assert sum(isinstance(done[0], parcels.Sealed) for _, done in rows) == len(rows) - 1 == 14


def test_embed_writes_the_same_bytes_and_only_a_whole_file(taught, untidy, tmp_path, monkeypatch):
    monkeypatch.setattr("bns.outputs.parquet_file._GROUP_ROWS", 6)
    out = tmp_path / "out"
    next(taught.embed_batches(untidy, out=out / "unfinished.parquet", ray="local"))
    assert not list(out.iterdir())
    alone = taught.embed(untidy, out=out / "alone.parquet")
    spread = taught.embed(untidy, out=out / "spread.parquet", ray="local")
    assert (out / "spread.parquet").read_bytes() == (out / "alone.parquet").read_bytes()
    assert pq.ParquetFile(out / "spread.parquet").num_row_groups == 3
    assert pq.read_table(out / "spread.parquet")["path"].to_pylist() == spread.paths == alone.paths
    np.testing.assert_array_equal(spread.vectors, alone.vectors)


def test_workers_need_neither_the_folder_nor_the_remembered_images(taught, calls):
    images = pictures("ab", 5, seed=7)[0]
    alone = taught.predict(images)
    with taught._store.reading() as snapshot:
        packs = snapshot.task("first").version.memory.packs
    pieces = taught.predict_batches(images, ray="local")
    shutil.rmtree(taught.path)
    first = next(pieces)
    _, (_, excerpt, *_) = calls[-1][1].get()
    assert packs and excerpt._kept and not set(packs) & set(excerpt._kept)
    spread = np.concatenate([piece.probabilities for piece in (first, *pieces)])
    assert spread.tobytes() == alone.probabilities.tobytes()


def test_large_files_make_small_parcels(taught, untidy, calls, monkeypatch):
    monkeypatch.setattr(parcels, "_PARCEL_BYTES", 1)
    assert len(list(taught.predict_batches(untidy[0] + "/a", ray="local"))) == 5
    monkeypatch.setattr(parcels, "_FILE_BYTES", 1)
    assert taught.predict(untidy[1], ray="local").errors == [None]
    assert calls[-1][-1].rows[0][1][0].pixels.ndim == 3


def test_a_wrong_request_is_refused_before_any_worker_starts(taught, untidy, calls):
    with pytest.raises(bns.ModelError, match="no task 'other'"):
        taught.predict_batches(untidy, "other", ray="local")
    with pytest.raises(bns.DataError, match="does not exist"):
        taught.predict_batches("nowhere", ray="local")
    assert not calls


def test_larger_images_are_tried_on_the_workers_too(timm_folder, tmp_path, calls, monkeypatch):
    monkeypatch.setattr("bns.networks.backbone._PRETRAINED_SIZE", 96)
    noise = np.random.default_rng(0).integers(0, 256, (24, 128, 128), np.uint8), ["a", "b"] * 12
    alone, spread = bns.Model(tmp_path / "alone"), bns.Model(tmp_path / "spread")
    options = {"network": str(timm_folder("test_vit")), "effort": 2}
    alone.learn(noise, "first", **options)
    spread.learn(noise, "first", ray="local", **options)
    assert weights(spread) == weights(alone)
    assert {call[-1].shape[-1] for call in calls if isinstance(call[-1], np.ndarray)} == {96, 128}


def test_learn_leaves_the_pretrained_network_to_the_workers(timm_folder, tmp_path, calls):
    alone, spread = bns.Model(tmp_path / "alone"), bns.Model(tmp_path / "spread")
    options = {"network": str(timm_folder("test_vit")), "image_size": 96, "effort": 0.1}
    alone.learn(pictures("ab", 20), "first", **options)
    with mock.patch.object(Trainer, "_run_reader", side_effect=AssertionError("ran here")):
        spread.learn(pictures("ab", 20), "first", ray="local", **options)
    assert weights(spread) == weights(alone)
    assert sum(len(call[-1]) for call in calls if isinstance(call[-1], np.ndarray)) == 40
