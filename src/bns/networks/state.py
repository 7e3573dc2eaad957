"""Moves weights between modules and plain arrays."""

from typing import TypeVar

import torch
from torch import nn

from bns.core.route import Arrays

M = TypeVar("M", bound=nn.Module)


def arrays_of(module: nn.Module) -> Arrays:
    return {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def assign(module: M, arrays: Arrays) -> M:
    """Gives the module copies, so that training it never reaches a stored layer."""
    kinds = {name: tensor.dtype for name, tensor in module.state_dict().items()}
    copies = {name: torch.tensor(array, dtype=kinds.get(name)) for name, array in arrays.items()}
    module.load_state_dict(copies, assign=True)
    return module
