"""Lets a benchmark learn from the same photos many times, with one pass of the network over each.

It keeps, on disk and in half precision, the outputs that a head reads. It is only for tasks on the
default photo network's own frozen layers, and never for a timing.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from safetensors.torch import load_file, save_file

from bns.core.route import Architecture
from bns.networks.backbone import PHOTO_NETWORK, backbone_of
from bns.networks.network import Position


@contextmanager
def cached_network(folder: Path) -> Iterator[None]:
    backbone, compute = backbone_of(Architecture(PHOTO_NETWORK, 3, 224)), Position.forward
    kept = (*backbone.reads, backbone.depth - 1)
    folder.mkdir(parents=True, exist_ok=True)

    def forward(position: Position, x: torch.Tensor) -> torch.Tensor:
        """Each output carries a `trail` for the next layer: its depth, files and kept outputs."""
        if x.ndim == 4 and x.any():
            files = [folder / hashlib.sha1(one.cpu().numpy().tobytes()).hexdigest() for one in x]
            found = all(file.exists() for file in files)
            x.trail = -1, files, [load_file(file) if found else {} for file in files]
        if not hasattr(x, "trail"):  # A blank image, on which layers are tried as they are loaded.
            return compute(position, x)
        depth, files, rows = x.trail
        depth += 1
        if str(kept[-1]) not in rows[0]:
            output = compute(position, x)
            for row, file, its in zip(rows, files, output, strict=True) if depth in kept else ():
                row[str(depth)] = its.half().cpu()
                if depth == kept[-1]:
                    save_file(row, file)
        elif depth in kept:
            output = torch.stack([row[str(depth)] for row in rows]).to(x.device).float()
        else:
            output = x.new_empty(len(x), 0)
        output.trail = depth, files, rows
        return output

    with patch.object(Position, "forward", forward):
        yield
