import pytest
import timm
import torch
from benches import ARCHITECTURES, Bench
from torch import nn

from bns.core.errors import BnsError
from bns.core.plan import Action
from bns.core.route import Architecture
from bns.networks import timm_stages
from bns.networks.backbone import backbone_of
from bns.networks.blocks import PooledDropout
from bns.networks.build import load_network
from bns.networks.gate import MAX_SHARPNESS, Gate

TIMM = ["test_resnet", "test_vit", "test_convnext", "test_efficientnet", "mobilenetv3_small_050"]


@pytest.mark.parametrize(
    ("architecture", "parameters"),
    [(Architecture("mlp", 1, 28), 1_909_600), (Architecture("alexnet", 3, 32), 6_503_872)],
)
def test_the_papers_networks_have_hats_sizes(architecture, parameters):
    trunk = nn.Sequential(*backbone_of(architecture).stages())
    assert sum(parameter.numel() for parameter in trunk.parameters()) == parameters


@pytest.mark.parametrize("size", [32, 37, 64])
def test_alexnets_shortcuts_leave_its_function_unchanged(size):
    trunk = nn.Sequential(*backbone_of(Architecture("alexnet", 3, size)).stages()).eval()
    x = images = torch.rand(2, 3, size, size)
    for layer in trunk.modules():
        if isinstance(layer, nn.Conv2d):
            x = nn.functional.max_pool2d(layer(x).relu(), 2)
        elif isinstance(layer, nn.Linear):
            x = layer(x.flatten(1)).relu()
    torch.testing.assert_close(trunk(images), x)


@pytest.mark.parametrize("name", ["resnet18", "vit_tiny_patch16_224", *TIMM])
def test_a_timm_network_is_a_list_of_stages(name):
    model = timm_stages.create(name, 32).eval()
    images = torch.rand(2, 3, 32, 32)
    expected = model(timm_stages.standardise(model)(images))
    stages = timm_stages.cut(model)
    assert len(stages) >= 5
    torch.testing.assert_close(nn.Sequential(*stages)(images)[:, : expected.shape[1]], expected)


@pytest.mark.parametrize("name", TIMM)
def test_every_action_trains_on_timm_stages_and_reloads(name, fp32):
    bench = Bench(Architecture(name, 3, 32))
    bench.add("one")
    bench.add("two", seed=2)
    held_out = torch.from_numpy(bench.trainer().data.held_out.pixels) / 255
    for action in Action:
        sources = {Action.NEW: (), Action.FUSE: ("one", "two")}.get(action, ("one",))
        outcome = bench.run(bench.uniform(action, *sources, masked=True))
        logits = load_network(outcome.route, bench.weights.__getitem__)(held_out)
        trained = torch.from_numpy(outcome.logits_NC)
        torch.testing.assert_close(logits, trained, atol=0.01, rtol=0.01)


@pytest.mark.parametrize("name", ["vgg11", "hf-hub:someone/thing", "local-dir:/tmp"])
def test_other_networks_are_refused(name, monkeypatch):
    if not timm.is_model(name):
        monkeypatch.setattr(timm, "create_model", None)
    with pytest.raises(BnsError, match=r"cannot cut|no network"), torch.device("meta"):
        backbone_of(Architecture(name, 3, 32)).stages()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_small_networks_take_any_allowed_size(name):
    trunk = nn.Sequential(*backbone_of(Architecture(name, 3, 45)).stages()).eval()
    assert trunk(torch.rand(1, 3, 45, 45)).isfinite().all()


def test_pooled_dropout_drops_its_share_anew_each_time_and_keeps_the_layout():
    torch.manual_seed(0)
    dropout = PooledDropout(0.2)
    x = torch.ones(8, 16, 12, 12).contiguous(memory_format=torch.channels_last)
    first, second = dropout(x), dropout(x)
    assert first.unique().tolist() == [0, 1.25]
    assert float((first == 0).float().mean()) == pytest.approx(0.2, abs=0.02)
    assert float(((first == 0) & (second == 0)).float().mean()) == pytest.approx(0.04, abs=0.01)
    assert first.is_contiguous(memory_format=torch.channels_last)
    assert dropout.eval()(x) is x


def test_a_gate_is_eq_2_in_training_and_binary_afterwards():
    embedding = torch.tensor([-0.01, 0.002, 3.0])
    gate = Gate(embedding.clone())
    gate.anneal(0.5)
    sharpness = (MAX_SHARPNESS + 1 / MAX_SHARPNESS) / 2
    torch.testing.assert_close(gate(torch.ones(1, 3))[0], torch.sigmoid(sharpness * embedding))
    assert gate.eval()(torch.ones(1, 3)).tolist() == [[0, 1, 1]]
