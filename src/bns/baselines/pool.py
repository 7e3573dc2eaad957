"""Several tasks' images in one batch, each judged among its own task's classes."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from bns.baselines.learner import Task
from bns.core.images import Images


def head_rows(tasks: Sequence[Task], by_name: bool = False) -> list[Tensor]:
    """Each task's rows in one wide head. With `by_name`, classes of one name share a row."""
    rows: dict[Hashable, int] = {}
    return [
        torch.tensor([rows.setdefault(n if by_name else (t, n), len(rows)) for n in task.classes])
        for t, task in enumerate(tasks)
    ]


class Pool:
    def __init__(
        self, parts: Sequence[tuple[Task, Images]], rows: Sequence[Tensor], device: torch.device
    ) -> None:
        owners_N = torch.cat([torch.full((len(part[1]),), t) for t, part in enumerate(parts)])
        targets = [rows[t][images.targets(task.classes)] for t, (task, images) in enumerate(parts)]
        every_C = torch.arange(1 + int(torch.cat(list(rows)).max()))
        self.pixels = torch.from_numpy(Images.join(*(part[1] for part in parts)).pixels).to(device)
        self._targets_N = torch.cat(targets).to(device)
        self._owners_N = owners_N.to(device)
        self._allowed_TC = torch.stack([torch.isin(every_C, own) for own in rows]).to(device)
        self._flips_N = torch.tensor([task.flips for task, _ in parts])[owners_N].to(device)

    def mirror(self, x: Tensor, chosen_B: Tensor) -> Tensor:
        """Flips half of the images whose tasks allow it."""
        flipped_B = self._flips_N[chosen_B] & (torch.rand(len(x)) < 0.5).to(x.device)
        return torch.where(flipped_B[:, None, None, None], x.flip(-1), x)

    def loss(self, logits_BC: Tensor, chosen_B: Tensor, smoothing: float) -> Tensor:
        allowed_BC = self._allowed_TC[self._owners_N[chosen_B]]
        log_p_BC = logits_BC.float().masked_fill(~allowed_BC, -torch.inf).log_softmax(1)
        right_B = log_p_BC.gather(1, self._targets_N[chosen_B, None])[:, 0]
        even_B = log_p_BC.masked_fill(~allowed_BC, 0).sum(1) / allowed_BC.sum(1)
        return -right_B.lerp(even_B, smoothing).mean()
