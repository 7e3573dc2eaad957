"""What a run is measured on: the code, the hardware, and the most memory that it holds."""

import json
import re
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import TypedDict

import torch

from bns.training.hardware import has_bf16


class Code(TypedDict):
    """The fields of a `Run` that say which bns made it."""

    release: str
    commit: str | None
    dirty: bool


@cache
def running_code() -> Code:
    """Read once, since a checkout may move on while the process keeps the code that it loaded."""
    return code_at(Path(__file__).parents[1])


def code_at(package: Path) -> Code:
    """The commit is known for a git checkout, and for a package installed from a repository."""
    installed = distribution("bns")

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(package), *words]
        return subprocess.run(command, capture_output=True, check=True).stdout.decode("latin-1")

    with suppress(OSError, subprocess.CalledProcessError):
        # An environment may lie inside the checkout of another project, which does not track it.
        git("ls-files", "--error-unmatch", "__init__.py")
        # Only the source counts, so that results written into the checkout leave it clean.
        dirty = bool(git("status", "--porcelain", "."))
        return Code(release=installed.version, commit=git("rev-parse", "HEAD").strip(), dirty=dirty)
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    is_installed = Path(str(installed.locate_file("bns"))).resolve() == package.resolve()
    commit = origin.get("vcs_info", {}).get("commit_id") if is_installed else None
    return Code(release=installed.version, commit=commit, dirty=False)


def hardware(device: torch.device) -> str:
    name = torch.cpu.get_capabilities()["cpu_name"]
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    precision = "bf16" if has_bf16(device) else "fp32"
    return f"{name} ({device.type}, {precision}), threads: {torch.get_num_threads()}"


def reset_peak_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory(device: torch.device) -> int | None:
    """In bytes since the reset: tensors on a CUDA device, otherwise the process, on Linux only."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    with suppress(OSError):
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return None
