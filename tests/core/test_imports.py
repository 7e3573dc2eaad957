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
    "networks": set(),
    "training": set(),
    "store": set(),
    "search": {"networks", "training"},
    "cluster": {"networks", "training", "search"},
    "outputs": set(),
    "model": {"data", "networks", "training", "store", "search", "cluster", "outputs"},
    "baselines": {"networks", "training"},
    "bench": {
        "data",
        "networks",
        "training",
        "store",
        "search",
        "cluster",
        "model",
        "baselines",
        "outputs",
    },
    "cli": {"data", "model", "bench"},
}


@pytest.mark.parametrize("folder", [path.parent.name for path in SOURCE.glob("*/__init__.py")])
def test_imports_run_one_way(folder):
    imported = {
        node.module.split(".")[1]
        for file in (SOURCE / folder).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("bns.")
    }
    assert imported - {folder, "core"} <= MAY_IMPORT[folder]


@pytest.mark.parametrize(
    ("module", "heavy"), [("bns.cli.main", "numpy PIL torch"), ("bns.model", "torch pyarrow scipy")]
)
def test_heavy_libraries_load_only_when_used(module, heavy):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert module in loaded.split()
    assert not set(heavy.split()) & set(loaded.split())
