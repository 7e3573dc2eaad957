"""The logic around a CUDA graph, on a CPU. tests/gpu has the real thing."""

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn.functional import cross_entropy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bns.core.errors import BnsError
from bns.networks.blocks import PooledDropout
from bns.training import fit as fitting
from bns.training import graphs, hardware, objective
from bns.training.anchor import Anchor
from bns.training.batches import batches
from bns.training.recipe import Recipe

CPU = torch.device("cpu")
IMAGES, BATCH, EPOCHS = 22, 6, 6
"""An epoch has two batches of 6 and two of 5."""


def memory(tensor):
    return tensor.untyped_storage().data_ptr()


class Tape(TorchDispatchMode):
    """Like a graph, it repeats kernels on the same memory with the same numbers, and no Python."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        given = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        self.overwritten += [(x.data, x.clone()) for x in given]
        result = kernel(*args, **kwargs or {})
        if not kernel.is_view:
            # Aliases, since autograd copies a gradient that anything else refers to.
            made = [x.data if torch.is_tensor(x) else None for x in tree_leaves(result)]
            self.calls.append((kernel, args, kwargs or {}, made))
        return result

    def undo(self):
        """Recording a graph computes nothing."""
        for tensor, before in reversed(self.overwritten):
            if 0 not in tensor.stride():
                tensor.copy_(before)
        for _, args, _, made in self.calls:
            given = {memory(x) for x in tree_leaves(args) if torch.is_tensor(x)}
            for tensor in made:
                if (
                    tensor is not None
                    and tensor.is_floating_point()
                    and memory(tensor) not in given
                ):
                    tensor.fill_(torch.nan)

    @torch.no_grad()
    def replay(self):
        for kernel, args, kwargs, made in self.calls:
            for old, new in zip(made, tree_leaves(kernel(*args, **kwargs)), strict=True):
                if old is not None and memory(old) != memory(new):
                    old.copy_(new)


class TapeRecorder:
    def __init__(self, waits=False):
        self.waits, self.rehearsals, self.tapes = waits, 0, 0

    def rehearse(self, work):
        self.rehearsals += 1
        work()
        return not self.waits

    def record(self, work):
        self.tapes += 1
        draws = torch.get_rng_state()
        with Tape() as tape:
            work()
        tape.undo()
        torch.set_rng_state(draws)
        return tape.replay


@pytest.fixture
def train(monkeypatch):
    def train(recorder, optimiser="sgd", dropout=nn.Dropout, annealed=False, replayable=True):
        monkeypatch.setattr(fitting, "recorder_for", lambda device: recorder)
        torch.manual_seed(0)
        layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), dropout(0.3), nn.Flatten()
        network = hardware.place(nn.Sequential(*layers, nn.Linear(16, 3)), CPU)
        pixels, targets = torch.randn(IMAGES, 1, 4, 4), torch.arange(IMAGES) % 3
        recipe = Recipe(
            epochs=EPOCHS, batch=BATCH, rate=0.05, optimiser=optimiser, max_gradient_norm=1.0
        )
        anchor, steps = Anchor(network[0].parameters(), 0.1), []

        def adjust_gradients(step):
            anchor.pull(step)
            if step % 5 == 4:
                network[1].bias.grad = None

        def objective(x, y):
            return cross_entropy(network(x) * (1 + annealed * len(steps) / 10), y)

        fitting.fit(
            network,
            batches(lambda epoch: pixels, targets, recipe),
            recipe,
            recipe.steps(IMAGES),
            loss=objective,
            adjust_gradients=adjust_gradients,
            after_step=steps.append,
            replayable=replayable,
        )
        assert steps == list(range(recipe.steps(IMAGES)))
        return {name: tensor.tolist() for name, tensor in network.state_dict().items()}

    return train


@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
@pytest.mark.parametrize("bf16", [False, True])
def test_replayed_training_equals_eager_training(train, optimiser, bf16, monkeypatch):
    monkeypatch.setattr(hardware, "has_bf16", lambda device: bf16)
    recorder = TapeRecorder()
    assert train(recorder, optimiser) == train(None, optimiser)
    assert (recorder.tapes, recorder.rehearsals) == (2, 2 * graphs.WARM_UP_STEPS)


@pytest.mark.parametrize("impurity", [{"annealed": True}, {"dropout": PooledDropout}])
def test_a_number_from_the_host_is_frozen_so_replay_must_be_asked_for(train, impurity):
    eager = train(None, **impurity)
    assert train(TapeRecorder(), **impurity) != eager
    assert train(TapeRecorder(), replayable=False, **impurity) == eager


def test_a_loss_that_waits_for_the_device_is_never_recorded(train):
    recorder = TapeRecorder(waits=True)
    assert train(recorder) == train(None)
    assert recorder.tapes == 0


def test_dropout_on_cuda_draws_nothing_on_the_host():
    with FakeTensorMode(), Tape() as tape:
        PooledDropout(0.5)(torch.empty(4, 8, device="cuda"))
    random = [call for call in tape.calls if torch.Tag.nondeterministic_seeded in call[0].tags]
    assert [made[0].device.type for *_, made in random] == ["cuda"]


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_loss_for_a_gpu_is_pytorchs_without_its_wait(smoothing):
    torch.manual_seed(0)
    given = torch.randn(7, 3), torch.arange(7) % 3, torch.tensor([1.0, 4.0, 0.5]), smoothing
    values, waits = [], []
    for function in (objective.weighted_cross_entropy, objective._without_waiting):
        with torch.autograd.profiler.profile() as profile:
            values.append(function(*given))
        kernels = {event.name for event in profile.function_events}
        waits.append(bool(kernels & {"aten::masked_select", "aten::nonzero", "aten::item"}))
    torch.testing.assert_close(*values)
    assert waits == [smoothing > 0, False]


@pytest.mark.parametrize(
    ("device", "switch", "used"),
    [("cuda", None, False), ("cuda", "0", False), ("cuda", "1", True), ("cpu", "1", False)],
)
def test_graphs_are_for_cuda_and_only_on_request(device, switch, used, monkeypatch):
    monkeypatch.setattr(graphs, "_side_stream", lambda device: None)
    monkeypatch.delenv("BNS_CUDA_GRAPHS", raising=False)
    if switch:
        monkeypatch.setenv("BNS_CUDA_GRAPHS", switch)
    assert (graphs.recorder_for(torch.device(device)) is not None) == used


def test_a_seed_reaches_the_gpus_generator_and_is_undone(monkeypatch):
    gpu = torch.Generator().manual_seed(1)
    monkeypatch.setattr(torch.cuda, "default_generators", (gpu,))
    before = [gpu.get_state(), torch.get_rng_state()]
    with hardware.seeded(7):
        drawn = [torch.rand(3, generator=gpu), torch.rand(3)]
    expected = torch.rand(3, generator=torch.Generator().manual_seed(7))
    torch.testing.assert_close(drawn, [expected, expected])
    torch.testing.assert_close([gpu.get_state(), torch.get_rng_state()], before)


def test_a_gpu_that_is_found_but_does_not_work_is_named(monkeypatch):
    found = torch.device("cuda:99")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: found)
    with pytest.raises(BnsError, match=r"'cuda:99' is present but does not work.*`device`"):
        hardware.choose_device()
