"""The mirror test: whether left and right mean nothing in a task, so that flips are free data."""

import numpy as np

from bns.search.reward import Comparison
from bns.training.objective import Floats, Objective, Targets


def flips_are_harmless(
    objective: Objective, plain_NC: Floats, mirrored_NC: Floats, targets_N: Targets
) -> bool:
    """From the answers of a network that has not been trained on this task's mirror images."""
    if not len(targets_N):
        return False
    temperature = objective.calibrate(plain_NC, targets_N)
    plain_N, mirrored_N = (
        objective.costs(x_NC, targets_N, temperature) for x_NC in (plain_NC, mirrored_NC)
    )
    # One that still guesses answers mirror images no worse, whatever the task is about.
    guess_NC = np.broadcast_to(plain_NC.mean(0), plain_NC.shape)
    if not Comparison(objective.costs(guess_NC, targets_N, temperature) - plain_N).exceeds(1):
        return False
    harm = Comparison(mirrored_N - plain_N)
    # The noise of a few images would excuse anything. A tenth of a mistake is no harm.
    return bool(harm.gain <= min(2 * harm.error, plain_N.mean() / 2) + 0.1 / len(plain_N))
