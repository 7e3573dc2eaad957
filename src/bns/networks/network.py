"""The module that a plan or a route stands for."""

from collections.abc import Iterable, Sequence
from typing import Self

from torch import Tensor, nn

from bns.networks.gate import Gate
from bns.networks.patch_head import read


class Position(nn.Module):
    """One stage, with the adapter (hooked into the body) and the gate that a task gave it."""

    def __init__(self, body: nn.Module, adapter: nn.Module | None, gate: Gate | None) -> None:
        super().__init__()
        self.body = body
        self.adapter = adapter
        self.gate = gate

    def forward(self, x: Tensor) -> Tensor:
        x = self.body(x)
        return x if self.gate is None else self.gate(x)

    def train(self, mode: bool = True) -> Self:
        super().train(mode and is_trained(self))
        if self.gate is not None:
            self.gate.train(mode and is_trained(self.gate))
        for part in self.body.modules():
            # Running statistics belong to the body, and are frozen when it is.
            if isinstance(part, nn.BatchNorm2d) and not is_trained(part):
                part.eval()
        return self


class Trunk(nn.Sequential):
    """From a layer's input to a head's features. `reads` is the head's."""

    def __init__(self, positions: Iterable[Position], reads: Sequence[int] = ()) -> None:
        super().__init__(*positions)
        self._reads = reads

    def forward(self, x: Tensor) -> Tensor:
        return read(*self.outputs(x))

    def outputs(self, x: Tensor) -> list[Tensor]:
        kept = []
        for depth, position in enumerate(self):
            x = position(x)
            if depth in self._reads:
                kept.append(x)
        return [*kept, x]


class Network(nn.Module):
    """Images (batch, channels, height, width) in [0, 1] to logits."""

    def __init__(
        self, positions: Iterable[Position], head: nn.Module, reads: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.positions = list(positions)
        self.trunk = Trunk(self.positions, reads)
        self.head = head

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.trunk(x))

    def after(self, depth: int) -> "Network":
        """The same modules without the first `depth`, to run on those layers' outputs."""
        return Network(self.positions[depth:], self.head)

    def borrow_bodies(self, other: "Network") -> "Network":
        """Paper mode: moves onto the other's layers, without copying them."""
        for own, its in zip(self.positions, other.positions, strict=True):
            own.body.load_state_dict(its.body.state_dict(), assign=True)
        return self


def is_trained(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())
