"""`predict` over several tasks. Routes are built without a search, to fix what they share."""

import gc
import pickle
import shutil
import weakref
from collections import Counter
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
import torch
from shapes import pictures

import bns
from bns.core.images import HASH_DTYPE, Images
from bns.core.plan import PRETRAINED, Action, Choice, Materials, Plan, Source
from bns.core.route import Architecture
from bns.data import stream_images
from bns.inference import kernels
from bns.networks.backbone import backbone_of
from bns.networks.build import build_network, capture_route, load_network, load_trunk
from bns.networks.familiarity import fit_familiarity
from bns.networks.network import Position
from bns.store import Snapshot, Store
from bns.store.replay import SplitIndex, save_images, save_replay
from bns.training.hardware import place, seeded
from bns.training.inference import infer

CPU = torch.device("cpu")
CONVNET, MLP = Architecture("convnet", 3, 16), Architecture("mlp", 1, 20)


def resized(images, architecture):
    return next(stream_images(list(images), architecture.image_format)).pixels


def add_task(model, name, bands, architecture, shared=0, source=None, folder=None, landmarks=None):
    """An untrained task that shares its first layers, and adapts the rest of its source's."""
    images, labels = pictures(bands, 12, seed=len(name))
    with Store(model.path).writing() as change, seeded(len(change.names)):
        settings, sources, depth = change.settings, (), backbone_of(architecture).depth
        if folder:
            settings = backbone_of(architecture).provide(settings, change.put, str(folder))
            (origin,) = settings.sources(architecture)
            sources, source = (origin,), PRETRAINED
        elif source:
            sources = (Source(source, change.task(source).version.route.layers, None),)
        rest = Choice(Action.SHARE_ADAPT, (source,)) if source else Choice(Action.NEW)
        plan = Plan((Choice(Action.SHARE, (source,)),) * shared + (rest,) * (depth - shared))
        classes = (*bands, "other")
        materials = Materials(architecture, classes, sources, 0.5, 0.25)
        network = build_network(plan, materials, change.arrays)
        for parameter in network.parameters():
            if parameter.requires_grad:
                parameter.data += 0.01 * torch.randn_like(parameter)
        route, fresh = capture_route(network, plan, materials)
        for arrays in fresh.values():
            change.put(arrays)

        signature = {"features": np.zeros(512, np.float32)}
        if landmarks:
            trunk = torch.nn.Sequential(*load_trunk(architecture, origin.layers, change.arrays))
            pixels = resized(pictures(landmarks, 12)[0], architecture)
            signature["landmarks"] = infer(trunk.eval(), pixels, CPU).astype(np.float16)
        hashes = np.array([f"{row:032}" for row in range(len(labels))], HASH_DTYPE)
        kept = Images(resized(images, architecture), np.array(labels, object), hashes)
        index = SplitIndex(hashes, kept.labels, np.arange(len(labels)) == 0)
        sides = kept.take(~index.held_out), kept.take(index.held_out)
        memory = save_replay(
            change, index, save_images(change, sides), classes, change.put(signature)
        )
        first = change.task("first")
        version = replace(first.version, plan=plan, route=route, memory=memory, per_class=())
        features_NF = torch.rand(8, backbone_of(architecture).shapes[-1].outputs)
        familiarity = change.put(fit_familiarity(features_NF, np.arange(8), features_NF[:0]))
        version = replace(version, familiarity=familiarity)
        change.commit(tasks=[replace(first, name=name, versions=(version,))], settings=settings)


def alone(model, task, images):
    with Store(model.path).reading() as snapshot:
        route = snapshot.task(task).version.route
        network = place(load_network(route, snapshot.arrays), CPU)
    return infer(lambda x: network(x).softmax(1), resized(images, route.architecture), CPU)


def spy(monkeypatch, owner, method):
    calls, original = [], getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *given: calls.append(given) or original(*given))
    return calls


@pytest.fixture
def notes():
    return []


@pytest.fixture
def taught(taught, notes):
    return bns.Model(taught.path, listener=lambda note: notes.append(note.text))


@pytest.fixture(params=["mkl", "onednn"])
def either_kernels(request, monkeypatch):
    """Whichever this processor would get."""
    if request.param == "onednn" and not kernels._has_onednn():
        pytest.skip("PyTorch was built without oneDNN")
    usual = kernels._onednn_is_quicker
    monkeypatch.setattr(
        kernels, "_onednn_is_quicker", lambda bf16: usual(bf16) if bf16 else request.param != "mkl"
    )
    return request.param


@pytest.mark.parametrize("network", ["test_resnet", "test_vit"])
def test_all_and_auto_answer_exactly_as_each_task_alone(
    taught, timm_folder, network, either_kernels
):
    folder, pretrained = timm_folder(network), Architecture(f"{network}.local-0", 3, 80)
    add_task(taught, "grey", "b", MLP)
    add_task(taught, "top", "c", pretrained, shared=3, folder=folder)
    add_task(taught, "deeper", "d", pretrained, shared=1, folder=folder)
    images = pictures("abcd", 17, seed=8)[0][np.random.default_rng(0).permutation(68)]
    every, routed = taught.predict(images, "all"), taught.predict(images, "auto")
    assert list(every) == ["first", "grey", "top", "deeper"]
    for task, answers in every.items():
        named = bns.Model(taught.path).predict(images[::-1][:21], task)
        assert answers.probabilities[::-1][:21].tobytes() == named.probabilities.tobytes()
        np.testing.assert_allclose(answers.probabilities, alone(taught, task, images), atol=1e-5)
    assert len(set(routed.tasks)) >= 3
    for row, task in enumerate(routed.tasks):
        assert np.array_equal(routed.probabilities[row], every[task].probabilities[row])
        assert routed[row] == every[task][row]
    assert taught.predict(images[5:9], "auto").tasks == routed.tasks[5:9]


def test_shared_layers_are_read_and_computed_once(taught, monkeypatch):
    add_task(taught, "head", "c", CONVNET, shared=4, source="first")
    add_task(taught, "top", "d", CONVNET, shared=3, source="first")
    reads, runs = spy(monkeypatch, Snapshot, "arrays"), spy(monkeypatch, Position, "forward")
    taught.predict(pictures("ab", 2)[0], "all")
    assert set(Counter(digest for _, digest in reads).values()) == {1}
    layers = [position for position, x in runs if len(x) > 1]
    assert len(layers) == 4 + 1
    weights = [next(position.body.parameters()).data_ptr() for position in layers]
    assert len(set(weights)) == 4


def test_dense_layers_are_held_once_in_either_layout(taught, monkeypatch, either_kernels):
    add_task(taught, "grey", "b", MLP)
    add_task(taught, "adapted", "c", MLP, source="grey")
    runs = spy(monkeypatch, Position, "forward")
    for task in "grey", "adapted":
        taught.predict(pictures("ab", 1)[0], task)
    layers = [position for position, x in runs if len(x) > 1]
    weights = [p for layer in layers for p in layer.body.parameters() if p.ndim == 2]
    assert {weight.is_mkldnn for weight in weights} == {either_kernels == "onednn"}
    address = torch.ops.mkldnn.data_ptr if either_kernels == "onednn" else torch.Tensor.data_ptr
    assert (len(weights), len(set(map(address, weights)))) == (6, 3)


def test_a_large_image_is_not_padded(taught, monkeypatch):
    add_task(taught, "large", "c", Architecture("convnet", 3, 72))
    runs = spy(monkeypatch, Position, "forward")
    bns.Model(taught.path, device="cpu").predict(pictures("a", 1)[0], "large")
    assert {len(x) for _, x in runs} == {1}


@pytest.mark.parametrize("native", [False, True])
def test_fast_is_near_and_depends_on_no_neighbour(taught, timm_folder, monkeypatch, native):
    vit = Architecture("test_vit.local-0", 3, 80)
    add_task(taught, "vit", "c", vit, shared=3, folder=timm_folder("test_vit"))
    add_task(taught, "grey", "b", MLP)
    monkeypatch.setattr("bns.training.hardware.has_bf16", lambda device: native)
    images = pictures("abcd", 5, seed=8)[0]
    fast, exact = (taught.predict(images, "all", fast=fast) for fast in (True, False))
    for task, answers in fast.items():
        change = abs(answers.probabilities - exact[task].probabilities).max()
        assert 0 < change < 0.05 if native else change == 0
        some = taught.predict(images[[17, 3]], task, fast=True)
        assert np.array_equal(some.probabilities, answers.probabilities[[17, 3]])


def test_batches_come_as_they_are_read_and_outlast_their_task(taught):
    images = pictures("ab", 50, seed=8)[0]
    expected, endless = taught.predict(images), cycle(images)
    batches = taught.predict_batches(endless)
    bns.Model(taught.path).remove("first")
    assert [*next(batches), *next(batches)][:100] == list(expected)
    with pytest.raises(bns.ModelError, match="no task"):
        taught.predict(images, "first")


def test_auto_keeps_its_landmarks_until_a_task_changes(taught, monkeypatch):
    add_task(taught, "second", "c", CONVNET)
    images = list(pictures("acd", 1, seed=8)[0])
    first = taught.predict(images, "auto")
    reads = spy(monkeypatch, Snapshot, "arrays")
    assert taught.predict(images, "auto").tasks == first.tasks and not reads
    add_task(taught, "third", "d", CONVNET)
    assert taught.predict(images, "auto").tasks == ["first", "second", "third"]
    bns.Model(taught.path).remove("second")
    assert "second" not in taught.predict(images, "auto").tasks


def test_auto_finds_the_task_among_small_networks(taught, notes, tmp_path):
    add_task(taught, "grey", "c", MLP)
    add_task(taught, "larger", "d", Architecture("convnet", 3, 24))
    (tmp_path / "broken.png").write_text("no image")
    routed = taught.predict([*pictures("abcd", 20, seed=8)[0], tmp_path / "broken.png"], "auto")
    assert routed.tasks[:40] == ["first"] * 40 and routed.tasks[-1] is None
    # The trunk that routes has never seen the other tasks' bands, so it may miss a few.
    assert routed.tasks[40:60].count("grey") > 14 and routed.tasks[60:].count("larger") > 14
    assert routed.labels[:40] == list("a" * 20 + "b" * 20) and routed[-1].error
    assert not any(routed.alike) and not notes


def test_auto_says_which_tasks_are_too_alike(taught, notes):
    add_task(taught, "twin", "ab", CONVNET)
    add_task(taught, "apart", "cd", CONVNET)
    routed = taught.predict(pictures("ac", 4, seed=8)[0], "auto")
    for task, alike in zip(routed.tasks[:4], routed.alike[:4], strict=True):
        assert {task, *alike} == {"first", "twin"}
    assert (routed.tasks[4:], routed.alike[4:]) == (["apart"] * 4, [()] * 4)
    (note,) = notes
    assert "'first'" in note and "'twin'" in note and "'apart'" not in note
    assert len(list(taught.predict_batches(pictures("a", 70)[0], "auto"))) > 1
    assert len(notes) == 2


def test_auto_uses_stored_landmarks_only_if_the_judge_made_them(taught, notes, timm_folder):
    folder = timm_folder("test_resnet")
    usual, larger = (Architecture("test_resnet.local-0", 3, size) for size in (32, 48))
    # Each task's landmarks show other images than it remembers, so the picks tell which were used.
    add_task(taught, "one", "a", usual, shared=5, folder=folder, landmarks="b")
    add_task(taught, "other", "b", usual, shared=5, folder=folder, landmarks="a")
    add_task(taught, "larger", "c", larger, shared=5, folder=folder, landmarks="a")
    taught.remove("first")
    shutil.rmtree(folder)
    assert taught.predict([*pictures("abc", 1)[0]], "auto").tasks == ["other", "one", "larger"]
    assert notes[0].startswith("To recognise 'larger',")


def test_an_export_needs_no_routing_alone_and_is_refused_among_others(taught, tmp_path):
    images = pictures("ab", 1, seed=8)[0]
    taught.export(tmp_path / "export", familiarity=True)
    exported = bns.Model(tmp_path / "export")
    routed = exported.predict(images, "auto")
    assert routed.tasks == ["first"] * 2 and list(routed) == list(taught.predict(images))
    add_task(exported, "later", "cd", CONVNET)
    with pytest.raises(bns.ModelError, match="cannot recognise 'first'"):
        exported.predict(images, "auto")


def test_an_unsure_image_keeps_its_probability_and_its_ranking(taught):
    add_task(taught, "vague", "cd", CONVNET)
    images = pictures("abcd", 2, seed=8)[0]
    plain = taught.predict(images, "vague")
    bar = sorted(row.probability for row in plain)[3]
    picky = taught.predict(images, "vague", top=2, min_probability=bar)
    assert picky.labels.count(None) == 3
    for row, before, top, chances in zip(picky, plain, picky.top, plain.probabilities, strict=True):
        assert row == (before if before.probability >= bar else before._replace(label=None))
        assert top[0] == (before.label, before.probability)
        assert [guess.probability for guess in top] == sorted(chances, reverse=True)[:2]


def test_a_network_stays_loaded_and_follows_the_folder(taught, monkeypatch):
    images = pictures("ab", 2, seed=8)[0]
    first = taught.predict(images)
    reads = spy(monkeypatch, Snapshot, "arrays")
    assert list(taught.predict(images)) == list(first) and not reads
    other = bns.Model(taught.path)
    other.update(pictures("bc", seed=2), effort=0.1)
    assert taught.predict(images).classes == ("a", "b", "c")
    assert list(taught.predict(images)) == list(pickle.loads(pickle.dumps(other)).predict(images))


def test_a_models_networks_are_freed_with_it_without_the_collector(taught, monkeypatch):
    runs = spy(monkeypatch, Position, "forward")
    model = bns.Model(taught.path)
    model.predict(pictures("ab", 1)[0])
    layers = [weakref.ref(position) for position, _ in runs]
    gc.disable()
    try:
        runs.clear()
        del model
        assert layers and not any(layer() for layer in layers)
    finally:
        gc.enable()


def test_a_full_gpu_is_not_called_damage(taught, monkeypatch):
    def full(module, device):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("bns.inference.predictor.place", full)
    with pytest.raises(torch.OutOfMemoryError):
        taught.predict(pictures("ab", 1)[0])
