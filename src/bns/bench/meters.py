"""What a run was measured on, and the most memory that it held."""

import re
from contextlib import suppress
from pathlib import Path

import torch

from bns.training.hardware import has_bf16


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
