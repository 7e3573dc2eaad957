"""Turns the winner of a search into a stored version of a task."""

from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version as installed_version
from typing import Any

import numpy as np
import torch

from bns.core.errors import BnsError
from bns.core.images import Images
from bns.core.records import Settings, Task, Version
from bns.core.route import Digest, Lookup, Route
from bns.core.score import Score
from bns.model.job import Job
from bns.model.predicting import Predictor
from bns.model.results import Learned
from bns.search.evidence import as_bold_as, best_temperature
from bns.search.rounds import Result
from bns.search.workbench import Workbench
from bns.store import Change

KEPT_VERSIONS = 12
_LANDMARKS = 128


def store_route(change: Change, winner: Result) -> Route:
    """Puts the winner's new weights in the store, and calibrates its head."""
    outcome, route = winner.outcome, winner.outcome.route
    assert route is not None, "only a finalist can win"
    if not np.isfinite(outcome.logits_NC).all():
        raise BnsError(
            "Training diverged, and nothing was stored. Try another --seed or --network."
        )
    for arrays in outcome.fresh.values():
        change.put(arrays)
    if folds := winner.cross_validated:
        scaled_NC = as_bold_as(folds.logits_NC, outcome.logits_NC)
        outcome = outcome.joined(replace(folds, logits_NC=scaled_NC))
    temperature = best_temperature(outcome.logits_NC, outcome.targets_N)
    return replace(route, head=replace(route.head, temperature=temperature))


def store_likeness(
    change: Change, signature_F: np.ndarray, settings: Settings, workbench: Workbench
) -> Digest:
    """What the agent knows the task by and, on a pretrained network, what `--task auto` does."""
    arrays = {"features": signature_F}
    for network in settings.pretrained:
        if network.architecture == workbench.materials.architecture:
            features_NF = workbench.features(network.layers, _LANDMARKS)
            arrays["landmarks"] = features_NF.half().cpu().numpy()
    return change.put(arrays)


def score(route: Route, images: Images, lookup: Lookup, device: torch.device) -> Score:
    """As `predict` would answer, which training in bf16 does not quite."""
    answers = Predictor(route, lookup, device).logits(images.pixels).argmax(1)
    return Score(int((answers == images.targets(route.head.classes)).sum()), len(images))


def stamp(command: str) -> dict[str, Any]:
    """The fields of a version that say when and by what it was made."""
    now = datetime.now(UTC).replace(microsecond=0)
    return {"created": now, "command": command, "release": installed_version("bns")}


def advance(task: Task, version: Version) -> Task:
    """The task with this as its next version. Its parent is always among those kept."""
    number = task.versions[-1].number + 1
    version = replace(version, number=number, parent=task.current)
    by_worth = sorted(task.versions, key=lambda old: (old.number == task.current, old.number))
    kept = sorted(by_worth[1 - KEPT_VERSIONS :], key=lambda old: old.number)
    return replace(task, current=number, versions=(*kept, version))


def describe(task: Task, images: int, added_parameters: int, job: Job) -> Learned:
    version = task.version
    return Learned(
        task=task.name,
        version=version.number,
        classes=version.route.head.classes,
        images=images,
        network=version.route.architecture.network,
        image_size=version.route.architecture.size,
        plan=version.plan,
        held_out_images=version.held_out.images,
        held_out_accuracy=version.held_out.accuracy,
        held_out_interval=version.held_out.interval,
        parameters=sum(weights.parameters for weights in version.route.weights()),
        added_parameters=added_parameters,
        seconds=job.seconds,
        notes=tuple(job.notes),
    )
