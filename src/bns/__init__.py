"""Continual image classification: add tasks to one model, and never forget the old ones."""

from importlib import import_module
from typing import TYPE_CHECKING

from bns.core.errors import BnsError, DamagedFileError, DataError, ModelError

if TYPE_CHECKING:
    from bns.api import Model
    from bns.core.events import Candidate, Note, Progress
    from bns.data import ReadOptions
    from bns.outputs.heat_map import draw_heat_map
    from bns.outputs.tensorboard_log import TensorBoard

__all__ = [
    "BnsError",
    "Candidate",
    "DamagedFileError",
    "DataError",
    "Model",
    "ModelError",
    "Note",
    "Progress",
    "ReadOptions",
    "TensorBoard",
    "draw_heat_map",
]

# Imported on first use, so that `bns --help` loads none of it.
_HOMES = {
    "Candidate": "bns.core.events",
    "Note": "bns.core.events",
    "Progress": "bns.core.events",
    "ReadOptions": "bns.data",
    "Model": "bns.api",
    "TensorBoard": "bns.outputs.tensorboard_log",
    "draw_heat_map": "bns.outputs.heat_map",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'bns' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
