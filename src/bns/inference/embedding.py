"""`embed`: the features that a task's trunk gives images."""

from collections.abc import Iterable

import numpy as np

from bns.core.records import Task
from bns.data import Batch
from bns.inference.predictor import Node, Predictor
from bns.results import Embeddings


def embed(predictor: Predictor, task: Task, head: Node, batches: Iterable[Batch]) -> Embeddings:
    assert head.parent
    paths, errors, pieces = [], [], []
    for batch in batches:
        paths += batch.names
        errors += batch.errors
        pieces.append(predictor.outputs(head.parent, batch.pixels))
    vectors_NF = np.concatenate(pieces)
    vectors_NF[[bool(error) for error in errors]] = np.nan
    return Embeddings(
        task=task.name, version=task.current, paths=paths, errors=errors, vectors=vectors_NF
    )
