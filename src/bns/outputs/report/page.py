"""The HTML page of a model."""

from functools import partial

import numpy as np

from bns.outputs.report.charts import search_chart, similarity_chart, thumbnail
from bns.outputs.report.confusions import tabulate
from bns.outputs.report.diagram import draw
from bns.outputs.report.text import render
from bns.outputs.report.values import ModelReport, TaskReport


def model_page(report: ModelReport) -> str:
    rounds = list(dict.fromkeys(one.round for task in report.tasks for one in task.attempts))
    return render(
        "model.html",
        report=report,
        numbers=report.diagram.numbers,
        diagram=draw(report.diagram),
        similarities=_similarities(report),
        largest=max((sum(task.storage) for task in report.tasks), default=0),
        search_chart=partial(search_chart, rounds=rounds),
        tabulate=tabulate,
        thumbnail=thumbnail,
    )


def _similarities(report: ModelReport) -> str | None:
    """The cosine of Eq. 1, for each pair of tasks whose embeddings can be compared."""
    tasks, numbers = [t for t in report.tasks if t.embedding is not None], report.diagram.numbers
    cosine_TT = np.array([[_cosine(a, b) for b in tasks] for a in tasks])
    if np.isnan(cosine_TT).all():
        return None
    names = [task.record.name for task in tasks]
    return similarity_chart(names, [numbers[name] for name in names], cosine_TT)


def _cosine(one: TaskReport, other: TaskReport) -> float:
    a, b = np.asarray(one.embedding), np.asarray(other.embedding)
    if one is other or (one.encoder, a.shape) != (other.encoder, b.shape):
        return np.nan
    return float(a @ b / max(1e-12, np.linalg.norm(a) * np.linalg.norm(b)))
