"""Pretrained networks beside each other: a linear probe's accuracy, and the speed of answering.

    python benchmarks/networks.py SET... --networks NAME:SIZE...

Each SET has class folders under `train`, on which the probe is cross-validated. No test photo is
opened, since these figures choose the default network.
"""

import argparse
import time
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from sklearn.model_selection import StratifiedGroupKFold
from torch import nn

from bns.core.images import ImageFormat, Images
from bns.core.plan import Plan
from bns.core.route import Architecture
from bns.data import open_dataset
from bns.data.duplicates import describe, find_duplicates
from bns.networks.backbone import backbone_of
from bns.networks.heads import LinearHead
from bns.networks.pretrained import pretrained_stages
from bns.networks.state import assign
from bns.training.hardware import place
from bns.training.inference import infer

CPU = torch.device("cpu")


def trunk(architecture: Architecture) -> nn.Module:
    pairs = zip(
        backbone_of(architecture).empty_stages(), pretrained_stages(architecture, None), strict=True
    )
    return place(nn.Sequential(*(assign(*pair) for pair in pairs), nn.Flatten()), CPU).eval()


def cross_validated(features_NF: np.ndarray, images: Images, penalty: float) -> float:
    """Five folds, with near-duplicates kept together."""
    duplicates = find_duplicates(images, describe(images.pixels), np.zeros(len(images), int))
    groups = duplicates.groups(images.hashes)
    classes, targets_N = np.unique(images.labels, return_inverse=True)
    x_NF, y_N, right = torch.from_numpy(features_NF), torch.from_numpy(targets_N), 0
    folds = StratifiedGroupKFold().split(x_NF, y_N, images.hashes if groups is None else groups)
    for taught, judges in folds:
        head, even_C = (
            LinearHead.inherit(x_NF.shape[1], classes, None, None),
            torch.ones(len(classes)),
        )
        head.fit(x_NF[taught], y_N[taught], even_C, penalty, even_C)
        right += int((head(x_NF[judges]).argmax(1) == y_N[judges]).sum())
    return right / len(images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--networks", nargs="+", required=True, metavar="NAME:SIZE")
    asked = parser.parse_args()
    print("Network | Size |", *(f"{data.name} |" for data in asked.sets), "Mean | Photos a second")
    for name, size in (network.split(":") for network in asked.networks):
        network = trunk(architecture := Architecture(name, 3, int(size)))
        penalty = backbone_of(architecture).head_fit(Plan(()))[0]
        accuracies, photos, seconds = [], 0, 0.0
        for data in asked.sets:
            with open_dataset(data) as dataset:
                images = dataset.parts["train"].load(ImageFormat(3, int(size))).images
            start = time.process_time()
            features_NF = infer(network, images.pixels, CPU)
            photos, seconds = photos + len(images), seconds + time.process_time() - start
            accuracies.append(cross_validated(features_NF, images, penalty))
        figures = (f"{100 * accuracy:.1f}" for accuracy in (*accuracies, mean(accuracies)))
        print(name, size, *figures, f"{photos / seconds:.0f}", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
