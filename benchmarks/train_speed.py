"""Training images per second: the tuned step beside a plain fp32 PyTorch loop.

Both train the same network, from the same weights, with the same batch size, optimiser, schedule,
clipping and anchor, on scikit-learn's digits enlarged to the network's input.
"""

import argparse
import json
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate

from bns.core.images import ImageFormat
from bns.networks.small import SMALL_NETWORKS
from bns.training.anchor import Anchor
from bns.training.batches import batches
from bns.training.fit import fit
from bns.training.hardware import choose_device, has_bf16, place
from bns.training.recipe import Recipe

FORMATS = {"mlp": ImageFormat(1, 28), "alexnet": ImageFormat(3, 32)}
FEATURES = {"mlp": 800, "alexnet": 2048}
EPOCHS = {"mlp": 24, "alexnet": 8}
TRAINING_IMAGES = 1280


def plain_network(name: str, classes: int = 10) -> nn.Module:
    def dense(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(0.5)]

    def convolution(inputs: int, outputs: int, kernel: int, dropout: float) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, kernel), nn.ReLU(), nn.Dropout(dropout), nn.MaxPool2d(2)]

    if name == "mlp":
        layers = [nn.Flatten(), *dense(784, 800), *dense(800, 800), *dense(800, 800)]
    else:
        layers = convolution(3, 64, 4, 0.2) + convolution(64, 128, 3, 0.2)
        layers += [*convolution(128, 256, 2, 0.5), nn.Flatten()]
        layers += dense(1024, 2048) + dense(2048, 2048)
    return nn.Sequential(*layers, nn.Linear(FEATURES[name], classes))


def tuned_network(name: str, pixels: Tensor, classes: int = 10) -> nn.Module:
    stages = SMALL_NETWORKS[name](FORMATS[name])
    network = nn.Sequential(*stages, nn.Linear(FEATURES[name], classes))
    mean, deviation = network.buffers()
    mean.fill_((pixels / 255).mean())
    deviation.fill_((pixels / 255).std())
    return network


def train_plain(network: nn.Module, images: Tensor, targets: Tensor, recipe: Recipe) -> None:
    parameters = list(network.parameters())
    trunk = parameters[:-2]
    starts = [parameter.detach().clone() for parameter in trunk]
    optimiser = torch.optim.SGD(parameters, recipe.rate, recipe.momentum, nesterov=True)
    network.train()
    step, steps = 0, recipe.steps(len(targets))
    for _ in range(recipe.epochs):
        for rows in torch.randperm(len(targets)).split(recipe.batch):
            optimiser.param_groups[0]["lr"] = recipe.rate_at(step, steps)
            drift = sum(
                (now - start).square().sum() for now, start in zip(trunk, starts, strict=True)
            )
            loss = cross_entropy(network(images[rows]), targets[rows]) + recipe.anchor * drift
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(parameters, recipe.max_gradient_norm)
            optimiser.step()
            step += 1


def train_tuned(
    network: nn.Module, pixels: Tensor, targets: Tensor, recipe: Recipe, replayable: bool = True
) -> None:
    fit(
        network,
        batches(lambda epoch: pixels, targets, recipe),
        recipe,
        recipe.steps(len(targets)),
        loss=lambda images, targets: cross_entropy(network(images), targets),
        adjust_gradients=Anchor(list(network.parameters())[:-2], recipe.anchor).pull,
        replayable=replayable,
    )


def measure(
    name: str, loop: str, seed: int, batch: int, device: torch.device
) -> tuple[float, float]:
    """Images per second, and accuracy on the digits that were not trained on."""
    digits, image = load_digits(), FORMATS[name]
    enlarged = interpolate(torch.tensor(digits.images)[:, None] / 16, image.size, mode="bilinear")
    order = torch.randperm(len(enlarged), generator=torch.Generator().manual_seed(0))
    pixels = (enlarged[order] * 255).byte().repeat(1, image.channels, 1, 1).to(device)
    targets = torch.tensor(digits.target)[order].to(device)
    unseen = slice(TRAINING_IMAGES, None)
    floats = pixels / 255
    if loop == "plain":
        floats = (floats - floats.mean()) / floats.std()

    for epochs in (1, EPOCHS[name]):  # The first run only warms up.
        torch.manual_seed(seed)
        if loop == "plain":
            network, inputs, train = plain_network(name).to(device), floats, train_plain
        else:
            network, inputs, train = place(tuned_network(name, pixels), device), pixels, train_tuned
        recipe = Recipe(epochs=epochs, batch=batch, rate=0.03)
        start = time.perf_counter()
        train(network, inputs[:TRAINING_IMAGES], targets[:TRAINING_IMAGES], recipe)
        next(network.parameters()).sum().item()  # Waits for the device.
        seconds = time.perf_counter() - start
    with torch.no_grad():
        right = network.eval()(floats[unseen]).argmax(1) == targets[unseen]
    return epochs * TRAINING_IMAGES / seconds, right.float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--device")
    arguments = parser.parse_args()
    device = choose_device(arguments.device)

    figures: dict[str, dict[str, float]] = {name: {} for name in FORMATS}
    # A process for each loop: the tuned step's allocator settings would help the plain one too.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as plain, ProcessPoolExecutor(1, context) as tuned:
        for name, row in figures.items():
            runs: dict[str, list[tuple[float, float]]] = {"tuned": [], "plain": []}
            for seed in range(arguments.seeds):
                for loop, process in (("tuned", tuned), ("plain", plain)):
                    run = process.submit(measure, name, loop, seed, arguments.batch, device)
                    runs[loop].append(run.result())
            for loop, results in runs.items():
                speeds, accuracies = zip(*results, strict=True)
                row[loop] = round(statistics.median(speeds))
                row[f"{loop}_accuracy"] = round(statistics.mean(accuracies), 4)

    if arguments.json:
        print(json.dumps(figures))
        return
    precision = "bf16" if has_bf16(device) else "fp32"
    print(f"{device}, {torch.get_num_threads()} threads, tuned step in {precision}")
    for name, row in figures.items():
        print(
            f"{name}: {row['tuned']:,} against {row['plain']:,} images a second "
            f"({row['tuned'] / row['plain']:.2f}x); accuracy {row['tuned_accuracy']:.1%} "
            f"against {row['plain_accuracy']:.1%}"
        )


if __name__ == "__main__":
    main()
