"""Nothing judges what it was trained on.

The test follows the weights themselves: each stored array carries the images that shaped it.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from PIL import Image
from shapes import QUICK, digits

import bns
from bns.search.trainer import Trainer
from bns.store import Store

PIXELS, LABELS = digits([3, 8], 48)
ORDER = np.arange(96).reshape(2, 48).T.ravel()
PIXELS, LABELS = PIXELS[ORDER], np.array(LABELS)[ORDER]
NUMBER_OF = {image.tobytes(): number for number, image in enumerate(PIXELS)}
GROUP = 4
"""Images with consecutive numbers, of both classes."""

STEP = st.tuples(
    st.sampled_from(["learn", "learn", "private", "update", "refresh"]),
    st.integers(0, 60),
    st.integers(12, 36),
    st.sampled_from([1, 2, 3]),
)


class Witness:
    def __init__(self, patch, grouped):
        self.taught, self.size, self.trials = defaultdict(set), GROUP if grouped else 1, 0
        run = Trainer.run
        patch.setattr(
            Trainer, "run", lambda on, trial, report: self.check(on, trial, run(on, trial))
        )

    def check(self, trainer, trial, outcome):
        data, plan, materials = trainer.data, trial.plan, trial.materials
        pixels = np.concatenate([data.train.pixels, data.held_out.pixels])
        shaped = numbers(pixels[data.rows(plan, trial.fold)[0]])
        taken = [
            weights
            for depth, choice in enumerate(plan.choices)
            for layer in materials.layers(choice, depth)
            for weights in layer.weights()
        ]
        taken += [materials.source(plan.head_source).head.weights] if plan.head_source else []
        shaped |= self.behind(taken) | (numbers(data.replayed.pixels) if plan.lenders else set())
        judges = numbers(pixels[outcome.rows_N])
        assert not {n // self.size for n in judges} & {n // self.size for n in shaped}
        for digest in outcome.fresh:
            self.taught[digest] |= shaped
        self.trials += bool(judges)
        return outcome

    def behind(self, weights):
        return set().union(*(self.taught[one.digest] for one in weights))


def numbers(pixels):
    return {NUMBER_OF[image[0].tobytes()] for image in pixels}


def write(folder, rows):
    for row in rows:
        (folder / LABELS[row]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[row]).save(folder / LABELS[row] / f"g{row // GROUP}_{row}.png")
    return folder


@settings(
    max_examples=8, phases=[Phase.explicit, Phase.generate], suppress_health_check=list(HealthCheck)
)
@given(st.lists(STEP, min_size=3, max_size=4), st.booleans())
@example([("learn", 0, 24, 3), ("learn", 1, 24, 3), ("update", 2, 24, 3)], True)
@example([("private", 0, 30, 1), ("learn", 6, 30, 1), ("refresh", 0, 0, 1)], False)
def test_no_network_is_judged_on_an_image_or_a_group_that_shaped_it(steps, grouped):
    read = bns.ReadOptions(group="{group}_*" if grouped else None)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        witness, model, names = Witness(patch, grouped), bns.Model(Path(folder) / "model"), []
        for seed, (verb, start, count, stride) in enumerate(steps):
            # An even stride would take one class only.
            rows = [row for row in range(start, 96) if (row - start) // 2 % stride == 0][:count]
            data = write(Path(folder) / str(seed), rows)
            if verb == "refresh" and names:
                model.refresh()
            elif verb == "update" and names:
                model.update(data, names[start % len(names)], read=read, effort=0.02, force=True)
            else:
                options = QUICK | {"effort": 0.04, "seed": seed, "private": verb == "private"}
                names.append(model.learn(data, read=read, **options).task)
        assert witness.trials
        for name in names:
            with Store(model.path).reading() as snapshot:
                rows = sorted(witness.behind(snapshot.task(name).version.route.weights()))
            assert model.evaluate((PIXELS[rows], LABELS[rows]), name).trained_on == len(rows)
