import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from threading import Thread

import httpx
import pytest
from PIL import Image
from shapes import QUICK, pictures, write_folders
from tasks.test_multi_label import banded

import bns
from bns.server.guard import Rules
from bns.server.hosting import Listener
from bns.server.review.routes import review_app
from bns.server.review.workspace import open_workspace

WRONG = {3: "b", 45: "c", 50: "a"}
"""The rows of `study`'s data that are in the wrong folder."""


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(stack):
    return lambda url: stack.enter_context(httpx.Client(base_url=url, timeout=300, trust_env=False))


@pytest.fixture
def host(stack, connect):
    """Runs an application on a thread, and gives a client of it."""

    def host(app, prefix=""):
        listener = Listener("127.0.0.1", 0)
        server = listener.server(app)
        thread = Thread(target=server.run, args=[[listener.socket]])
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return connect(listener.url + prefix)

    return host


@pytest.fixture
def launch(stack, connect):
    """Runs a command of bns, and gives its process and a client of the address that it prints."""

    def launch(*words):
        command = [sys.executable, "-m", "bns", *map(str, words), "--port", "0"]
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        return process, connect(process.stdout.readline().split()[-1])

    return launch


@pytest.fixture(scope="session")
def study_folder(tmp_path_factory, encoder_folder):
    folder = tmp_path_factory.mktemp("study")
    images, labels = pictures("abc", 40)
    write_folders(folder / "data", images, [WRONG.get(row, one) for row, one in enumerate(labels)])
    (folder / "new").mkdir()
    for row, (image, label) in enumerate(zip(*pictures("abcd", 6, seed=1), strict=True)):
        Image.fromarray(image).save(folder / "new" / f"{label}{row}.png")
    model = bns.Model(folder / "model")
    # From other images, so that the data is ranked by one pass and not by cross-validation.
    model.learn(pictures("abc", 40, seed=4), "bands", **QUICK)
    model.learn(pictures("cd", 20, seed=2), "other", **QUICK)
    model.learn(banded(200, 0), "tags", **QUICK | {"effort": 0.2})
    (folder / "tags").mkdir()
    rows = ["path,label"]
    for row, (image, names) in enumerate(zip(*banded(30, 1), strict=True)):
        Image.fromarray(image).save(folder / "tags" / f"{''.join(names)}-{row}.png")
        rows.append(f"{''.join(names)}-{row}.png,{';'.join(names)}")
    (folder / "tags/labels.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture
def study(study_folder, tmp_path):
    """A model, data for its tasks "bands" and "tags", and new photos. Some show a class "d"."""
    return shutil.copytree(study_folder, tmp_path / "study")


@pytest.fixture
def review(study, stack, host):
    """Starts a review, and gives its client once the photos are ranked."""

    def review(data=study / "data", task="bands", **options):
        options = {"unlabelled": study / "new", "effort": 0.1} | options
        workspace = stack.enter_context(open_workspace(study / "model", data, task, **options))
        rules = Rules(local=True, token="secret", token_in_path=True)
        client = host(review_app(workspace, bns.Model(study / "model"), rules), "/secret/")
        client.workspace, client.settle = workspace, lambda: _settled(client)
        assert client.settle()["problem"] is None
        return client

    return review


def _settled(client):
    while (status := client.get("api/status").json())["job"]:
        time.sleep(0.05)
    return status
