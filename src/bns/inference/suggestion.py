"""`suggest`: the images whose labels would teach a task the most.

The least sure images alone are often alike, or odd. So each pick is the image that stands for the
most uncertainty that earlier picks leave uncovered: greedy facility location, weighted by margin.
"""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from bns.core.events import Context
from bns.core.images import HASH_DTYPE
from bns.core.records import Task
from bns.data import Batch, Skipped, skipped_notes
from bns.data.wording import count
from bns.inference.predictor import Node, Pass, forks_before
from bns.networks.decision import decide
from bns.results import Suggestion
from bns.store.replay import SplitIndex
from bns.training.inference import infer_several

_POOL, _PICKS = 2000, 200
"""Each round picks among the least sure images that are left, so its work has a bound."""
_REACH = 0.5
"""How far an image stands for others, as a share of the usual distance between two."""


def suggest(
    task: Task,
    head: Node,
    index: SplitIndex | None,
    batches: Iterable[Batch],
    wanted: int,
    context: Context,
) -> list[Suggestion]:
    """The most useful first. Images in the task's `index`, and repeats, are never picked."""
    trunk = head.parent
    assert trunk
    forks = forks_before([head, trunk])

    def outputs(images_NCHW: Tensor) -> list[Tensor]:
        through = Pass(forks, images_NCHW)
        return [through.output(head), normalize(through.output(trunk).flatten(1)).half()]

    context.begin("running the network")
    paths, hashes, errors, pieces = [], [], [], []
    for batch in batches:
        paths += batch.names
        hashes += batch.hashes
        errors += batch.errors
        pieces.append(infer_several(outputs, batch.pixels, context.device))
    logits_NC, features_NF = map(np.concatenate, zip(*pieces, strict=True))
    skipped = [Skipped(path, error) for path, error in zip(paths, errors, strict=True) if error]
    for note in skipped_notes(skipped):
        context.say(note)
    distinct, rows = np.unique(np.array(hashes, HASH_DTYPE), return_index=True)
    known_N = index.find(distinct)[1] if index else np.zeros(len(distinct), bool)
    if old := int(known_N.sum()):
        context.say(f"Left out {count(old, 'image')} that the task has already learned.")
    rows = rows[(distinct != b"") & ~known_N]
    if len(rows) < wanted:
        context.say(f"Found only {count(len(rows), 'new image')}.")

    its_head = task.version.route.head
    decided = decide(its_head, logits_NC)
    doubt_N = _uncertainty(decided.probabilities_NC, its_head.multi_label)
    left, picks = rows[np.argsort(-doubt_N[rows], kind="stable")], list[int]()
    while len(left) and len(picks) < wanted:
        pool = left[:_POOL]
        chosen = cover(features_NF[pool], doubt_N[pool], min(_PICKS, wanted - len(picks)))
        picks += pool[chosen].tolist()
        left = np.delete(left, chosen)
    return [
        Suggestion(paths[row], decided.labels_N[row], float(decided.confidence_N[row]))
        for row in picks
    ]


def _uncertainty(probabilities_NC: NDArray[np.float32], multi_label: bool) -> NDArray[np.float32]:
    """One less the margin: between the two likeliest classes, or between a label's yes and no."""
    if multi_label:
        return (1 - np.abs(2 * probabilities_NC - 1)).mean(1)
    second_N, first_N = np.sort(probabilities_NC)[:, -2:].T
    return 1 - (first_N - second_N)


def cover(
    features_NF: NDArray[np.floating], weights_N: NDArray[np.floating], most: int
) -> list[int]:
    x_NF = torch.tensor(features_NF, dtype=torch.float32)
    x_NF = normalize(x_NF - x_NF.mean(0))
    distances_NN = (1 - x_NF @ x_NF.T).clamp_min(0)
    stands_for_NN = (-distances_NN / (_REACH * distances_NN.median() + 1e-6)).exp()
    worth_N, picks = torch.tensor(weights_N, dtype=torch.float32) + 1e-6, list[int]()
    for _ in range(min(most, len(x_NF))):
        gains_N = stands_for_NN @ worth_N
        gains_N[picks] = -1
        picks.append(int(gains_N.argmax()))
        stands_for_NN.sub_(stands_for_NN[picks[-1]].clone()).clamp_min_(0)
    return picks
