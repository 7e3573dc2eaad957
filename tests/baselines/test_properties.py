"""What makes each method the one that it is called."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch import nn

from bns.baselines import (
    Er,
    Ewc,
    Gem,
    Gpm,
    Hat,
    Hnet,
    HnetReplay,
    Imm,
    Independent,
    Joint,
    Latest,
    Lwf,
    Mntdp,
    Nearest,
    Sgd,
    Ucl,
    Wsn,
)
from bns.baselines.fisher import fisher
from bns.baselines.gem import correction
from bns.baselines.gpm import extend_basis
from bns.baselines.hypernetwork import Hypernetwork, OutputAnchor
from bns.baselines.lwf import distillation
from bns.baselines.pool import Pool, head_rows
from bns.baselines.trunk import copied
from bns.baselines.ucl import deviation_penalty
from bns.training.batches import as_input
from bns.training.recipe import Recipe

DENSE = "1.1.weight"


def moves(learner, task):
    """How learning the task changes each of the trunk's weights."""
    before = copied(learner.trunk_weights())
    learner.learn(task)
    return {name: now.detach() - before[name] for name, now in learner.trunk_weights().items()}


def drift(learner, task, pixels):
    """How far learning the task moves the first task's probabilities."""
    before = torch.from_numpy(learner.logits(pixels, 0)).softmax(1)
    learner.learn(task)
    return float((torch.from_numpy(learner.logits(pixels, 0)).softmax(1) - before).abs().mean())


def test_sgd_moves_the_trunk_and_no_old_head(make, tasks):
    learner = make(Sgd, tasks[:1])
    head = copied(learner.heads[0].state_dict())
    assert moves(learner, tasks[1])[DENSE].any()
    assert all(torch.equal(head[name], now) for name, now in learner.heads[0].state_dict().items())


def test_distillation_from_an_equal_teacher_is_its_entropy_and_has_no_gradient():
    logits = torch.tensor([[1.0, -1.0, 0.5]], requires_grad=True)
    loss = distillation(logits, logits.detach(), 2.0)
    torch.testing.assert_close(
        loss, torch.distributions.Categorical(logits=logits / 2).entropy()[0]
    )
    assert torch.autograd.grad(loss, logits)[0].abs().max() < 1e-7


def test_lwf_keeps_an_old_heads_answers_to_the_new_images(make, tasks):
    held, free = (
        drift(make(Lwf, tasks[:1], strength=strength), tasks[1], tasks[1].train.pixels)
        for strength in (2.0, 0.0)
    )
    assert held < free / 2


def test_the_fisher_of_a_softmax_layer_has_its_closed_form(make, tasks):
    learner, task = make(Sgd, tasks[:1], epochs=1), tasks[0]
    layer = nn.Linear(64, 2)
    learner.trunk, learner.heads[0] = nn.Sequential(nn.Flatten(), layer), nn.Identity()
    pixels, targets = learner.tensors(task, task.train)
    x = as_input(pixels).flatten(1)
    errors = layer(x).softmax(1) - nn.functional.one_hot(targets)
    expected = errors.square().T @ x.square() / len(x)
    torch.testing.assert_close(fisher(learner, task, 1)["1.weight"], expected, rtol=0.03, atol=0)


def test_ewc_holds_back_the_weights_that_mattered(make, tasks):
    held, free = (make(Ewc, tasks[:1], epochs=2, strength=strength) for strength in (1e7, 0.0))
    importance = held.kept["fisher"][DENSE]
    costs = [(importance * moves(one, tasks[1])[DENSE] ** 2).sum() for one in (held, free)]
    assert costs[0] < costs[1] / 10


@pytest.mark.parametrize(("old", "new", "merged"), [(3, 1, 1), (0, 0, 2), (None, None, 2)])
def test_imm_merges_into_the_live_trunk_and_leaves_the_head(old, new, merged, make, tasks):
    learner = make(Imm, tasks[:2], epochs=1)
    weight, head = learner.trunk_weights()[DENSE].detach(), learner.heads[1].weight.clone()
    weight.zero_()
    before = copied(learner.trunk.state_dict())
    weight.fill_(4)
    importance = {} if new is None else {DENSE: torch.full_like(weight, new)}
    learner.kept["fisher"] = {DENSE: torch.full_like(weight, old or 0)}
    learner.merge(before, importance)
    assert (weight == merged).all()
    assert torch.equal(learner.heads[1].weight, head)


def test_hat_freezes_exactly_the_weights_between_claimed_units(make, tasks):
    learner = make(Hat, tasks[:1])
    inputs, units = (learner.weights(0)[f"{depth}.gate.embedding"] > 0 for depth in (0, 1))
    claimed = units[:, None] & inputs.repeat_interleave(16)
    moved = moves(learner, tasks[1])[DENSE] != 0
    assert claimed.any()
    assert not moved[claimed].any()
    assert moved[units[:, None] & ~claimed].any()


def test_hats_penalty_closes_gates(make, tasks):
    sparse, dense = (make(Hat, tasks[:1], sparsity=c).weights(0) for c in (5.0, 0.0))
    assert (sparse["1.gate.embedding"] > 0).sum() < (dense["1.gate.embedding"] > 0).sum()


def test_ucls_deviations_settle_where_the_paper_says():
    old = torch.tensor([0.05, 0.5], dtype=torch.float64)
    sigma = (2 * old**2 / (1 + old**2)).sqrt().requires_grad_()
    assert torch.autograd.grad(deviation_penalty(sigma, old), sigma)[0].abs().max() < 1e-9


def test_ucl_holds_back_certain_units(make, tasks):
    learner = make(Ucl, tasks[:1])
    learner.rho[1].detach()[:24] -= 0.5
    moved = moves(learner, tasks[1])[DENSE].abs()
    assert moved[:24].mean() < moved[24:].mean() / 5


def test_a_basis_grows_by_the_fewest_directions():
    inputs = torch.diag(torch.tensor([3.0, 2.0, 1.0]))  # Energies 9, 4 and 1.
    first = extend_basis(torch.empty(3, 0), inputs, 0.6)
    assert first.abs().flatten().tolist() == [1, 0, 0]
    assert [extend_basis(first, inputs, share).shape[1] for share in (0.6, 0.9, 0.99)] == [1, 2, 3]


def test_gpm_steps_orthogonally_to_orthonormal_bases(make, tasks):
    learner = make(Gpm, tasks[:2], threshold=0.8)
    bases = dict(learner.kept["bases"])
    moved = moves(learner, tasks[2])
    assert len(bases) == 2
    assert moved[DENSE].abs().max() > 1e-3
    for name, basis in bases.items():
        torch.testing.assert_close(basis.T @ basis, torch.eye(basis.shape[1]), atol=1e-4, rtol=0)
        assert (moved.pop(name).flatten(1) @ basis).abs().max() < 1e-5
    assert not any(change.any() for change in moved.values())


def test_gem_projects_a_conflicting_gradient_and_no_other():
    memories = torch.tensor([[0.0, 1.0]])
    assert correction(torch.tensor([1.0, 1.0]), memories, 0.5) is None
    extra = correction(torch.tensor([1.0, -1.0]), memories, 0.5)
    assert extra.tolist() == pytest.approx([0, 1], abs=2e-3)


def test_gems_correction_solves_the_bounded_dual():
    random = np.random.default_rng(0)
    memories = random.normal(size=(4, 6))
    own = random.normal(size=6) - 2 * memories[0]
    gram = memories @ memories.T + 1e-3 * np.eye(4)
    dual = minimize(
        lambda v: v @ gram @ v / 2 + memories @ own @ v, np.ones(4), bounds=[(0.5, None)] * 4
    ).x
    extra = correction(torch.tensor(own).float(), torch.tensor(memories).float(), 0.5)
    np.testing.assert_allclose(extra, dual @ memories, atol=1e-2)


@pytest.mark.parametrize(("kind", "images"), [(Gem, 96), (Er, 40), (HnetReplay, 0)])
def test_rehearsal_keeps_a_task_that_fine_tuning_loses(kind, images, make, make_task):
    tasks = [make_task(1, "abcd"), make_task(2, "efgh")]

    def loss(learner):
        logits = torch.from_numpy(learner.logits(tasks[0].train.pixels, 0))
        return nn.functional.cross_entropy(logits, learner.tensors(tasks[0], tasks[0].train)[1])

    rehearsed = make(kind, tasks)
    assert loss(rehearsed) < loss(make(Sgd, tasks))
    assert rehearsed.stored_images() == images


def test_the_output_penalty_is_zero_until_the_hypernetwork_moves():
    hyper = Hypernetwork(nn.Linear(5, 3), hidden=(4,), chunk=7, code=2)
    anchor = OutputAnchor(hyper, [torch.ones(2)], 0.01, Recipe(epochs=1, batch=1, rate=1), 1)
    assert anchor.penalty({}) == 0
    assert anchor.penalty({"chunks": hyper.chunks + 0.1}) > 0


@pytest.mark.parametrize("kind", [Hnet, HnetReplay])
def test_a_hypernetwork_keeps_what_it_wrote_for_old_tasks(kind, make, tasks):
    def change(beta):
        learner = make(kind, tasks[:1], beta=beta, epochs=4)
        code = learner.codes[0].detach().clone()[None]
        before = learner.hyper(code)
        learner.learn(tasks[1])
        assert torch.equal(learner.codes[0], code[0])
        return (learner.hyper(code) - before).square().sum()

    assert change(0.1) < change(0.0) / 3


def test_the_generators_span_lengthens_its_training_alone(make, tasks, monkeypatch):
    epochs = []
    monkeypatch.setattr("bns.baselines.method.fit", lambda *a, **_: epochs.append(a[2].epochs))
    make(HnetReplay, tasks[:1])
    make(HnetReplay, tasks[:1], generator_span=5)
    assert epochs == [8, 16, 8, 40]


def test_wsn_picks_its_share_of_weights_and_trains_only_unused_ones(make, tasks):
    learner = make(Wsn, tasks[:1], capacity=0.25)
    used = learner.kept["masks 0"]["1.1"]
    moved = moves(learner, tasks[1])[DENSE] != 0
    assert used.float().mean() == 0.25
    assert moved.any()
    assert not moved[used].any()
    assert (learner.kept["masks 1"]["1.1"] != used).any()


def test_mntdp_adds_only_a_head_for_a_task_that_it_knows(make, make_task):
    learner = make(Mntdp, [make_task(1)])
    before = learner.stored_parameters()
    learner.learn(make_task(1, seed=1))
    assert learner.stored_parameters() - before == 2 * (48 + 1) + 1  # And its source's number.


def test_an_independent_network_owes_nothing_to_earlier_tasks(make, tasks):
    ours, theirs = (make(Independent, [first, tasks[2]], epochs=1) for first in tasks[:2])
    pixels = tasks[2].held_out.pixels
    np.testing.assert_array_equal(ours.logits(pixels, 1), theirs.logits(pixels, 1))


def test_latest_inherits_the_trunk_and_the_rows_of_equal_names(make, make_task):
    learner = make(Latest, [make_task(1, "ab")])
    old, new = learner.network(0), learner.inherit(0, make_task(2, "bc"))
    assert torch.equal(new.get_parameter(DENSE), old.get_parameter(DENSE))
    assert torch.equal(new[-1].weight[0], old[-1].weight[1])
    assert not new[-1].weight[1].any()


def test_nearest_passes_over_a_later_task_whose_features_are_of_no_use(make, tasks):
    learner = make(Nearest, tasks[:2], epochs=2)
    learner.weights(1)[DENSE][1:] = 0
    learner.add_task(tasks[2])
    assert learner.source(tasks[1]) == 0


def test_a_very_short_training_leaves_no_stale_statistics(make, tasks):
    learner = make(Nearest, tasks[:2], epochs=1, batch=48)
    stage, pixels = learner.network(1)[0], learner.tensors(tasks[1], tasks[1].train)[0]
    means = stage[:3](pixels / 255).mean((0, 2, 3))
    assert torch.allclose(stage[3].running_mean, means, atol=0.02)


def test_joint_keeps_heads_apart_where_equal_names_differ_in_meaning(make, make_task):
    tasks = [make_task(1, "ab"), make_task(1, "ba", seed=1)]
    learner = make(Joint, tasks, length=2)
    for index, task in enumerate(tasks):
        assert task.accuracy(learner.logits(task.held_out.pixels, index), task.held_out) == 1


def test_a_pool_judges_each_image_among_its_own_tasks_classes(tasks):
    pool = Pool([(task, task.train) for task in tasks], head_rows(tasks), torch.device("cpu"))
    logits = torch.randn(3, 7)
    expected = nn.functional.cross_entropy(logits[:, 2:5], torch.arange(3), label_smoothing=0.1)
    torch.testing.assert_close(pool.loss(logits, torch.arange(48, 51), 0.1), expected)
