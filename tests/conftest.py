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
from bns.core.errors import ON_COMMAND_LINE
from bns.core.plan import PRETRAINED, Action, Choice, Plan
from bns.core.schedule import Rung
from bns.search.search import Search
from bns.tasks import searching

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# The tests' networks are tiny, so a second thread only waits.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=6, help="how often test_kills.py kills `learn`")
    parser.addoption("--rehearse", action="store_true", help="run tests/gpu on the CPU")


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


@pytest.fixture(autouse=True)
def flags_in_messages(request):
    """The readers' and the benchmarks' messages are tested as the command line shows them."""
    token = ON_COMMAND_LINE.set(request.path.parent.name in ("data", "bench"))
    yield
    ON_COMMAND_LINE.reset(token)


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
        class Forced(Search):
            def run(self, *_, **__):
                backbone = self.executor.trainer.backbone
                locked = (Choice(Action.SHARE, (PRETRAINED,)),) * backbone.locked_depth
                rest = (Choice(action, sources, masked),) * (backbone.depth - len(locked))
                return super().run([Plan(locked + rest)], (Rung("training"),))

        monkeypatch.setattr(searching, "Search", Forced)

    return force


@pytest.fixture
def in_doubt(monkeypatch):
    """Makes the agent try a second plan whenever it has one."""
    monkeypatch.setattr("bns.search.agent._DOUBT", 0)


@pytest.fixture
def events():
    return []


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
