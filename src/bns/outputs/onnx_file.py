"""One task as a self-contained ONNX file."""

import json
import logging
import warnings
from importlib.util import find_spec

import torch
from torch import nn

from bns.core.errors import BnsError
from bns.core.images import describe_window
from bns.core.records import Task


def to_onnx(task: Task, network: nn.Module, licence: str | None = None) -> bytes:
    if not find_spec("onnxscript"):
        raise BnsError(
            'Exporting to ONNX needs the onnx extra: pip install ".[onnx]" in the clone.'
        )
    version = task.version
    architecture, window = version.route.architecture, version.route.window
    channels, size = architecture.channels, architecture.size
    # The exporter's advice is for those who write modules, not for those who use this one.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            nn.Sequential(network, nn.Softmax(1)).eval(),
            (torch.zeros(2, channels, size, size),),
            input_names=["images"],
            output_names=["probabilities"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=20,  # Fixed, so that a newer PyTorch asks for no newer runtime.
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    mode = "L" if channels == 1 else "RGB"
    program.model.metadata_props.update(
        classes=json.dumps(version.route.head.classes),
        task=task.name,
        version=str(version.number),
        ancestors=json.dumps(version.ancestors),
        image_mode=mode,
        image_size=str(size),
        resizing=(
            f"Apply the EXIF orientation, convert to {mode}, resize the whole frame to "
            f"{size}x{size} with Pillow's BILINEAR, and divide by 255."
        ),
        bit_depth=describe_window(window),
    )
    if window and window.low is not None:
        program.model.metadata_props["window"] = json.dumps([window.low, window.high])
    if licence:
        program.model.metadata_props["licence"] = licence
    return bytes(program.model_proto.SerializeToString())
