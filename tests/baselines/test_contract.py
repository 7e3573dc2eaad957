from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from bns.baselines import baselines
from bns.core.route import Architecture

KINDS = {kind.__name__: kind for grey in (True, False) for kind in baselines(grey=grey).values()}
NEVER_FORGET = ("Independent", "Latest", "Nearest", "Hat", "Wsn", "Mntdp")
REFERENCES = ("Independent", "Latest", "Nearest", "Joint")
FOR_A_TINY_RUN = {"Ucl": {"rate": 0.005}, "Wsn": {"rate": 0.005}, "Hat": {"sparsity": 0.1}}
"""The defaults are for hundreds of steps and of units."""


def answers(learner, tasks):
    return [learner.logits(task.held_out.pixels, index) for index, task in enumerate(tasks)]


@pytest.mark.parametrize("name", KINDS)
def test_it_learns_a_task(name, make, tasks):
    task = tasks[1]
    learner = make(KINDS[name], [task], length=1, **FOR_A_TINY_RUN.get(name, {}))
    (logits,) = answers(learner, [task])
    assert logits.shape == (16, 3)
    assert task.accuracy(logits, task.held_out) > 0.9
    assert learner.stored_parameters() > 9000


@pytest.mark.parametrize("name", KINDS)
def test_a_restored_learner_goes_on_as_if_never_stopped(name, make, tasks):
    tasks = [replace(task, flips=True) for task in tasks]
    whole = make(KINDS[name], tasks[:2], epochs=1)
    saved = safetensors.torch.save({n: t.contiguous().clone() for n, t in whole.state().items()})
    resumed = make(KINDS[name], epochs=1)
    resumed.restore(tasks[:2], safetensors.torch.load(saved))
    for learner in whole, resumed:
        learner.learn(tasks[2])
    for ours, theirs in zip(answers(whole, tasks), answers(resumed, tasks), strict=True):
        assert np.isfinite(ours).all()
        np.testing.assert_array_equal(ours, theirs)
    assert whole.stored_parameters() == resumed.stored_parameters()


@pytest.mark.parametrize("kind", baselines(grey=False).values())
def test_it_trains_on_the_papers_colour_network(kind, make, tasks):
    """Unlike the tiny one, it has no batch norm, and unpadded convolutions of even size."""
    alexnet = Architecture("alexnet", 3, 32)

    def coloured(images):
        few = images.take(slice(6))
        return replace(few, pixels=few.pixels.repeat(3, 1).repeat(4, 2).repeat(4, 3))

    tasks = [
        replace(
            task,
            materials=replace(task.materials, architecture=alexnet),
            train=coloured(task.train),
            held_out=coloured(task.held_out),
        )
        for task in tasks[:2]
    ]
    learner = make(kind, tasks, length=2, architecture=alexnet, epochs=1)
    for task, logits in zip(tasks, answers(learner, tasks), strict=True):
        assert logits.shape == (6, len(task.classes))
        assert np.isfinite(logits).all() and logits.any()


@pytest.mark.parametrize("name", KINDS)
def test_a_very_short_training_leaves_no_stale_statistics(name, make, tasks):
    learner, seen = make(KINDS[name], tasks[:1], length=1, epochs=1, batch=48), []

    def note(module, inputs):
        if isinstance(module, nn.BatchNorm2d):
            seen.append((module.running_mean.clone(), inputs[0].mean((0, 2, 3))))

    with nn.modules.module.register_module_forward_pre_hook(note):
        learner.logits(tasks[0].train.pixels, 0)
    stored, actual = (torch.stack(side).mean(0) for side in zip(*seen, strict=True))
    assert (stored - actual).norm() < 0.1 * actual.norm()


def test_the_seed_decides_the_result(make, tasks):
    first, again, other = (
        answers(make(KINDS["Sgd"], tasks[:1], seed=seed), tasks[:1])[0] for seed in (0, 0, 1)
    )
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("name", NEVER_FORGET)
def test_old_answers_stay_bit_for_bit(name, make, tasks):
    learner = make(KINDS[name], tasks[:2], epochs=3)
    before = answers(learner, tasks[:2])
    learner.learn(tasks[2])
    for then, now in zip(before, answers(learner, tasks[:2]), strict=True):
        np.testing.assert_array_equal(then, now)


@pytest.mark.parametrize("name", KINDS)
def test_baselines_have_four_settings_and_references_one(name):
    distinct = {tuple(settings.items()) for settings in KINDS[name].grid}
    assert len(distinct) == (1 if name in REFERENCES else 4)
