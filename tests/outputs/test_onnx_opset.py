import pytest
from torch import nn

from bns.core.images import ImageFormat
from bns.outputs.onnx_file import to_onnx

onnx = pytest.importorskip("onnx")


class Doubling(nn.Module):
    def forward(self, images):
        return [2 * images[0]]


def test_the_opset_is_20_whatever_pytorch_prefers(monkeypatch):
    monkeypatch.setattr("torch.onnx._constants.ONNX_DEFAULT_OPSET", 21)
    model = onnx.load_from_string(to_onnx(Doubling(), {"images": ImageFormat(1, 8)}, ["out"], {}))
    assert {one.domain: one.version for one in model.opset_import} == {"": 20}
