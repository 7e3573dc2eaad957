import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from bns.core.arrays import encode_arrays
from bns.core.errors import DamagedFileError
from bns.core.images import HASH_DTYPE
from bns.store import pack_images, packed_hashes, unpack_images


def hashes_for(pixels):
    return np.array([f"{index:032x}" for index in range(len(pixels))], HASH_DTYPE)


def gradients(count, channels, size):
    ramp = np.add.outer(np.arange(size), np.arange(size) / 2) * (100 / size)
    return np.add.outer(np.arange(count * channels).reshape(count, -1) * 7, ramp).astype(np.uint8)


def stored(pixels):
    return encode_arrays(pack_images(pixels, hashes_for(pixels)))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("count", "size"), [(0, 16), (1, 17), (256, 16), (257, 16), (3, 64)])
def test_small_images_come_back_exactly(count, channels, size):
    pixels = np.random.default_rng(0).integers(256, size=(count, channels, size, size), dtype="u1")
    pack = safetensors.numpy.load(stored(pixels))
    found, hashes = unpack_images(pack)
    np.testing.assert_array_equal(found, pixels, strict=True)
    assert hashes.tolist() == packed_hashes(pack).tolist() == hashes_for(pixels).tolist()


@pytest.mark.parametrize("channels", [1, 3])
def test_large_images_come_back_closely_from_few_bytes(channels):
    pixels = gradients(4, channels, 100)
    found, _ = unpack_images(safetensors.numpy.load(stored(pixels)))
    assert np.abs(found.astype(int) - pixels).max() <= 4
    assert len(stored(pixels)) < pixels.nbytes / 4


@pytest.mark.parametrize("size", [16, 65])
def test_packing_ignores_the_layout_in_memory(size):
    pixels = gradients(3, 3, size)
    assert stored(np.asfortranarray(pixels)) == stored(pixels)


@pytest.mark.parametrize(
    "wrong",
    [
        {"shape": np.array([2, 3, 32, 32])},
        {"shape": np.array([2, 1, 16, 16])},
        {"shape": np.array([10**9, 3, 16, 16])},
        {"shape": np.array([2, 3, -16, -16])},
        {"shape": np.array([2.0, 3, 16, 16])},
        {"hashes": np.zeros((2, 16), np.uint8)},
        {"offsets": np.array([0])},
        {"offsets": np.array([0, 60])},
        {"sheets": np.zeros(500, np.uint8)},
        {"sheets": None},
    ],
)
def test_a_malformed_pack_is_damage(wrong):
    with pytest.raises(DamagedFileError):
        unpack_images(safetensors.numpy.load(stored(gradients(2, 3, 16))) | wrong)


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from([16, 65]), st.integers(0, 700), st.integers(0, 255))
def test_an_altered_sheet_is_damage_or_keeps_its_shape(size, position, byte):
    pixels = gradients(2, 3, size)
    pack = pack_images(pixels, hashes_for(pixels))
    pack["sheets"][position % len(pack["sheets"])] = byte
    try:
        assert unpack_images(pack)[0].shape == pixels.shape
    except DamagedFileError as error:
        assert "remembered images" in str(error)
