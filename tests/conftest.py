import os

import pytest
import torch
from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# The tests' networks are tiny, so a second thread only waits.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def encoder_folder(tmp_path_factory):
    """A ResNet-18 with random weights, so that only the tests about the hub need it."""
    import timm
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("encoder")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        save_file(timm.create_model("resnet18").state_dict(), folder / "model.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BNS_ENCODER", str(folder))
        yield folder
