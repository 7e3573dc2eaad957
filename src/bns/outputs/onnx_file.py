"""A module as a self-contained ONNX file, in which equal weights are stored once."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from importlib.util import find_spec

import torch
from torch import nn

from bns.core.errors import BnsError
from bns.core.images import ImageFormat

_MOST_BYTES = 2**31 - 2**24
"""The format holds 2 GB, and the graph needs a little of that."""


def require_onnx(*packages: str) -> None:
    if not all(map(find_spec, packages)):
        raise BnsError(
            'Exporting to ONNX needs the onnx extra: pip install ".[onnx]" in the clone.'
        )


def to_onnx(
    module: nn.Module,
    inputs: Mapping[str, ImageFormat],
    outputs: Sequence[str],
    metadata: Mapping[str, str],
) -> bytes:
    """The module takes a list of batches of images, each of its own length."""
    require_onnx("onnxscript")
    from onnxscript import ir

    passes = ir.passes.common
    examples = [torch.zeros(2, one.channels, one.size, one.size) for one in inputs.values()]
    batches = [f"batch_{n}" for n in range(len(inputs))] if len(inputs) > 1 else ["batch"]
    # The exporter's advice is for those who write modules, not for those who use this one.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            (examples,),
            dynamic_shapes=([{0: torch.export.Dim(batch)} for batch in batches],),
            opset_version=20,  # Fixed, so that a newer PyTorch asks for no newer runtime.
            optimize=False,
            verbose=False,
        )
        assert program is not None
        # First, since the optimiser folds each copy of a weight into what follows that copy.
        passes.DeduplicateHashedInitializersPass()(program.model)
        passes.CommonSubexpressionEliminationPass()(program.model)
        program.optimize()
    model, graph = program.model, program.model.graph
    passes.DeduplicateHashedInitializersPass()(model)
    passes.OutputFixPass()(model)  # Two tasks that are the same still need an output each.
    for value, name in zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True):
        value.name = name
    passes.NameFixPass()(model)  # A task may be called "cat", and so is a step of the graph.
    passes.ClearMetadataAndDocStringPass()(model)  # Stack traces, with this machine's paths.
    model.metadata_props.update(metadata)
    weights = (value.const_value for value in graph.initializers.values())
    if (size := sum(one.nbytes for one in weights if one is not None)) > _MOST_BYTES:
        raise BnsError(
            f"The weights take {size / 1e9:.1f} GB, and an ONNX file holds 2. Add --int8, or "
            "export one task at a time."
        )
    return bytes(program.model_proto.SerializeToString())
