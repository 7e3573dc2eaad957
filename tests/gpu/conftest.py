import pytest
import torch


@pytest.fixture
def device(request):
    if request.config.getoption("--rehearse"):
        return "cpu"
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device, or --rehearse")
    return "cuda"
