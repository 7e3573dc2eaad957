"""Lets a new task take larger images, where it does better on them."""

from dataclasses import replace

import numpy as np

from bns.core.errors import BnsError
from bns.core.events import Context
from bns.core.images import lone_numbers
from bns.options import Request
from bns.search.reward import Result
from bns.tasks.loading import training_part
from bns.tasks.searching import Found, NewTask


def try_larger_images(new: NewTask, found: Found, asked: Request, context: Context) -> Found:
    """Each step up is searched with one unit of effort less, and has to beat the step before."""
    search = found.search
    usual = search.executor.trainer.backbone
    if asked.image_size or not (backbone := usual.enlarged(asked.effort)):
        return found
    size, larger = usual.architecture.size, backbone.architecture.size
    in_time = search.budget.spare(answered=(larger / size) ** 2 * search.full.rows) >= 0
    has_detail = size < training_part(new.dataset).survey().side
    if not (has_detail and in_time and search.has_room(found.winner)):
        return found
    asked = asked.with_effort(asked.effort - 1)
    try:
        rival = new.search(backbone, asked, context.without_notes())
    except BnsError as error:  # Such as a lack of time or of disk space.
        context.say(f"Kept {size} pixels, since {larger} could not be tried. {error}")
        return found
    if not search.reward.beats(_by_hash(rival), _by_hash(found)):
        return found
    why = f"It did better at {larger} pixels than at {size}, on images that it had not seen."
    return try_larger_images(new, replace(rival, why=why), asked, context)


def _by_hash(found: Found) -> Result:
    """Near-duplicates, and so the split and the rows, can differ between sizes. Hashes do not."""
    loaded, outcome = found.loaded, found.winner.outcome
    hashes = np.concatenate([loaded.train.hashes, loaded.held_out.hashes])[outcome.rows_N]
    return replace(found.winner, outcome=replace(outcome, rows_N=lone_numbers(hashes)))
