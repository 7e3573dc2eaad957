import json
import os
import shutil

import pytest
import timm
import torch
from hypothesis import settings
from safetensors.torch import save_file
from shapes import QUICK, pictures

import bns
from bns.core.plan import Choice
from bns.model import learning

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# The tests' networks are tiny, so a second thread only waits.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=6, help="how often test_kills.py kills `learn`")


@pytest.fixture(scope="session", autouse=True)
def encoder_folder(tmp_path_factory):
    """A ResNet-18 with random weights, so that only the tests about the hub need it."""

    folder = tmp_path_factory.mktemp("encoder")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        save_file(timm.create_model("resnet18").state_dict(), folder / "model.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BNS_ENCODER", str(folder))
        yield folder


@pytest.fixture(scope="session")
def taught_folder(tmp_path_factory, encoder_folder):

    model = bns.Model(tmp_path_factory.mktemp("taught") / "model")
    model.learn(pictures("ab", 40), "first", **QUICK)
    return model.path


@pytest.fixture
def taught(taught_folder, tmp_path):
    """A model of its own with one task, "first", of the classes "a" and "b"."""

    return bns.Model(shutil.copytree(taught_folder, tmp_path / "model"))


@pytest.fixture
def force_plan(monkeypatch):
    """Makes the next searches choose one action for every layer."""

    def force(action, *sources, masked=False):
        def search(space, agent, rounds, effort):
            plan = space.uniform(Choice(action, sources, masked))
            return rounds.run("training", [plan], effort, until=1, final=True)[0]

        monkeypatch.setattr(learning, "search", search)

    return force


@pytest.fixture
def timm_folder(tmp_path):
    """Saves a timm network with random weights, as a user's own would be."""

    def save(name):
        folder = tmp_path / name
        folder.mkdir()
        torch.manual_seed(0)
        save_file(timm.create_model(name).state_dict(), folder / "model.safetensors")
        normalisation = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.2, 0.2]}
        config = {"architecture": name, "pretrained_cfg": normalisation}
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    return save


@pytest.fixture
def fp32(monkeypatch):
    """For tests that need one outcome on every CPU: bf16 takes a tiny training elsewhere."""
    monkeypatch.setattr("bns.training.hardware.has_bf16", lambda device: False)
