import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from scipy.ndimage import gaussian_filter
from shapes import write_folders
from sklearn.datasets import load_digits

import bns
from bns.core.images import HASH_DTYPE, ImageFormat, Images
from bns.data import ReadOptions, duplicates, open_dataset
from bns.search.trial import TaskData
from bns.store import Store
from bns.store.replay import ReplayBuffer
from bns.tasks.loading import load_task
from bns.training.objective import Objective

FORMAT = ImageFormat(3, 64)


def shot(scene, take, side=96):
    """A hand-held photo of a scene: each take is moved and exposed a little differently."""
    field = gaussian_filter(np.random.default_rng(scene).normal(size=(104, 104)), 5)
    rng = np.random.default_rng([scene, take])
    top, left = rng.integers(2, 6, 2)
    view = (field / field.std())[top : top + 96, left : left + 96]
    grey = ((120 + 30 * view) * rng.uniform(0.6, 1.2) + rng.normal(0, 3, view.shape)).clip(0, 255)
    return np.asarray(Image.fromarray(grey.astype(np.uint8)).convert("RGB").resize((side, side)))


def bursts(scenes, takes, side=96):
    """Photos and their labels. A scene's number decides its class."""
    pairs = [(scene, take) for scene in scenes for take in takes]
    return np.stack([shot(*pair, side) for pair in pairs]), ["ab"[s % 2] for s, _ in pairs]


def scenes_of(data, count, takes):
    """Each picture's scene, by its hash."""
    with open_dataset(data) as dataset:
        hashes = dataset.parts["all"].load(FORMAT).images.hashes
    return dict(zip(hashes.tolist(), np.repeat(range(count), takes).tolist(), strict=True))


def read(data, group=None):
    notes = []
    with open_dataset(data, ReadOptions(group=group)) as dataset:
        loaded = load_task(dataset, FORMAT, [], 0, notes.append)
    return loaded, loaded.index, " ".join(notes)


def torn(scene_of, hashes, sides):
    scenes = np.array([scene_of[key] for key in hashes.tolist()])
    return {*scenes[sides]} & {*scenes[~sides]}


def find(photos, labels, sides=None):
    hashes = np.array([f"{row:032x}" for row in range(len(labels))], HASH_DTYPE)
    images = Images(photos.transpose(0, 3, 1, 2), np.array([*labels], object), hashes)
    sides = np.array(sides or [0] * len(labels))
    return duplicates.find_duplicates(images, duplicates.describe(images.pixels), sides).groups(
        hashes
    )


@pytest.mark.parametrize("group", [None, "none"])
def test_a_burst_stays_on_one_side_and_in_one_fold_unless_told_otherwise(group):
    data = bursts(range(20), range(5))
    scene_of = scenes_of(data, 20, 5)
    loaded, index, notes = read(data, group)
    train, held_out = loaded.train, loaded.held_out
    assert len(held_out) == 10
    assert bool(torn(scene_of, index.hashes, index.held_out)) == bool(group)
    assert bool(
        torn(
            scene_of,
            train.hashes,
            TaskData(train, held_out, Objective.of([*{*train.labels}], train.labels)).folds(2) == 0,
        )
    ) == bool(group)
    assert ("Grouped 100 photos" in notes) == (not group)


@pytest.mark.parametrize("data", [bursts(range(60), [0]), bursts(range(20), range(5), side=64)])
def test_unlike_photos_and_thumbnails_stand_alone(data):
    loaded, _, notes = read(data)
    assert loaded.train.groups is None and "Grouped" not in notes


def test_what_all_photos_share_makes_no_twins():
    photos, labels = bursts(range(40), [0])
    assert find(photos // 4 + shot(99, 0) // 4 * 3, labels) is None


def test_val_photos_with_a_twin_in_train_are_left_out(tmp_path):
    write_folders(tmp_path / "train", *bursts(range(20), range(3)))
    write_folders(tmp_path / "val", *bursts(range(16, 24), [7]))
    loaded, _, notes = read(tmp_path)
    assert len(loaded.given) == 64 and "Left out 4 val images" in notes


def test_one_burst_for_each_class_can_still_be_learned():
    _, index, _ = read(bursts(range(2), range(12)))
    for name in "ab":
        assert 1 <= index.held_out[index.labels == name].sum() <= 6


def test_no_group_joins_a_trained_photo_to_a_held_out_one():
    groups = find(*bursts(range(10), range(3)), sides=[1, -1, 0] + [1, 1, 0] * 9)
    assert groups[0] != groups[1] and groups[2] in groups[:2]
    assert len({*groups}) == 11


def test_look_alikes_stay_together_whatever_their_labels():
    photos, _ = bursts(range(10), range(4))
    groups = find(photos, "aabb" * 10).reshape(10, 4)
    assert (groups == groups[:, :1]).all() and len({*groups[:, 0]}) == 10


def test_twins_are_found_where_not_every_pair_is_compared(monkeypatch):
    monkeypatch.setattr(duplicates, "_CHUNK", 4)
    monkeypatch.setattr(duplicates, "_REACH", 30)
    groups = find(*bursts(range(40), range(3))).reshape(40, 3)
    assert (groups == groups[:, :1]).all() and len({*groups[:, 0]}) == 40


def test_an_update_puts_a_new_photo_on_the_side_of_its_twins(tmp_path):
    model = bns.Model(tmp_path / "model")
    model.learn(bursts(range(20), range(2)), "task", network="mlp", effort=0.02)
    model.update(bursts(range(30), [2]), effort=0.02, force=True)
    with Store(model.path).reading() as snapshot:
        index = ReplayBuffer(snapshot).index(snapshot.task("task"))
    assert len(index.hashes) == 70
    scene_of = scenes_of(bursts(range(30), range(3)), 30, 3)
    assert not torn(scene_of, index.hashes, index.held_out)


def jpeg(image, quality=75):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def edited(photos, edit):
    side = photos.shape[1]
    images = (edit(Image.fromarray(one)).resize((side, side), 2) for one in photos)
    return np.stack([image.convert("RGB") for image in images])


def copies(photos, references):
    return duplicates.find_copies(photos.transpose(0, 3, 1, 2), references.transpose(0, 3, 1, 2))


EDITS = {
    "saved again": jpeg,
    "halved": lambda image: image.reduce(2),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: jpeg(image.rotate(270)),
    "mirrored and turned": lambda image: ImageOps.flip(image.rotate(90)),
    "tilted": lambda image: image.rotate(12, Image.Resampling.BILINEAR),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_found(edit):
    photos, labels = bursts(range(24), [0])
    again = edited(photos, EDITS[edit])
    groups = find(np.concatenate([photos, again]), labels * 2).reshape(2, 24)
    assert (groups[0] == groups[1]).all() and len({*groups[0]}) == 24
    remembered = edited(photos[:12], lambda image: jpeg(image, 95))
    assert copies(again, remembered).tolist() == [True] * 12 + [False] * 12


def test_different_things_with_one_outline_stand_alone():
    outline = Image.new("L", (96, 96))
    ImageDraw.Draw(outline).ellipse((15, 25, 80, 70), 140)
    photos, labels = bursts(range(60), [0])
    photos = photos // 3 + np.asarray(outline)[..., None]
    photos[::2] = 255 - photos[::2]
    assert find(photos, labels) is None and not copies(photos[:30], photos[30:]).any()


@pytest.mark.parametrize("side", [16, 32])
def test_digits_saved_again_are_copies_and_other_digits_are_not(side):
    small = (load_digits().images[:600] * 15).astype(np.uint8)
    digits = np.stack([Image.fromarray(d).resize((side, side), 2).convert("RGB") for d in small])
    found = copies(edited(digits, jpeg), digits[:300])
    assert found[:300].all() and not found[300:].any()


@pytest.mark.parametrize(("images", "references"), [(0, 2), (2, 0), (1, 1), (3, 1)])
def test_copies_among_very_few(images, references):
    photos, _ = bursts(range(3), [0])
    found = copies(edited(photos, jpeg)[:images], photos[:references])
    assert found.tolist() == [row < references for row in range(images)]
