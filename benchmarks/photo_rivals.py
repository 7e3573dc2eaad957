"""What an engineer might do in place of bns, with the same network. `photos.py` runs these."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import timm
import torch
from numpy.typing import ArrayLike
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from torchvision.transforms import v2

from bns.networks.backbone import PHOTO_NETWORK
from bns.training.hardware import has_bf16, mixed_precision
from bns.training.objective import Objective

SIZE, EPOCHS, FASTAI_EPOCHS, BATCH = 154, 10, 5, 16
CPU = torch.device("cpu")
AUGMENT = v2.Compose([v2.RandomResizedCrop(SIZE, (0.6, 1.0)), v2.RandomHorizontalFlip()])

Train = Callable[[Tensor, Tensor, float], nn.Module]
"""From pixels, targets and a learning rate to a network that takes `standardised` pixels."""


def load(data: Path, part: str) -> tuple[Tensor, Tensor]:
    classes = sorted(folder.name for folder in (data / "train").iterdir())
    files = sorted((data / part).glob("*/*"))
    photos = (ImageOps.exif_transpose(Image.open(file)).convert("RGB") for file in files)
    pixels = np.stack([photo.resize((SIZE, SIZE), Image.Resampling.BILINEAR) for photo in photos])
    return torch.from_numpy(pixels), torch.tensor([classes.index(f.parent.name) for f in files])


def standardised(pixels: Tensor) -> Tensor:
    config = timm.get_pretrained_cfg(PHOTO_NETWORK)
    return v2.Normalize(config.mean, config.std)(pixels.permute(0, 3, 1, 2) / 255)


def network(classes: int) -> nn.Module:
    return timm.create_model(PHOTO_NETWORK, pretrained=True, img_size=SIZE, num_classes=classes)


@torch.no_grad()
def outputs(model: nn.Module, pixels: Tensor) -> np.ndarray:
    return torch.cat([model.eval()(standardised(batch)) for batch in pixels.split(32)]).numpy()


def scores(targets: ArrayLike, answers: ArrayLike) -> dict[str, float]:
    return {
        "accuracy": accuracy_score(targets, answers),
        "balanced_accuracy": balanced_accuracy_score(targets, answers),
    }


def probe(data: Path) -> dict[str, float]:
    start = time.process_time()
    (x, y), model, scaler = load(data, "train"), network(0), StandardScaler()
    head = LogisticRegressionCV(scoring="neg_log_loss", max_iter=500)
    head.fit(scaler.fit_transform(outputs(model, x)), y)
    seconds, (x, y) = time.process_time() - start, load(data, "test")
    return scores(y, head.predict(scaler.transform(outputs(model, x)))) | {"seconds": seconds}


def fit(model: nn.Module, pixels: Tensor, y: Tensor, rate: float) -> nn.Module:
    """`rate` is for whatever is not frozen below the head."""
    x, head = standardised(pixels), model.get_classifier().requires_grad_()
    body = [p for name, p in model.named_parameters() if p.requires_grad and name[:5] != "head."]
    optimiser = torch.optim.AdamW([{"params": body}, {"params": head.parameters()}])
    steps = EPOCHS * len(y.split(BATCH))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, [rate, 1e-3], total_steps=steps)
    model.train()
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(y)).split(BATCH):
            batch = torch.stack([AUGMENT(image) for image in x[rows]])
            with mixed_precision(CPU):  # As in bns, so that the times compare.
                loss = nn.functional.cross_entropy(model(batch), y[rows])
            loss.backward()
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
    return model


def fine_tuning(pixels: Tensor, y: Tensor, rate: float) -> nn.Module:
    return fit(network(int(y.max()) + 1), pixels, y, rate)


def lora(pixels: Tensor, y: Tensor, rate: float) -> nn.Module:
    import peft

    config = peft.LoraConfig(r=16, lora_alpha=16, target_modules=["attn.qkv", "attn.proj"])
    return fit(peft.inject_adapter_in_model(config, network(int(y.max()) + 1)), pixels, y, rate)


def fastai(pixels: Tensor, y: Tensor, rate: float) -> nn.Module:
    from fastai.vision import all as vision

    block = vision.DataBlock(
        blocks=(vision.ImageBlock, vision.CategoryBlock),
        get_x=lambda row: pixels[row].numpy(),
        get_y=lambda row: int(y[row]),
        splitter=vision.IndexSplitter([]),
        batch_tfms=vision.aug_transforms(),
    )
    loaders = block.dataloaders([*range(len(y))], bs=BATCH, num_workers=0, device=CPU)
    learner = vision.vision_learner(loaders, PHOTO_NETWORK, img_size=SIZE)
    if has_bf16(CPU):
        learner.to_bf16()
    with learner.no_bar(), learner.no_logging():
        learner.fine_tune(FASTAI_EPOCHS, rate)
    return learner.model


TRAINERS: dict[str, tuple[Train, Sequence[float]]] = {
    "fine-tuning": (fine_tuning, (1e-6, 3e-6, 1e-5, 3e-5, 1e-4)),
    "lora": (lora, (1e-4, 3e-4, 1e-3, 3e-3, 1e-2)),
    "fastai": (fastai, (2e-4, 6e-4, 2e-3, 6e-3, 2e-2)),
}
"""Each with the rates that it may take."""


def try_rate(data: Path, train: Train, rate: float) -> dict[str, float]:
    """On a fifth of the training photos, by bns's own measure. A log loss favours the timid."""
    torch.manual_seed(0)
    x, y = load(data, "train")
    judges = torch.arange(len(y)) % 5 == 0
    answers = outputs(train(x[~judges], y[~judges], rate), x[judges]), y[judges].numpy()
    even = Objective((), *[np.ones(answers[0].shape[1])] * 2)
    return {"cost": float(even.costs(*answers, even.calibrate(*answers)).mean())}


def tune_rate(rates: Sequence[float], cost: Callable[[float], float]) -> float:
    """From the middle of the rates to one that is better than both its neighbours."""
    here = len(rates) // 2
    while (best := min(rates[max(0, here - 1) : here + 2], key=cost)) != rates[here]:
        here = rates.index(best)
    return best


def trained(data: Path, train: Train, rate: float, seed: int) -> dict[str, float]:
    torch.manual_seed(seed)
    start = time.process_time()
    model = train(*load(data, "train"), rate)
    seconds, (x, y) = time.process_time() - start, load(data, "test")
    return scores(y, outputs(model, x).argmax(1)) | {"seconds": seconds}
