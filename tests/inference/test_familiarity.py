import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from shapes import QUICK, SIDE, files, pictures

import bns
from bns.networks.familiarity import FOLDS, Familiarity, fit_familiarity
from bns.store import Store
from bns.store.replay import ReplayBuffer

FIXTURES = Path(__file__).parents[1] / "fixtures"
STRANGE = np.stack([np.zeros((SIDE, SIDE)), np.indices((SIDE, SIDE))[1] % 4 * 85]).astype(np.uint8)


@pytest.mark.parametrize(("images", "least", "most"), [(12, 0.01, 0.09), (400, 0.03, 0.06)])
def test_a_twentieth_of_unseen_images_are_unfamiliar(images, least, most):
    torch.manual_seed(0)
    spread_F, shares = torch.linspace(1, 0.05, 60), []
    for _ in range(4000 // images):
        train_NF, unseen_NF = (1 + torch.randn(n, 60) * spread_F for n in (images, 500))
        arrays = fit_familiarity(train_NF, np.arange(images) % FOLDS, train_NF[:0])
        shares.append(float((Familiarity(arrays)(unseen_NF) < 0.05).float().mean()))
    assert least < np.mean(shares) < most


def test_what_is_stored_gives_no_image_back():
    features_NF = torch.randn(12, 60, generator=torch.Generator().manual_seed(0))
    arrays = fit_familiarity(features_NF, np.arange(12) % FOLDS, features_NF[:0])
    assert len(arrays["directions"]) + 1 <= 12 / 4
    assert fit_familiarity(features_NF[:3], np.arange(3), features_NF[:0]) is None


def test_unknown_leaves_strange_images_without_a_label(taught):
    images = np.concatenate([STRANGE, pictures("ab", 50, seed=7)[0]])
    plain, strict = taught.predict(images), taught.predict(images, unknown=True)
    assert None not in plain.labels and strict.labels[:2] == [None, None]
    assert strict.labels.count(None) == plain.unfamiliar < 20
    assert [row.familiarity for row in plain] == [row.familiarity for row in strict]
    assert [taught.predict([image])[0] for image in images[:9]] == [
        row._replace(path="images[0]") for row in list(plain)[:9]
    ]


def test_auto_can_find_that_no_task_fits(taught):
    taught.learn(pictures("cd", 40, seed=1), "second", **QUICK)
    images = np.concatenate([STRANGE, pictures("ac", 10, seed=7)[0]])
    assert None not in taught.predict(images, "auto").tasks
    found = taught.predict(images, "auto", unknown=True, top=2)
    assert found.tasks[:2] == found.labels[:2] == [None, None] and len(found.top[0]) == 2
    assert found.tasks.count("first") > 6 and found.tasks.count("second") > 6


def test_an_exported_folder_keeps_it_if_asked(taught, tmp_path):
    taught.export(tmp_path / "alone", familiarity=True)
    assert list(bns.Model(tmp_path / "alone").predict(STRANGE)) == list(taught.predict(STRANGE))


def test_labels_do_without_its_file(taught):
    with Store(taught.path).reading() as snapshot:
        digest = snapshot.task("first").version.familiarity
    next(taught.path.rglob(f"{digest}*")).unlink()
    assert taught.predict(STRANGE)[0].familiarity is None
    with pytest.raises(bns.DamagedFileError):
        taught.predict(STRANGE, unknown=True)


@pytest.mark.parametrize("name", ["format-1", "format-1-pretrained"])
def test_an_old_task_gets_it_from_what_it_remembers(tmp_path, name):
    model = bns.Model(shutil.copytree(FIXTURES / name, tmp_path / "model"))
    for task in model.inspect().tasks:
        with Store(model.path).reading() as snapshot:
            own = ReplayBuffer(snapshot).images(snapshot.task(task.name))[1].pixels
        found = model.predict([*STRANGE, *own], task.name, unknown=True)
        assert found.labels[:2] == [None, None] and found.unfamiliar - 2 <= len(own) / 4
    assert files(model.path) == files(FIXTURES / name)
