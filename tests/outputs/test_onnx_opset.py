import pytest
from store.tiny import make_task
from torch import nn

from bns.outputs.onnx_file import to_onnx

onnx = pytest.importorskip("onnx")


def test_the_opset_is_20_whatever_pytorch_prefers(monkeypatch):
    monkeypatch.setattr("torch.onnx._constants.ONNX_DEFAULT_OPSET", 21)
    network = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 2))
    model = onnx.load_from_string(to_onnx(make_task("task", 0, 1), network))
    assert {one.domain: one.version for one in model.opset_import} == {"": 20}
