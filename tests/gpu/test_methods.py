"""Every method of `bns bench` runs on the device, on each small network."""

import numpy as np
import pytest
from shapes import pictures, write_folders

from bns.bench import Experiment, bench
from bns.bench.methods import methods

LITERAL = {"iterations": 2, "finalists": 1, "epochs": 8, "batch": 16, "rate": 0.05}
NAMES = [name for name in methods(grey=True) if name.count("-") == 0] + ["bns-paper", "bns-literal"]


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    root = tmp_path_factory.mktemp("stream")
    for seed, classes in enumerate(("ab", "cd")):
        write_folders(root / classes / "train", *pictures(classes, 48, seed))
        write_folders(root / classes / "test", *pictures(classes, 10, seed + 50))
    return root


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("network", ["mlp", "alexnet", "convnet"])
def test_it_learns_an_easy_stream(name, network, stream, device, tmp_path):
    untuned = LITERAL if name == "bns-literal" else methods(grey=network == "mlp")[name].grid[0]
    experiment = Experiment(
        stream=str(stream),
        methods=[name],
        network=network,
        effort=0.15,
        always_flip=True,
        settings={f"{name}.{key}": value for key, value in untuned.items()},
    )
    results = {one.method: one for one in bench(experiment, tmp_path, device=device).results}
    assert f"({device}," in results[name].hardware[0]
    assert np.isfinite(results[name].acc) and results[name].acc > 60
