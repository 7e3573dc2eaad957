import ast
import subprocess
import sys
from pathlib import Path

import pytest

import bns

SOURCE = Path(bns.__file__).parent
MAY_IMPORT = {
    "core": set(),
    "data": set(),
    "training": set(),
    "networks": {"training"},
    "store": set(),
    "search": {"networks", "training"},
    "cluster": {"networks", "training", "search"},
    "outputs": set(),
    "options": set(),
    "results": {"options"},
    "predictions": {"options"},
    "inference": {"data", "networks", "training", "store", "options", "results", "predictions"},
    "baselines": {"networks", "training"},
}
MAY_IMPORT["tasks"] = MAY_IMPORT["inference"] | {"inference", "search", "cluster", "outputs"}
MAY_IMPORT["api"] = MAY_IMPORT["tasks"] | {"tasks"}
MAY_IMPORT["bench"] = MAY_IMPORT["api"] | {"api", "baselines"}
MAY_IMPORT["server"] = MAY_IMPORT["inference"] | {"inference", "outputs", "api"}
MAY_IMPORT["cli"] = {"data", "results", "predictions", "api", "bench", "server"}
PARTS = sorted(path.stem for path in SOURCE.iterdir() if not path.name.startswith(("_", "py.")))


@pytest.mark.parametrize("folder", PARTS)
def test_imports_run_one_way(folder):
    imported = {
        node.module.split(".")[1]
        for file in [*(SOURCE / folder).rglob("*.py"), *SOURCE.glob(f"{folder}.py")]
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("bns.")
    }
    assert imported - {folder, "core"} <= MAY_IMPORT[folder]


@pytest.mark.parametrize(
    ("module", "heavy"), [("bns.cli.main", "numpy PIL torch"), ("bns.api", "torch pyarrow scipy")]
)
def test_heavy_libraries_load_only_when_used(module, heavy):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert module in loaded.split()
    assert not set(heavy.split()) & set(loaded.split())
