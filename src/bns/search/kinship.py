"""Picks the sources worth a look, and measures how each suits the new task."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bns.core.plan import Source
from bns.search.state import Kinship, Similarity, similarity
from bns.search.workbench import Workbench
from bns.training.probe import leave_one_out_accuracy

SHORTLIST = 4
_PROBE_ROWS = 512


def shortlist(
    signature_F: NDArray[np.floating],
    signatures: Mapping[str, NDArray[np.floating]],
    measures: Similarity = "all",
) -> dict[str, Kinship]:
    """The latest task and the most similar others; `signatures` is in the order learned."""
    if not signatures:
        return {}
    related = {name: similarity(signature_F, old_F, measures) for name, old_F in signatures.items()}
    latest, kinship = related.popitem()
    nearest = sorted(related, key=lambda name: related[name].cosine)[::-1][: SHORTLIST - 1]
    return {latest: replace(kinship, latest=1.0)} | {name: related[name] for name in nearest}


def probe(workbench: Workbench, source: Source, kinship: Kinship) -> Kinship:
    """Adds what the source's layers make of the training images, which outnumber the held-out."""
    features_NF = workbench.features(source.layers, _PROBE_ROWS)
    return replace(
        kinship, probe=leave_one_out_accuracy(features_NF, workbench.targets_N[:_PROBE_ROWS])
    )


def try_head(workbench: Workbench, source: Source, kinship: Kinship) -> Kinship:
    """Adds how well the source's own head answers the training images of classes that it has."""
    if source.head is None:
        return kinship
    targets_N = workbench.lesson.train.take(slice(_PROBE_ROWS)).targets(source.head.classes)
    known_N = targets_N >= 0
    if not known_N.any():
        return kinship
    features_NF = workbench.features(source.layers, _PROBE_ROWS).cpu().numpy()
    head = workbench.lookup(source.head.weights.digest)
    right_N = (features_NF @ head["weight"].T + head["bias"]).argmax(1) == targets_N
    chance = 1 / len(source.head.classes)
    return replace(kinship, head=float((right_N[known_N].mean() - chance) / (1 - chance)))
