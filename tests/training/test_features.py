import pytest
import torch
from torch import nn

from bns.core.spill import NoRoomError, allocate
from bns.training import features
from bns.training.features import Features, View, fits
from bns.training.recipe import Augmentation

PIXELS = torch.randint(256, (300, 3, 8, 8), generator=torch.Generator().manual_seed(0)).byte()
VIEW = View("train", Augmentation(shift=1))


@pytest.fixture
def layers():
    """Three layers, each counting the rows that it has seen."""

    def count(layer, inputs, output):
        layer.seen += len(output)

    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 3, 3, padding=1) for _ in range(3)]
    for layer in layers:
        layer.seen = 0
        layer.register_forward_hook(count)
    return layers


def ask(cache, layers, depth, rows=300):
    return cache.outputs(layers[:depth], "abc"[:depth], PIXELS[:rows], VIEW)


@pytest.mark.parametrize("trunk", [0, 1, 2])
@pytest.mark.parametrize("limits", [{}, {"BNS_MEMORY_GB": "0"}, {"BNS_CACHE_GB": "0.0002"}])
def test_outputs_depend_on_no_limit_and_no_earlier_request(layers, monkeypatch, limits, trunk):
    requests = [(3, 128), (3, 200), (2, 140), (1, 300), (3, 300), (2, 256), (3, 200), (2, 5)]
    expected = [ask(Features(), layers, *request) for request in requests]
    for name, value in limits.items():
        monkeypatch.setenv(name, value)
    cache = Features(trunk)
    for request, fresh in zip(requests, expected, strict=True):
        outputs = ask(cache, layers, *request)
        assert torch.equal(outputs, fresh)
        assert outputs.is_contiguous(memory_format=torch.channels_last)


def test_each_row_passes_the_trunk_once_with_no_memory_to_spare(layers, monkeypatch):
    monkeypatch.setenv("BNS_MEMORY_GB", "0")
    cache = Features(trunk_depth=1)
    for request in (3, 128), (3, 300), (2, 300), (1, 300), (3, 256), (1, 128):
        ask(cache, layers, *request)
    assert [layer.seen for layer in layers] == [300, 600, 300]


def test_old_outputs_give_way_on_a_full_disk(layers, monkeypatch):
    cache = Features()
    ask(cache, layers, 3)

    def only_if_empty(shape):
        if cache._outputs:
            raise NoRoomError
        return allocate(shape)

    monkeypatch.setattr(features, "allocate", only_if_empty)
    assert len(ask(cache, layers, 1)) == 300


def test_fits_follows_the_limit(monkeypatch):
    monkeypatch.setenv("BNS_CACHE_GB", "2")
    assert fits(2 << 30) and not fits((2 << 30) + 1) and not fits(1 << 30, torch.device("mps"))


def test_the_trunks_outputs_get_no_room_unless_they_fit_the_cache(layers, monkeypatch):
    sizes = []
    monkeypatch.setenv("BNS_CACHE_GB", "0.00001")
    monkeypatch.setattr(features, "allocate", lambda shape: sizes.append(shape) or allocate(shape))
    ask(Features(trunk_depth=1), layers, 3)
    assert len(sizes) == 1
