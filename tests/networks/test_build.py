import numpy as np
import pytest
import torch
from benches import ARCHITECTURES, Bench

from bns.core.plan import Action
from bns.networks.adapter import attach_adapter
from bns.networks.build import build_network, load_network

ACTIONS = [(action, masked) for action in Action for masked in (False, True)]


@pytest.fixture(scope="module", params=ARCHITECTURES)
def bench(request):
    bench = Bench(ARCHITECTURES[request.param])
    bench.add("one")
    bench.add("two", seed=2)
    bench.add("adapted", bench.uniform(Action.SHARE_ADAPT, "one", masked=True))
    return bench


def build(bench, plan, classes="ab"):
    return build_network(plan, bench.materials(classes), bench.weights.__getitem__).eval()


def some_images(bench):
    return torch.from_numpy(bench.trainer().data.held_out.pixels) / 255


@pytest.mark.parametrize("source", ["one", "adapted"])
@pytest.mark.parametrize("action", [Action.REUSE, Action.ADAPT, Action.SHARE, Action.SHARE_ADAPT])
def test_taken_layers_start_as_their_source(bench, action, source):
    network = build(bench, bench.uniform(action, source, head=source))
    original = load_network(bench.routes[source], bench.weights.__getitem__)
    torch.testing.assert_close(network(some_images(bench)), original(some_images(bench)))


def test_sgd_moves_a_dense_adapter_about_a_quarter_as_fast_as_its_layer():
    torch.manual_seed(0)
    x = torch.randn(64, 512)

    def change(adapted):
        layer = torch.nn.Linear(512, 8)
        trained = attach_adapter(layer, for_sgd=True) if adapted else layer
        before = layer(x).detach()
        layer(x).sum().backward()
        torch.optim.SGD(trained.parameters(), 0.1).step()
        return (before - layer(x).detach()).mean()

    assert 0.15 < np.mean([change(True) / change(False) for _ in range(10)]) < 0.35


def test_fuse_starts_from_the_mean(bench):
    fused = build(bench, bench.uniform(Action.FUSE, "one", "two")).positions[1].body.state_dict()
    one, two = (bench.weights[bench.routes[name].layers[1].body.digest] for name in ("one", "two"))
    assert not np.allclose(one["0.weight"], two["0.weight"])
    np.testing.assert_allclose(fused["0.weight"], (one["0.weight"] + two["0.weight"]) / 2)


def test_head_rows_are_inherited_by_name(bench):
    head = build(bench, bench.uniform(Action.SHARE, "one", head="one"), classes="cba").head
    stored = bench.weights[bench.routes["one"].head.weights.digest]["weight"]
    assert stored.any()
    assert np.array_equal(head.weight.detach(), [0 * stored[0], stored[1], stored[0]])


@pytest.mark.parametrize(("action", "masked"), ACTIONS)
def test_an_action_stores_what_it_trains_and_nothing_else(bench, action, masked):
    sources = {Action.NEW: (), Action.FUSE: ("one", "two")}.get(action, ("one",))
    outcome = bench.run(bench.uniform(action, *sources, masked=masked), seed=3)
    for layer, old in zip(outcome.route.layers, bench.routes["one"].layers, strict=True):
        assert (layer.body != old.body) == action.trains_body
        assert (layer.body.digest in outcome.fresh) == action.trains_body
        assert (layer.adapter is not None) == action.adds_adapter
        assert (layer.gate is not None) == masked
    floats = [a for arrays in outcome.fresh.values() for a in arrays.values() if a.ndim]
    assert {array.dtype for array in floats} == {np.dtype(np.float32)}
    reloaded = load_network(outcome.route, bench.weights.__getitem__)(some_images(bench))
    # Training may have run in bf16.
    np.testing.assert_allclose(reloaded, outcome.logits_NC, atol=0.1 * float(reloaded.abs().max()))
