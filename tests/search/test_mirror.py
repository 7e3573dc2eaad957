import numpy as np
import pytest

from bns.search.mirror import flips_are_harmless
from bns.training.objective import Objective

TARGETS = np.arange(40) % 2
RIGHT = np.float32([[2, 0], [0, 2]])[TARGETS]
GUESSES = np.random.default_rng(0).normal(size=(40, 2)).astype("f") / 10


@pytest.mark.parametrize(
    ("plain", "mirrored", "harmless"),
    [
        (RIGHT, RIGHT, True),
        (RIGHT, -RIGHT, False),
        (RIGHT, GUESSES, False),
        (GUESSES, GUESSES, False),
    ],
    ids=["symmetric", "left or right", "letters", "nothing learned yet"],
)
def test_flips_need_evidence_that_they_are_harmless(plain, mirrored, harmless):
    objective = Objective.of("ab", "ab")
    assert flips_are_harmless(objective, plain, mirrored, TARGETS) == harmless
