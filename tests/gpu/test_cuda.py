import numpy as np
import pytest
import torch
from shapes import QUICK, answers, pictures
from torch import nn

import bns
from bns.core.images import ImageFormat
from bns.networks.small import SMALL_NETWORKS
from bns.training.anchor import Anchor
from bns.training.batches import batches
from bns.training.fit import fit
from bns.training.graphs import WARM_UP_STEPS
from bns.training.hardware import choose_device, place, seeded
from bns.training.objective import weighted_cross_entropy
from bns.training.recipe import Augmentation, Recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

FEATURES = {"mlp": 800, "alexnet": 2048, "convnet": 1024}
IMAGES, STEPS = 30, 24
"""Six epochs, each of two batches of 8 and two of 7."""


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    monkeypatch.setenv("BNS_CUDA_GRAPHS", "1")
    seen, replay = [], torch.cuda.CUDAGraph.replay

    def counted(graph):
        seen.append(id(graph))
        replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", counted)
    return seen


def train(name, device, *, replayable, optimiser="sgd", waits=False):
    recipe = Recipe(
        epochs=6, batch=8, rate=0.002, optimiser=optimiser, augmentation=Augmentation(1)
    )
    with seeded(0):
        stages = SMALL_NETWORKS[name](ImageFormat(3, 32))
        network = place(nn.Sequential(*stages, nn.Flatten(), nn.Linear(FEATURES[name], 3)), device)
        pixels = torch.randint(256, (IMAGES, 3, 32, 32), dtype=torch.uint8).to(device)
        targets = torch.arange(IMAGES, device=device) % 3
        weights = torch.tensor([1.0, 2.0, 0.5], device=device)

        def loss(x, y):
            value = weighted_cross_entropy(network(x), y, weights, 0.1)
            return value / (1 + value.item()) if waits else value

        start = {key: tensor.clone() for key, tensor in network.state_dict().items()}
        fit(
            network,
            batches(lambda epoch: pixels, targets, recipe),
            recipe,
            STEPS,
            loss=loss,
            adjust_gradients=Anchor(network[0].parameters(), 0.1).pull,
            replayable=replayable,
        )
    return {key: tensor - start[key] for key, tensor in network.state_dict().items()}


@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
@pytest.mark.parametrize("name", FEATURES)
def test_a_graph_trains_as_the_eager_step_does(name, optimiser, replays):
    device = choose_device("cuda")
    eager = train(name, device, replayable=False, optimiser=optimiser)
    replayed = train(name, device, replayable=True, optimiser=optimiser)
    assert (len(replays), len(set(replays))) == (STEPS - 2 * WARM_UP_STEPS, 2)
    torch.testing.assert_close(replayed, eager, rtol=1e-3, atol=1e-7)


def test_a_loss_that_waits_runs_eagerly(replays):
    device = choose_device("cuda")
    asked = train("mlp", device, replayable=True, waits=True)
    assert not replays
    torch.testing.assert_close(asked, train("mlp", device, replayable=False, waits=True))


def test_learning_uses_graphs_only_on_request(tmp_path, replays, monkeypatch):
    def learn(folder):
        replays.clear()
        model = bns.Model(tmp_path / folder, device="cuda")
        model.learn(pictures("ab", 40), "task", **QUICK)
        return bool(replays)

    assert learn("on")
    monkeypatch.delenv("BNS_CUDA_GRAPHS")
    assert not learn("off")


def test_a_seed_repeats_whatever_was_drawn_before(tmp_path):
    models = [bns.Model(tmp_path / folder, device="cuda") for folder in "ab"]
    for model in models:
        torch.rand(5, device="cuda")
        model.learn(pictures("ab", 40), "task", **QUICK)
    assert answers(models[0], "task") == answers(models[1], "task")


@pytest.mark.parametrize("mode", ["default", "paper"])
@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_model_moves_between_devices(tmp_path, first, second, mode):
    here, there = (bns.Model(tmp_path / "model", device=name) for name in (first, second))
    here.learn(pictures("ab", 40), "ab", mode=mode, **QUICK)
    there.learn(pictures("cd", 40, seed=1), "cd", **QUICK)
    for task, learner, other in (("ab", here, there), ("cd", there, here)):
        images, labels = pictures(task, 10, seed=5)
        moved = other.predict(images, task)
        assert np.mean(np.array(moved.labels) == labels) > 0.8
        at_home = learner.predict(images, task).probabilities
        np.testing.assert_allclose(moved.probabilities, at_home, atol=1e-4)


def test_a_hosts_tf32_does_not_reach_the_answers(tmp_path):
    model = bns.Model(tmp_path / "model", device="cuda")
    model.learn(pictures("ab", 40), "task", **QUICK)
    expected = answers(model, "task")
    torch.set_float32_matmul_precision("high")
    try:
        assert answers(model, "task") == expected
    finally:
        torch.set_float32_matmul_precision("highest")
