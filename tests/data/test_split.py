from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bns.core.errors import DataError
from bns.core.images import HASH_DTYPE, Images
from bns.data import choose_held_out, clean

NONE = np.empty(0, HASH_DTYPE)


def images_of(labels, pictures=None):
    pictures = np.array(range(len(labels)) if pictures is None else pictures)
    hashes = np.array([f"{picture:032x}" for picture in pictures], HASH_DTYPE)
    return Images(
        pictures.astype(np.uint8).reshape(-1, 1, 1, 1), np.array([*labels], object), hashes
    )


def split(images, trained=NONE, held_out=NONE, seed=0):
    return choose_held_out(images, trained=trained, held_out=held_out, seed=seed)


def test_a_limit_on_held_out_images_keeps_every_class_among_them():
    images = images_of("a" * 150 + "b" * 45 + "c" * 5, range(200))
    found = choose_held_out(images, trained=NONE, held_out=NONE, seed=0, most=8)
    assert sorted(images.labels[found.held_out]) == [*"aaaaaabbc"]


def test_clean_drops_repeats_and_conflicts_and_sorts():
    cleaned = clean(images_of("abaabb", [9, 3, 9, 5, 5, 1]), [f"{i}.png" for i in range(6)])
    assert cleaned.images.pixels.ravel().tolist() == [1, 3, 9]
    assert cleaned.images.labels.tolist() == ["b", "b", "a"]
    assert "1 repeat" in cleaned.notes[0] and "3.png as 'a' and 4.png as 'b'" in cleaned.notes[1]


def test_clean_refuses_to_empty_a_class():
    with pytest.raises(DataError, match="class b"):
        clean(images_of("aab", [1, 2, 2]))


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=4).filter(lambda sizes: max(sizes) > 1))
def test_every_class_gives_its_share_in_any_order(sizes):
    images = images_of("".join(name * size for name, size in zip("abcd", sizes, strict=False)))
    held = split(images).held_out
    counts = Counter(images.labels[held])
    assert held.any()
    for name, size in zip("abcd", sizes, strict=False):
        assert (size >= 5) <= counts[name] < size and abs(counts[name] - size / 10) < 1
    assert (split(images.take(slice(None, None, -1))).held_out[::-1] == held).all()


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("thn")), min_size=3, max_size=30))
def test_an_image_changes_side_only_with_a_note(rows):
    labels, sides = map(np.array, zip(*rows, strict=True))
    images = images_of(labels.tolist())
    result = split(images, images.hashes[sides == "t"], images.hashes[sides == "h"])
    held, notes = result.held_out, " ".join(result.notes)
    assert held.any() and set(labels[~held]) == set(labels)
    assert held[sides == "t"].any() == ("has trained on" in notes)
    assert (~held[sides == "h"]).any() == ("to training" in notes)
    assert all((sides[labels == name] == "h").all() for name in labels[(sides == "h") & ~held])


def test_new_images_fill_the_share():
    images = images_of("a" * 100)
    held = split(images, images.hashes[3:50], images.hashes[:3]).held_out
    assert (held[:3].sum(), held[3:50].sum(), held[50:].sum()) == (3, 0, 7)


def test_the_seed_changes_the_choice():
    images = images_of("a" * 100)
    assert (split(images, seed=0).held_out != split(images, seed=1).held_out).any()


def test_single_images_are_refused():
    with pytest.raises(DataError, match="single image"):
        split(images_of("ab"))
