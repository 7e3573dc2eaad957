import pytest
from shapes import QUICK, answers, files, pictures

import bns
from bns.core.plan import Action


def test_a_task_keeps_its_place_its_answers_and_its_heirs(taught, force_plan):
    taught.update(pictures("ab", 4, seed=5), effort=0.1)
    force_plan(Action.SHARE, "first")
    taught.learn(pictures("cd", seed=1), "second", sources=["first"], **QUICK)
    before = answers(taught, "first")
    assert taught.rename("first", to="oldest").version == 2
    oldest, second = taught.inspect().tasks
    assert (oldest.name, second.ancestors, second.plan.sources) == ("oldest", *[("oldest",)] * 2)
    assert taught.history("oldest")[-1].sources == ("oldest",)
    assert answers(taught, "oldest") == before and taught.heirs("oldest") == ("second",)
    assert not [name for name, text in files(taught.path).items() if b'"first"' in text]


def test_a_class_is_renamed_in_a_version_that_learns_on(taught):
    images, labels = pictures("ab", 4, seed=5)
    before = answers(taught, None)
    taught.threshold(recall={"a": 0.95})
    renamed = taught.rename(classes={"a": "b", "b": "a"})
    assert (renamed.classes, renamed.merged, renamed.version) == (("b", "a"), (), 3)
    assert answers(taught, None) == before and taught.predict(images).labels == labels[::-1]
    assert taught.inspect().tasks[0].thresholds[0].name == "b"
    assert taught.update((images, labels[::-1]), effort=0.1).accepted
    taught.rollback(to=1)
    assert taught.predict(images).labels == labels


@pytest.mark.parametrize("network", ["convnet", "test_vit"])
def test_classes_merge_without_their_images(tmp_path, network, timm_folder):
    model = bns.Model(tmp_path / "model")
    vit = {"network": timm_folder(network), "image_size": 32} if "test" in network else {}
    model.learn(pictures("abc", 50), "bands", **QUICK | vit)
    merged = model.rename(to="two", classes={"a": "outer", "c": "outer"})
    assert (merged.classes, merged.merged) == (("b", "outer"), ("outer",))
    images = pictures("abc", 5, seed=1)[0]
    assert model.predict(images, "two").labels == ["outer"] * 5 + ["b"] * 5 + ["outer"] * 5
    again = pictures("abc", 50)[0], ["outer"] * 50 + ["b"] * 50 + ["outer"] * 50
    assert "already learned" in model.update(again).reason


@pytest.mark.parametrize(
    ("asked", "told"),
    [
        ({"to": "second"}, "already has a task"),
        ({"to": "all"}, "reserved"),
        ({"to": "new", "classes": {"c": "d"}}, "no class 'c'"),
        ({"classes": {"a": " "}}, "cannot name a class"),
        ({"classes": {"a": "b"}}, "single class"),
        ({}, "No name would change"),
    ],
)
def test_a_bad_request_changes_nothing(taught, asked, told):
    if asked.get("to") == "second":
        taught.learn(pictures("cd", seed=1), "second", **QUICK)
    before = files(taught.path)
    with pytest.raises(bns.BnsError, match=told):
        taught.rename("first", **asked)
    assert files(taught.path) == before
