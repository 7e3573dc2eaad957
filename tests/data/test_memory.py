import numpy as np
import pytest
from PIL import Image

from bns.core.errors import DataError

NHWC = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
NCHW = NHWC.transpose(0, 3, 1, 2)
LABELS = [0, 1, 1, 0]


class Pets:
    classes = ("cat", "dog")

    def __len__(self):
        return 4

    def __getitem__(self, row):
        return NCHW[row] / 255, np.int64(LABELS[row])


@pytest.mark.parametrize(
    "images",
    [
        *(NHWC, NCHW, NHWC / 255, (NHWC / 255).astype(np.float16), NHWC.astype(float)),
        *(NHWC.astype(int), NHWC.astype(np.uint16) * 257, NHWC.tolist()),
        list(map(Image.fromarray, NHWC)),
    ],
)
def test_array_twin(load, images):
    assert (load((images, LABELS)).images.pixels == NCHW).all()


@pytest.mark.parametrize("labels", [np.array(LABELS, float), np.eye(2)[LABELS], np.c_[LABELS]])
def test_label_twin(load, labels):
    assert load((NHWC, labels)).images.labels.tolist() == ["0", "1", "1", "0"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ((NHWC / 127.5 - 1, LABELS), "without normalisation"),
        ((NHWC / 60, LABELS), "without normalisation"),
        ((NHWC * np.nan, LABELS), "nan"),
        ((NHWC.astype(int) * 4, LABELS), "black and white"),
        (([NHWC[0] / 255, NHWC[1] / 1], [0, 1]), "from 0 to 1, but"),
        ((NHWC.reshape(4, -1), LABELS), "shape"),
        ((NHWC[:, :3], LABELS), "cannot be told"),
        ((NHWC, LABELS[:3]), "4 images but 3 labels"),
        ((NHWC, [0.5, 1, 2, 3]), "continuous"),
        ((NHWC, None), "pair"),
        ((np.array(1), np.array(1)), "pair"),
        (([], []), "no images"),
        (NHWC, r"\(image, label\)"),
        ([(NCHW, np.array(LABELS))], "shape"),
        (None, "NoneType"),
    ],
)
def test_refusal(load, data, cause):
    with pytest.raises(DataError, match=cause):
        load(data)


def test_black_fits_every_scale(load):
    images = NHWC.astype(float)
    images[0] = 0
    assert (load((images, LABELS)).images.pixels[1:] == NCHW[1:]).all()


def test_an_iterator_that_reuses_its_buffer(load):
    def rows():
        buffer = np.empty_like(NHWC[0])
        for image, label in zip(NHWC, LABELS, strict=True):
            buffer[:] = image
            yield buffer, label

    assert (load(rows()).images.pixels == NCHW).all()


def test_class_names_count_only_while_the_numbers_mean_them(load):
    pets = Pets()
    assert load(pets).images.labels.tolist() == ["cat", "dog", "dog", "cat"]
    pets.target_transform = abs
    assert load(pets).images.labels.tolist() == ["0", "1", "1", "0"]


def test_a_dataset_numbers_its_classes_itself(load):
    pets = Pets()
    pets.class_to_idx = {"cat": 1, "dog": 0}
    assert load(pets).images.labels.tolist() == ["dog", "cat", "cat", "dog"]
    pets.class_to_idx = {"cat": 0, "kitten": 0, "dog": 1}
    with pytest.raises(DataError, match="two names one number"):
        load(pets)


def test_joined_datasets_must_number_their_classes_alike(load):
    from torch.utils.data import ConcatDataset

    other = Pets()
    assert load(ConcatDataset([Pets(), other])).images.labels[4] == "cat"
    other.classes = ("dog", "fox")
    with pytest.raises(DataError, match="differently"):
        load(ConcatDataset([Pets(), other]))


def test_torch(load):
    import torch
    from torch.utils.data import Subset, TensorDataset

    tensors = torch.tensor(NCHW / 255, requires_grad=True), torch.tensor(LABELS)
    for data in tensors, TensorDataset(*tensors):
        assert load(data).images.fingerprint() == load((NHWC, LABELS)).images.fingerprint()
    assert load(Subset(Pets(), [1, 0])).images.labels.tolist() == ["dog", "cat"]
