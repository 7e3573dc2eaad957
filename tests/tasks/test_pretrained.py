import shutil

import pytest
from shapes import answers, digits, files, pictures

import bns
from bns.core.plan import PRETRAINED, Action
from bns.data import Survey
from bns.networks.backbone import PHOTO_NETWORK, choose_architecture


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
    assert model.inspect().stored_parameters - before == second.added_parameters < 1000
    shutil.rmtree(folder)
    assert answers(model, "first") == expected
    assert model.update(pictures("cd", seed=2, side=32), "second").accepted
    model.remove("first")
    model.remove("second")
    assert not [name for name in files(model.path) if name.endswith(".safetensors")]


@pytest.mark.parametrize(
    ("side", "network", "size"),
    [(28, "convnet", 32), (64, "convnet", 64), (500, PHOTO_NETWORK, 154)],
)
def test_the_default_network_follows_the_images(side, network, size):
    chosen = choose_architecture(Survey(grey=False, side=side), None, None, "default")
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


def test_a_task_that_kept_only_a_head_gets_adapters_when_more_images_need_them(
    tmp_path, timm_folder
):
    model = bns.Model(tmp_path / "model")
    first = model.learn(digits([0, 1], 3), "task", network=timm_folder("test_vit"), image_size=32)
    assert not first.plan.trains_layers
    result = model.update(digits(range(10), 60, start=3), effort=4)
    assert result.accepted and result.plan.choices[-1].action is Action.SHARE_ADAPT
