"""The HTML page of a model."""

from functools import partial

import numpy as np

from bns.outputs.report.charts import search_chart, similarity_chart, thumbnail
from bns.outputs.report.confusions import tabulate
from bns.outputs.report.diagram import draw
from bns.outputs.report.text import render
from bns.outputs.report.values import ModelReport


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
    """The cosine of Eq. 1, for each pair of tasks that have a signature."""
    signatures = {t.record.name: t.signature for t in report.tasks if t.signature is not None}
    if len(signatures) < 2:
        return None
    features_TF = np.stack(list(signatures.values()))
    units_TF = features_TF / np.linalg.norm(features_TF, axis=1, keepdims=True).clip(1e-12)
    cosine_TT = units_TF @ units_TF.T
    np.fill_diagonal(cosine_TT, np.nan)
    numbers = report.diagram.numbers
    return similarity_chart(list(signatures), [numbers[name] for name in signatures], cosine_TT)
