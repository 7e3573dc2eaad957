import pytest
import torch

from bns.networks.cross_fit import cross_fit, over_rows
from bns.networks.patch_head import MEMBERS, PatchHead
from bns.training.hardware import seeded
from bns.training.recipe import Recipe

PATCHES, WIDTH = 16, 8
RECIPE = Recipe(epochs=15, batch=8, rate=1e-2, optimiser="adam")


def fitted(pooled, patches, targets, folds=None):
    """The head, and its out-of-fold logits."""
    folds = torch.arange(len(targets)) // 2 % MEMBERS if folds is None else folds
    with seeded(0):
        head, features = PatchHead(pooled.shape[1], WIDTH, 2), torch.cat([pooled, patches], 1)
        known = features.half(), targets, folds, torch.zeros(len(targets), dtype=torch.bool)
        return head, cross_fit(head, *known, RECIPE, lambda done: None)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_an_images_label_has_no_say_in_its_folds_answers():
    pooled, patches = noise(40, 50), noise(40, PATCHES * WIDTH, seed=1)
    targets, folds = torch.arange(40) % 2, torch.arange(40) // 2 % MEMBERS
    changed = torch.where(folds == 3, 1, targets)
    before, after = (fitted(pooled, patches, one)[1] for one in (targets, changed))
    assert torch.equal(before[folds == 3], after[folds == 3])
    assert not torch.allclose(before[folds != 3], after[folds != 3], atol=0.1)


def test_a_mark_on_any_one_patch_is_found():
    targets, patches = torch.arange(200) % 2, noise(200, PATCHES, WIDTH)
    patches[torch.arange(200), torch.arange(200) // 2 % PATCHES, 0] += 6 * targets
    logits = fitted(noise(200, 4, seed=1), patches.flatten(1), targets)[1]
    assert (logits.argmax(1) == targets).float().mean() > 0.9


@pytest.mark.parametrize("features", [10, 300])
def test_pooled_features_are_fitted_whether_or_not_they_outnumber_the_images(features):
    targets = torch.arange(200) % 2
    pooled = 50 + noise(200, features) * 0.1 + 0.2 * targets[:, None]
    head, logits = fitted(pooled[:100], torch.zeros(100, PATCHES * WIDTH), targets[:100])
    unseen = over_rows(head, torch.cat([pooled[100:], torch.zeros(100, PATCHES * WIDTH)], 1))
    assert torch.equal(torch.cat([logits, unseen]).argmax(1), targets)


def test_a_rare_class_that_overlaps_a_common_one_is_mostly_found():
    targets = (torch.arange(840) < 40).long()
    patches = (noise(840, 1, WIDTH) + 0.7 * targets[:, None, None]).expand(-1, PATCHES, -1)
    answers = fitted(patches[:, 0], patches.flatten(1), targets)[1].argmax(1)
    assert min((answers == targets)[targets == c].float().mean() for c in (0, 1)) >= 0.5


def test_images_that_are_all_of_one_fold_still_give_a_head():
    targets = torch.arange(20) % 2
    pooled, patches = noise(20, 5) + 9 * targets[:, None], noise(20, PATCHES * WIDTH)
    head = fitted(pooled, patches, targets, folds=torch.zeros(20, dtype=torch.long))[0]
    assert torch.equal(over_rows(head, torch.cat([pooled, patches], 1)).argmax(1), targets)
