import copy

import numpy as np
import pytest
import torch
from benches import ARCHITECTURES, CPU, Bench
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from torch import nn
from torch.nn.functional import cross_entropy

from bns.core.errors import BnsError
from bns.core.plan import Action
from bns.networks import heads
from bns.training import hardware
from bns.training.anchor import PERIOD, Anchor
from bns.training.batches import augment, batches
from bns.training.fit import fit
from bns.training.recipe import Augmentation, Recipe


@pytest.mark.parametrize("limit", [0.05, 100.0])
def test_the_tuned_step_is_clipped_nesterov_sgd(limit, fp32):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2))
    tuned = hardware.place(copy.deepcopy(plain), CPU)
    data = [(torch.randn(6, 3, 4, 4), torch.randint(2, (6,))) for _ in range(10)]
    recipe = Recipe(epochs=1, batch=6, rate=0.1, max_gradient_norm=limit)
    fit(tuned, data, recipe, len(data), loss=lambda x, y: cross_entropy(tuned(x), y))

    optimiser = torch.optim.SGD(plain.parameters(), 0.1, momentum=0.9, nesterov=True)
    for step, (x, y) in enumerate(data):
        optimiser.param_groups[0]["lr"] = recipe.rate_at(step, len(data))
        optimiser.zero_grad()
        cross_entropy(plain(x), y).backward()
        nn.utils.clip_grad_norm_(plain.parameters(), limit)
        optimiser.step()
    torch.testing.assert_close(tuned.state_dict(), plain.state_dict())


def test_over_its_period_the_anchor_adds_the_gradient_of_eq_7():
    weight = nn.Parameter(torch.tensor([1.0, -2.0]))
    anchor = Anchor([weight], eta=0.25)
    weight.data += torch.tensor([0.5, 2.0])
    weight.grad = torch.zeros(2)
    for step in range(PERIOD):
        anchor.pull(step)
    assert (weight.grad / PERIOD).tolist() == [0.25, 1.0]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_training_in_bf16_learns_and_stores_fp32(name, monkeypatch):
    monkeypatch.setattr(hardware, "has_bf16", lambda device: True)
    bench = Bench(ARCHITECTURES[name])
    bench.add("one")
    for action in (Action.SHARE, Action.SHARE_ADAPT):
        outcome = bench.run(bench.uniform(action, "one"))
        assert outcome.logits_NC.dtype == np.float32
    shared = bench.run(bench.uniform(Action.SHARE, "one"))
    assert (shared.logits_NC.argmax(1) == bench.trainer().data.held_out.targets("ab")).all()
    assert all(a.dtype == np.float32 for w in bench.weights.values() for a in w.values() if a.ndim)


@settings(max_examples=30)
@given(images=st.integers(1, 70), batch=st.integers(1, 32))
def test_an_epoch_shows_each_image_once_with_its_label(images, batch):
    pixels = torch.arange(images, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 1, 4, 4)
    recipe = Recipe(epochs=1, batch=batch, rate=1, augmentation=Augmentation(1, flip=True))
    seen = list(batches(lambda epoch: pixels, torch.arange(images), recipe))
    assert len(seen) == recipe.steps(images)
    inputs, targets = (torch.cat(parts) for parts in zip(*seen, strict=True))
    assert sorted(targets.tolist()) == list(range(images))
    assert torch.equal((inputs[:, 0, 0, 0] * 255).round().long(), targets)


@pytest.mark.parametrize(("flip", "columns"), [(False, {1, 2, 3}), (True, {1, 2, 3, 6, 7, 8})])
def test_augmentation_moves_as_far_as_asked_and_mirrors_only_if_asked(flip, columns):
    pixels = torch.zeros(200, 1, 10, 10, dtype=torch.uint8)
    pixels[:, 0, 5, 2] = 1
    moved = augment(pixels, Augmentation(1, flip), torch.Generator().manual_seed(0)).nonzero()
    assert len(moved) == 200
    assert set(moved[:, 2].tolist()) == {4, 5, 6}
    assert set(moved[:, 3].tolist()) == columns


def noisy_features():
    generator = torch.Generator().manual_seed(0)
    targets = torch.arange(60) % 3
    features = torch.randn(60, 8, generator=generator) + nn.functional.one_hot(targets, 8) + 5
    centred = features - features.mean(0)
    return features, targets, centred / centred.square().sum(1).mean().sqrt()


def test_the_closed_form_is_leave_one_out_ridge():
    features, targets, scaled = noisy_features()
    x, y = np.c_[scaled, np.ones(60)], np.eye(3)[targets]
    refitted = [
        cross_val_predict(Ridge(penalty, fit_intercept=False), x, y, cv=LeaveOneOut()).argmax(1)
        for penalty in heads._RIDGE_PENALTIES
    ]
    best = max(np.mean(answers == targets.numpy()) for answers in refitted)
    assert heads.leave_one_out_accuracy(features, targets) == pytest.approx(best)


def test_a_head_fitted_from_zero_is_logistic_regression():
    features, targets, scaled = noisy_features()
    head = heads.LinearHead(8, 3)
    nn.init.zeros_(head.weight), nn.init.zeros_(head.bias)
    head.fit(features, targets, torch.ones(3), 0.1, torch.ones(3))
    reference = LogisticRegression(C=1 / (2 * 0.1)).fit(scaled, targets)
    np.testing.assert_allclose(
        head(features).softmax(1).detach(), reference.predict_proba(scaled), atol=0.01
    )


@pytest.mark.parametrize("name", ["cuda:99", "toaster", "meta"])
def test_a_missing_device_is_refused(name):
    with pytest.raises(BnsError, match="not available"):
        hardware.choose_device(name)


def test_a_margin_finds_more_of_a_rare_class_than_its_weight_alone():
    generator = torch.Generator().manual_seed(0)

    def draw(*counts):
        targets = torch.arange(2).repeat_interleave(torch.tensor(counts))
        noise = torch.randn(len(targets), 400, generator=generator)
        return noise + 0.25 * targets[:, None], targets

    taught, (unseen, truth), weights = draw(200, 10), draw(500, 500), torch.tensor([1.0, 5.0])

    def recalls(margins):
        head = heads.LinearHead(400, 2)
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
        head.fit(*taught, weights, 0.02, margins)
        return (head(unseen).argmax(1) == truth).view(2, -1).float().mean(1)

    plain, widened = recalls(torch.ones(2)), recalls(weights.sqrt())
    assert widened[1] > plain[1] + 0.15
    assert widened[0] > 0.95
