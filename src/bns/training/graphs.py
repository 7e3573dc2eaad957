"""Replays the forward and backward pass as a CUDA graph: one launch for its hundreds of kernels.

A replay repeats the recorded kernels on the recorded memory, and runs no Python. So all that
changes from step to step on the host (the rate, a method's hooks, the optimiser) stays outside.
"""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from bns.core.errors import BnsError

WARM_UP_STEPS = 3
"""Libraries set themselves up in the first steps on a shape, which a graph must not record."""

Work = Callable[[], None]


class CudaRecorder:
    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, _side_stream(device)

    def rehearse(self, work: Work) -> bool:
        """Does the work. False if it waited for the device, which a graph cannot do."""
        usual, mode = torch.cuda.current_stream(self._device), torch.cuda.get_sync_debug_mode()
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream), warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                work()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        usual.wait_stream(self._stream)
        return not any("called a synchronizing CUDA" in str(one.message) for one in heard)

    def record(self, work: Work) -> Work:
        """Does not do the work, but returns what does."""
        graph = torch.cuda.CUDAGraph()
        try:
            with (
                torch.cuda.device(self._device),
                torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                work()
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise BnsError(
                f"The training step could not be recorded as a CUDA graph ({cause}). "
                "Run again without the environment variable BNS_CUDA_GRAPHS."
            ) from error
        return graph.replay


def recorder_for(device: torch.device) -> CudaRecorder | None:
    """Graphs have never run on a GPU, so they are used only on request."""
    wanted = os.environ.get("BNS_CUDA_GRAPHS", "").lower() in ("1", "true", "yes", "on")
    return CudaRecorder(device) if wanted and device.type == "cuda" else None


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be recorded, and cuBLAS keeps a workspace for each other one."""
    return torch.cuda.Stream(device)


@dataclass(frozen=True, eq=False)
class _Recording:
    replay: Work
    inputs: Tensor
    targets: Tensor
    gradients: list[Tensor | None]


class ReplayedBackward:
    """Stands in for `backward`, which gives gradients to parameters that have none."""

    def __init__(
        self,
        backward: Callable[[Tensor, Tensor], None],
        parameters: Sequence[Tensor],
        recorder: CudaRecorder,
    ) -> None:
        self._backward, self._parameters, self._recorder = backward, parameters, recorder
        self._rehearsals: Counter[Hashable] = Counter()
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, inputs: Tensor, targets: Tensor) -> None:
        kind = inputs.shape, inputs.dtype  # An epoch has batches of two sizes.
        if self._rehearsals[kind] < WARM_UP_STEPS:
            # These are real steps. If they all wait for the device, nothing is ever recorded.
            if self._recorder.rehearse(partial(self._backward, inputs, targets)):
                self._rehearsals[kind] += 1
            return
        if kind not in self._recordings:
            self._recordings[kind] = self._record(inputs.clone(), targets.clone())
        recording = self._recordings[kind]
        recording.inputs.copy_(inputs)
        recording.targets.copy_(targets)
        recording.replay()
        for parameter, gradient in zip(self._parameters, recording.gradients, strict=True):
            parameter.grad = gradient

    def _record(self, inputs: Tensor, targets: Tensor) -> _Recording:
        # With no gradients to add to, the pass makes its own, and each replay overwrites them.
        replay = self._recorder.record(partial(self._backward, inputs, targets))
        return _Recording(replay, inputs, targets, [p.grad for p in self._parameters])
