"""Compares an 8-bit file with `predict`, on the images that its tasks remember."""

import os
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from bns.core.events import Context
from bns.core.images import Images
from bns.core.label_sets import multi_hot
from bns.core.route import Lookup
from bns.inference.predictor import Predictor
from bns.networks.decision import decide
from bns.results import Agreement
from bns.store.replay import ReplayBuffer
from bns.tasks.export_graph import Part
from bns.training.batches import chunk_rows

_CHUNKS = 8
"""Of each task's images: 128 photos, or 1,024 small images."""
_TOLERATED_LOSS, _Z = 0.005, 2


class Check:
    """A row for each image: whether the two agree, and whether each is right."""

    def __init__(
        self,
        content: bytes,
        parts: Sequence[Part],
        replay: ReplayBuffer,
        predictor: Predictor,
        lookup: Lookup,
        context: Context,
    ) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read on import.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        report = context.reporter("checking the 8-bit file")
        self._rows: dict[str, NDArray[np.bool_]] = {}
        for done, part in enumerate(parts):
            report(done / len(parts))
            route, (train, held_out) = part.task.version.route, replay.images(part.task)
            # Held-out images come first. Each side is in hash order, and so is a fair sample.
            rows = np.arange(
                min(len(train) + len(held_out), _CHUNKS * chunk_rows(part.pixels.size))
            )
            images = Images.join(held_out, train, rows=rows)
            exact_NC = decide(route.head, predictor.logits(route, lookup, images.pixels)).chosen_NC
            ours_NC = self._chosen(part, images.pixels)
            if route.head.multi_label:
                true_NC = multi_hot(images.labels, route.head.classes)
            else:
                true_NC = images.labels[:, None] == np.array(route.head.classes, object)
            pairs = (ours_NC, exact_NC), (exact_NC, true_NC), (ours_NC, true_NC)
            self._rows[part.task.name] = np.stack([(a == b).all(1) for a, b in pairs], 1)

    @property
    def agreement(self) -> float:
        return float(self._all[:, 0].mean())

    @property
    def by_task(self) -> tuple[Agreement, ...]:
        return tuple(
            Agreement(name, len(rows_N3), *rows_N3.mean(0).tolist())
            for name, rows_N3 in self._rows.items()
        )

    def loss(self) -> str | None:
        """In words, if a task loses accuracy or all do together."""
        named = {repr(name): rows_N3 for name, rows_N3 in self._rows.items()}
        for name, rows_N3 in (named | {"the tasks together": self._all}).items():
            _, before_N, after_N = rows_N3.T
            if loses_accuracy(before_N, after_N):
                return (
                    f"In 8 bits, the accuracy of {name} falls from {before_N.mean():.1%} to "
                    f"{after_N.mean():.1%} on {len(rows_N3):,} remembered images."
                )
        return None

    @property
    def _all(self) -> NDArray[np.bool_]:
        return np.concatenate(list(self._rows.values()))

    def _chosen(self, part: Part, pixels: NDArray[np.uint8]) -> NDArray[np.bool_]:
        feed = {one.name: np.zeros((0, *one.shape[1:]), "f") for one in self._session.get_inputs()}
        wanted = [part.outputs.get("chosen", part.outputs["probabilities"])]
        step = chunk_rows(part.pixels.size)
        batches = (pixels[at : at + step] / np.float32(255) for at in range(0, len(pixels), step))
        given = [self._session.run(wanted, feed | {part.input: batch})[0] for batch in batches]
        given_NC = np.concatenate(given)
        if "chosen" in part.outputs:
            return given_NC
        return given_NC.argmax(1)[:, None] == np.arange(given_NC.shape[1])


def loses_accuracy(right_before_N: NDArray[np.bool_], right_after_N: NDArray[np.bool_]) -> bool:
    """By more than half a point, and than rounding that favours neither side would explain."""
    losses_N = right_before_N.astype(float) - right_after_N
    error = losses_N.std() / len(losses_N) ** 0.5
    return bool(losses_N.mean() > max(_TOLERATED_LOSS, _Z * error))
