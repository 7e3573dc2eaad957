import shutil

import numpy as np
import pytest
from shapes import answers, digits, files, pictures, write_folders

import bns
from bns.core.plan import PRETRAINED, Action
from bns.data import Survey
from bns.networks.backbone import PHOTO_NETWORK, choose_architecture
from bns.store import Store


def head_of(model, task):
    with Store(model.path).reading() as snapshot:
        return snapshot.task(task).version.route.head


@pytest.fixture
def model(tmp_path, events):
    return bns.Model(tmp_path / "model", listener=events.append)


@pytest.fixture
def vit(timm_folder):
    return {"network": timm_folder("test_vit"), "image_size": 32}


def trained_layers(events):
    return any(isinstance(one, bns.Candidate) and one.plan.trains_layers for one in events)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_pretrained_network_is_stored_once_and_then_needs_no_folder(
    tmp_path, name, force_plan, timm_folder
):
    folder = timm_folder(name)
    model = bns.Model(tmp_path / "model")
    options = {"network": folder, "image_size": 32, "effort": 0.2}
    model.learn(pictures("ab", side=32), "first", **options)
    assert model.evaluate(pictures("ab", seed=5, side=32)).accuracy == 1
    before, expected = model.inspect().stored_parameters, answers(model, "first")
    force_plan(Action.SHARE, PRETRAINED)
    second = model.learn(pictures("cd", seed=1, side=32), "second", **options)
    assert model.inspect().stored_parameters - before == second.added_parameters
    assert second.added_parameters == head_of(model, "second").weights.parameters
    shutil.rmtree(folder)
    assert answers(model, "first") == expected
    assert model.update(pictures("cd", seed=2, side=32), "second").accepted
    model.remove("first")
    model.remove("second")
    assert not [name for name in files(model.path) if name.endswith(".safetensors")]


@pytest.mark.parametrize(
    ("side", "grey", "network", "size"),
    [
        (32, False, "convnet", 32),
        (64, True, "convnet", 64),
        (64, False, PHOTO_NETWORK, 112),
        (500, True, PHOTO_NETWORK, 224),
    ],
)
def test_the_default_network_follows_the_images(side, grey, network, size):
    chosen = choose_architecture(Survey(grey=grey, side=side), None, None, "default")
    assert (chosen.network, chosen.size) == (network, size)


def test_a_size_at_which_a_vit_would_miss_the_edges_is_refused():
    with pytest.raises(bns.BnsError, match="that 14 divides, such as 154"):
        choose_architecture(Survey(grey=False, side=500), None, 160, "default")


def test_a_folder_needs_a_timm_configuration_however_it_was_saved(timm_folder):
    folder, survey = timm_folder("test_resnet"), Survey(grey=False, side=500)
    expected = choose_architecture(survey, str(folder), None, "default")
    config = folder / "config.json"
    config.write_text(config.read_text(), encoding="utf-8-sig")
    assert choose_architecture(survey, str(folder), None, "default") == expected
    for wrong in ("{", '{"model_type": "resnet"}'):
        config.write_text(wrong)
        with pytest.raises(bns.BnsError, match="not the configuration of a timm network"):
            choose_architecture(survey, str(folder), None, "default")


def test_a_timm_name_gets_the_tag_of_its_weights():
    survey = Survey(grey=False, side=500)
    assert choose_architecture(survey, "resnet18", None, "default").network == "resnet18.a1_in1k"
    with pytest.raises(bns.BnsError, match=r"resnet18\.tv_in1k"):
        choose_architecture(survey, "resnet18.typo", None, "default")


def test_effort_buys_adapters_even_for_a_task_that_kept_only_a_head(model, vit, events):
    model.learn(digits(range(10), 8), "task", **vit)
    assert not trained_layers(events)
    result = model.update(digits(range(10), 4, start=8), effort=3)
    assert result.accepted and trained_layers(events) and result.held_out_images == 120


def test_the_search_for_adapters_is_judged_by_folds_where_nothing_is_held_out(model, vit, events):
    assert model.learn(digits(range(10), 8), "task", effort=3, **vit).held_out_images == 80
    tried = [one for one in events if isinstance(one, bns.Candidate) and one.plan.trains_layers]
    assert len({one.round for one in tried}) > 1 and all(one.accuracy > 0 for one in tried)


def test_a_task_with_adapters_goes_on_training_them(model, vit, events, force_plan):
    force_plan(Action.SHARE_ADAPT, PRETRAINED)
    model.learn(digits(range(5), 6), "task", effort=0.2, **vit)
    events.clear()
    result = model.update(digits(range(5), 12, start=6), force=True)
    assert trained_layers(events)
    assert result.held_out_images == 60, "the old images have shaped its adapters"


def test_every_image_trains_the_head_and_judges_it(model, vit, monkeypatch, tmp_path):
    monkeypatch.setenv("BNS_ENCODER", str(tmp_path / "no encoder is needed"))
    images, labels = pictures("ab", 30)
    noise = images, np.random.default_rng(0).permutation(labels)
    learned, again = model.learn(noise, "task", effort=1.9, **vit), model.evaluate(noise)
    assert (learned.held_out_images, again.trained_on, again.held_out) == (60, 60, 0)
    assert learned.held_out_accuracy < 0.7 < 0.9 < again.accuracy

    model.report(tmp_path / "page.html")
    assert "Worst mistakes" in (tmp_path / "page.html").read_text()
    model.export(tmp_path / "out")
    assert not any(b'"hashes"' in content for content in files(tmp_path / "out").values())


def test_the_folds_keep_groups_whole(model, vit, tmp_path):
    rng = np.random.default_rng(0)
    subjects = rng.integers(0, 230, (40, 1, 16, 16)) + rng.integers(0, 8, (40, 3, 16, 16))
    for number, views in enumerate(subjects.astype(np.uint8)):
        folder = tmp_path / "data" / "ab"[number % 2]
        write_folders(folder, views, [f"subject{number}"] * 3)
    grouped = bns.ReadOptions(group="*/{group}/*")
    learned = model.learn(tmp_path / "data", "task", read=grouped, **vit)
    assert learned.held_out_images == 120 and learned.held_out_accuracy < 0.75


def test_a_val_part_is_not_trained_on(model, vit, tmp_path):
    write_folders(tmp_path / "data" / "train", *pictures("ab", 10))
    write_folders(tmp_path / "data" / "val", *pictures("ab", 4, seed=1))
    assert model.learn(tmp_path / "data", **vit).held_out_images == 28
    checked = model.evaluate(tmp_path / "data")
    assert (checked.part, checked.trained_on, checked.held_out) == ("val", 0, 8)


def test_one_image_of_each_class_cannot_be_cross_validated(model, vit):
    with pytest.raises(bns.BnsError, match="Every class has a single image"):
        model.learn(pictures("ab", 1), "task", **vit)
    assert model.learn(pictures("aab", 1), "task", **vit).held_out_images == 2


def test_an_update_is_judged_by_both_versions_out_of_fold_answers(model, vit):
    model.learn(digits([0, 1], 15), "task", **vit)
    images, labels = digits([0, 1], 30, start=15)
    assert model.update((images, labels[::-1])).refused
    result = model.update((images, labels))
    assert result.accepted and result.held_out_images == 90
    assert [one.held_out_images for one in result.comparison] == [15, 15]


def test_many_images_of_one_class_do_not_crowd_out_the_others(model, vit):
    unseen = digits([3, 5, 8], 60, start=110)
    model.learn(digits([3, 5, 8], 5), "task", **vit)
    before = model.evaluate(unseen).accuracy
    assert model.update(digits([3], 100, start=5)).accepted
    assert model.evaluate(unseen).accuracy > before - 0.03


def test_an_old_class_under_a_new_name_is_refused(model, vit):
    model.learn(pictures("ab", 15), "task", **vit)
    result = model.update(pictures(["a", "b2"], 60, seed=1))
    assert result.refused and "'b'" in result.reason


def test_a_head_keeps_what_it_learned_from_images_that_are_forgotten(model, vit, monkeypatch):
    for module in ("store.replay", "tasks.loading"):
        monkeypatch.setattr(f"bns.{module}.EXEMPLARS", 50)
    unseen = digits(range(10), 30, start=100)
    assert model.learn(digits(range(10), 60), "task", **vit).held_out_images == 600
    before = model.evaluate(unseen).accuracy
    assert model.update(digits(range(10), 2, start=60)).accepted
    assert model.evaluate(unseen).accuracy > before - 0.03


def test_a_few_images_gain_from_an_alike_task_and_not_from_one_that_only_shares_names(model, vit):
    few, unseen = digits(range(10), 3, start=80), digits(range(10), 30, start=100)
    model.learn(digits(range(10), 60), "many", **vit)
    alone = model.learn(few, "alone", sources=[], private=True, **vit)
    taught = model.learn(few, "taught", **vit)
    assert alone.transfer_gain is None and taught.plan.head_source == "many"
    assert taught.transfer_gain == pytest.approx(
        taught.held_out_accuracy - alone.held_out_accuracy, abs=0.1
    )
    scores = [model.evaluate(unseen, name).accuracy for name in ("alone", "taught")]
    assert scores[1] > scores[0] + 0.1

    assert model.update(digits(range(10), 1, start=83), "taught").accepted
    assert model.evaluate(unseen, "taught").accuracy > scores[0] + 0.1
    images, labels = digits(range(10), 3, start=90)
    assert model.learn((images, labels[::-1]), "renamed", **vit).plan.head_source is None


def striped(slants, each, seed):
    """Noisy stripes, which rise or fall to the right, or run level."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:32, :32]
    labels = [slant for slant in slants for _ in range(each)]
    across = {"rising": y + x, "falling": y - x, "level": y}
    waves = np.sin([(across[label] + rng.integers(8)) * np.pi / 4 for label in labels])
    return (128 + 80 * waves + rng.normal(0, 15, waves.shape)).astype(np.uint8), labels


@pytest.mark.parametrize(("other", "mirrored"), [("level", "rising"), ("falling", "falling")])
def test_effort_buys_only_the_mirror_images_that_do_no_harm(
    model, vit, events, monkeypatch, other, mirrored
):
    monkeypatch.setattr("bns.search.search._FEWEST_MISTAKES", 0)
    model.learn(striped(["rising", other], 20, 0), "task", effort=2, **vit)
    assert len({one.round for one in events if isinstance(one, bns.Candidate)}) == 3
    assert not trained_layers(events)
    images = striped(["rising"], 10, 1)[0]
    assert {*model.predict(images).labels} == {"rising"}
    answers = model.predict(images[..., ::-1])
    assert {*answers.labels} == {mirrored} and answers.probabilities.max(1).min() > 0.8
