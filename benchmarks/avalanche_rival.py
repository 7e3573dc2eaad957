"""Avalanche's half of `avalanche_comparison.py`, which runs it and explains the settings.

Avalanche gets what speed a user can give it: standardised tensors in memory, a fused optimiser, no
metrics or loggers, EWC's online mode, and one pass through the trunk for all of LwF's heads.
"""

import json
import sys
import time
import warnings
from pathlib import Path
from statistics import mean
from typing import Any

import avalanche
import torch
from avalanche.benchmarks import (
    benchmark_from_datasets,
    task_incremental_benchmark,
    with_classes_timeline,
)
from avalanche.benchmarks.utils import DataAttribute
from avalanche.benchmarks.utils.classification_dataset import TaskAwareClassificationDataset
from avalanche.core import SupervisedPlugin
from avalanche.models import MultiHeadClassifier, MultiTaskModule
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin, EWCPlugin, LwFPlugin
from torch import Tensor, nn
from torch.nn.functional import dropout
from torch.utils.data import TensorDataset

WIDTH, FISHER_BATCH = 800, 20


class Mlp(MultiTaskModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(inputs, WIDTH) for inputs in (784, WIDTH, WIDTH))
        self.heads = MultiHeadClassifier(WIDTH, masking=False)
        self.always_drops = False

    def features(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = dropout(layer(x).relu(), 0.5, self.training or self.always_drops)
        return x

    def forward(self, x: Tensor, task_labels: Tensor | int | None) -> Any:
        return self.heads(self.features(x), task_labels)


class MatchedEwc(EWCPlugin):
    def __init__(self, strength: float) -> None:
        super().__init__(strength / 2, mode="online", decay_factor=1.0)
        self.strength = strength

    def before_training_exp(self, strategy: Any, **_: Any) -> None:
        self.ewc_lambda = self.strength / (2 * max(1, strategy.clock.train_exp_counter))

    def compute_importances(self, model: Mlp, *arguments: Any, **options: Any) -> Any:
        *others, _training_batch = arguments
        model.always_drops = True
        importances = super().compute_importances(model, *others, FISHER_BATCH, **options)
        model.always_drops = False
        return importances


class MatchedRecipe(SupervisedPlugin):
    def __init__(self, rates: list[list[float]], max_gradient_norm: float) -> None:
        super().__init__()
        self.rates, self.max_gradient_norm = rates, max_gradient_norm

    def before_training_exp(self, strategy: Any, **_: Any) -> None:
        task = strategy.clock.train_exp_counter
        self.schedule = iter(self.rates[task])
        for parameter in strategy.model.heads.classifiers[str(task)].parameters():
            nn.init.zeros_(parameter)

    def before_update(self, strategy: Any, **_: Any) -> None:
        strategy.optimizer.param_groups[0]["lr"] = next(self.schedule)
        nn.utils.clip_grad_norm_(strategy.model.parameters(), self.max_gradient_norm)


def learn(job: dict[str, Any], tasks: list[tuple[Tensor, Tensor]], epochs: int) -> tuple[Mlp, dict]:
    torch.manual_seed(job["seed"])
    datasets = [
        TaskAwareClassificationDataset(
            [TensorDataset(x, y)], data_attributes=[DataAttribute(y.tolist(), "targets")]
        )
        for x, y in tasks
    ]
    scenario = task_incremental_benchmark(benchmark_from_datasets(train=datasets))
    experiences = list(with_classes_timeline(scenario).train_stream)
    model, recipe, settings = Mlp(), job["recipe"], job["settings"]
    if job["method"] == "ewc":
        method = MatchedEwc(settings["strength"])
    else:
        method = LwFPlugin(settings["strength"], settings["temperature"])
    strategy = Naive(
        model=model,
        optimizer=torch.optim.SGD(
            model.parameters(), recipe["rate"], recipe["momentum"], nesterov=True, fused=True
        ),
        criterion=nn.CrossEntropyLoss(label_smoothing=recipe["label_smoothing"]),
        train_mb_size=recipe["batch"],
        train_epochs=epochs,
        plugins=[method, MatchedRecipe(job["rates"], recipe["max_gradient_norm"])],
        evaluator=EvaluationPlugin(),
    )
    start, cpu_start = time.perf_counter(), time.process_time()
    for experience in experiences:
        strategy.train(experience, reset_optimizer_state=True)
    return model, {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu_start}


def main(question: str, answer: str) -> None:
    warnings.filterwarnings("ignore", "No loggers specified")
    job = torch.load(question, weights_only=True)
    torch.set_num_threads(job["threads"])
    few = slice(job["warm_up_images"])
    learn(job, [(x[few], y[few]) for x, y in job["train"][:2]], epochs=1)
    model, figures = learn(job, job["train"], job["recipe"]["epochs"])
    model.eval()
    with torch.no_grad():
        figures["accuracy"] = 100 * mean(
            float((model(x, task).argmax(1) == y).double().mean())
            for task, (x, y) in enumerate(job["test"])
        )
    figures |= {"version": avalanche.__version__, "torch": str(torch.__version__)}
    Path(answer).write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
