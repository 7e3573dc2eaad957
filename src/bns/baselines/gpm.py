"""Gradient Projection Memory (Saha et al., 2021): steps are orthogonal to old tasks' inputs."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import unfold

from bns.baselines.learner import Task
from bns.baselines.trunk import SharedTrunk, gradient
from bns.training.batches import as_input


def extend_basis(basis_IK: Tensor, inputs_NI: Tensor, threshold: float) -> Tensor:
    """Adds the fewest directions with which it holds this share of the inputs' energy."""
    inputs_NI, old_IK = inputs_NI.double(), basis_IK.double()
    residual_NI = inputs_NI - inputs_NI @ old_IK @ old_IK.T
    _, values_R, directions_RI = torch.linalg.svd(residual_NI, full_matrices=False)
    left_out_R = values_R.square().flip(0).cumsum(0)
    needed = int((left_out_R > (1 - threshold) * inputs_NI.square().sum()).sum())
    room = basis_IK.shape[0] - basis_IK.shape[1]
    return torch.cat([basis_IK, directions_RI[: min(needed, room)].T.float()], 1)


class Gpm(SharedTrunk):
    stores = "one network; a basis per layer"
    grid = tuple({"threshold": share, "examples": 300} for share in (0.97, 0.99, 0.9, 0.8))

    def train_task(self, task: Task) -> None:
        self._passed: dict[str, tuple[Tensor, Tensor]] = {}
        with ExitStack() as hooks:
            for name, layer in self.layers() if self.current else ():
                if isinstance(layer, nn.Linear):
                    note = partial(self._note_pass, f"{name}.weight")
                    hooks.enter_context(layer.register_forward_hook(note))
            super().train_task(task)
        # The authors' fixed rise per task would reach 1 at the eleventh.
        first = self.settings["threshold"]
        threshold = first + 0.9 * (1 - first) * self.current / max(1, self.setup.length - 1)
        bases = self.kept.setdefault("bases", {})
        x = as_input(self.tensors(task, task.train.take(slice(self.settings["examples"])))[0])
        for name, part in self.trunk.named_modules():
            if isinstance(part, nn.Conv2d | nn.Linear):
                inputs_NI = _inputs(part, x).cpu()
                basis_IK = bases.get(f"{name}.weight", inputs_NI[:0].T).cpu()
                bases[f"{name}.weight"] = extend_basis(basis_IK, inputs_NI, threshold).to(x.device)
            if not any(part.children()):
                with torch.no_grad():
                    x = part(x)

    def adjust_gradients(self, step: int) -> None:
        if not self.current:
            return
        for name, parameter in self.trunk.named_parameters():
            if (basis_IK := self.kept["bases"].get(name)) is None:
                parameter.grad = None  # Any change to a bias or a scale would reach old tasks.
            elif name in self._passed:
                # A dense layer's gradient is made of its inputs, which cost far less to project.
                inputs_NI, outputs_NO = self._passed.pop(name)
                residual_NI = inputs_NI - inputs_NI @ basis_IK @ basis_IK.T
                torch.mm(gradient(outputs_NO).float().T, residual_NI, out=gradient(parameter))
            else:
                whole = gradient(parameter)
                whole.sub_((whole.flatten(1) @ basis_IK @ basis_IK.T).view(whole.shape))

    def _note_pass(self, name: str, layer: nn.Module, x: tuple[Tensor], outputs_NO: Tensor) -> None:
        if outputs_NO.requires_grad:
            outputs_NO.retain_grad()
            self._passed[name] = x[0].detach().float(), outputs_NO


def _inputs(layer: nn.Conv2d | nn.Linear, x: Tensor) -> Tensor:
    """A row for each vector that the layer's weights multiply."""
    if isinstance(layer, nn.Linear):
        return x
    return unfold(x, layer.kernel_size[0], padding=int(layer.padding[0])).mT.flatten(0, 1)
