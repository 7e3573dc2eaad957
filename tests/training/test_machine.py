"""bns beside other programs, under a CPU quota, and inside a host program."""

import os
import platform
import subprocess
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info
from torch import nn

from bns.training import hardware, threads
from bns.training.hardware import computing, exact_kernels, mixed_precision
from bns.training.inference import infer

CPU = torch.device("cpu")
CPUS = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 0
several_cpus = pytest.mark.skipif(CPUS < 2, reason="needs Linux and two CPUs")


@pytest.fixture
def default_threads(monkeypatch):
    """As in a program that has said nothing about threads."""
    for name in list(os.environ):
        if name.startswith(("OMP_", "GOMP_", "MKL_", "OPENBLAS_")):
            monkeypatch.delenv(name)
    before = torch.get_num_threads()
    torch.set_num_threads(max(2, CPUS))
    yield
    torch.set_num_threads(before)


@pytest.fixture
def quota_of_one(default_threads, monkeypatch):
    monkeypatch.setattr(threads, "usable_cpus", lambda: 1)


@several_cpus
def test_a_quota_lowers_the_threads_only_while_bns_works(quota_of_one):
    with computing():
        blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
        assert (torch.get_num_threads(), blas) == (1, {1})
    assert torch.get_num_threads() == CPUS


@several_cpus
def test_a_users_own_number_of_threads_stands(quota_of_one, monkeypatch):
    torch.set_num_threads(own := os.cpu_count() + 1)
    with computing():
        assert torch.get_num_threads() == own
    torch.set_num_threads(CPUS)
    monkeypatch.setenv("OMP_NUM_THREADS", str(CPUS))
    with computing():
        assert torch.get_num_threads() == CPUS


def test_the_spare_cpus_are_the_idle_ones_and_our_own(monkeypatch):
    def measure(now, idle, own):
        monkeypatch.setattr(threads.time, "monotonic", lambda: now)
        monkeypatch.setattr(threads.time, "process_time", lambda: own)
        monkeypatch.setattr(threads, "_idle_seconds", lambda: idle)
        load.measure()
        return load.spare_cpus

    load = threads.Load()
    assert measure(10, 500, 3) == 0
    assert measure(12, 501, 6) == 2
    assert measure(12.01, 501, 6) == 2
    assert measure(14, 501, 7) == 0.5


class ScriptedLoad:
    """Gives the watcher one reading at a time."""

    def __init__(self):
        self._asking, self._answered = threading.Semaphore(0), threading.Semaphore(0)
        self.spare_cpus, self._over = 0.0, False

    def measure(self):
        if not self._over:
            self._asking.release()
            self._answered.acquire()

    def threads_after(self, spare_cpus):
        """Those of the process, once the watcher has acted on this reading."""
        for _ in range(2):
            assert self._asking.acquire(timeout=30)
            self.spare_cpus = spare_cpus
            self._answered.release()
        return set(Path("/proc/self/task").iterdir())

    def end(self):
        self._over = True
        self._answered.release()


@several_cpus
def test_openmp_has_more_threads_than_cpus_only_on_a_busy_machine(default_threads, monkeypatch):
    """That is when libgomp stops spinning. benchmarks/busy_machine.py measures the effect."""
    monkeypatch.setattr(threads, "usable_cpus", lambda: CPUS)
    monkeypatch.setattr(threads, "_load", load := ScriptedLoad())
    watchers = threading.active_count()
    with computing():
        try:
            idle = load.threads_after(CPUS)
            crowd = load.threads_after(CPUS - 1) - idle
            assert (len(crowd), torch.get_num_threads()) == (CPUS, CPUS)
            assert not crowd & load.threads_after(CPUS)
        finally:
            load.end()
    assert threading.active_count() == watchers


@pytest.mark.parametrize("variable", ["OMP_WAIT_POLICY=active", "GOMP_SPINCOUNT=1000"])
def test_a_users_own_wait_policy_stands(default_threads, monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    before = threading.active_count()
    with computing():
        assert threading.active_count() == before


@pytest.mark.parametrize(
    ("options", "taken_over"),
    [
        ({"kernel_size": 3, "padding": 1, "bias": False}, True),
        ({"kernel_size": 4}, True),
        ({"kernel_size": 1}, True),
        ({"kernel_size": (5, 2), "stride": (2, 3), "padding": (2, 0)}, True),
        ({"kernel_size": 3, "padding": 1, "padding_mode": "reflect"}, True),
        ({"kernel_size": 3, "groups": 2}, False),
        ({"kernel_size": 3, "dilation": 2}, False),
        ({"kernel_size": 3, "padding": "same"}, False),
    ],
)
@pytest.mark.parametrize("patch_values", [1, 10**6])
def test_a_convolution_on_several_threads_has_the_true_gradients(
    default_threads, monkeypatch, options, taken_over, patch_values
):
    monkeypatch.setattr(hardware, "has_bf16", lambda device: True)
    monkeypatch.setattr("bns.training.convolution._PATCH_VALUES", patch_values)
    with hardware.seeded(0):
        layer = hardware.place(nn.Conv2d(4, 6, **options), CPU)
        x = torch.randn(5, 4, 11, 9, requires_grad=True)

    def gradients(precision):
        with precision:
            y = layer(x)
        return y, torch.autograd.grad(y.float().square().sum(), [x, *layer.parameters()])

    y, found = gradients(mixed_precision(CPU))
    assert (y.grad_fn.name() == "_ConvolutionBackward") == taken_over
    for one, true in zip(found, gradients(nullcontext())[1], strict=True):
        assert (one - true).norm() < 0.01 * true.norm()


def in_a_host(program):
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert not result.returncode, result.stderr
    return result.stdout.split()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="concerns glibc's heap")
def test_freed_memory_is_kept_only_while_bns_works():
    program = """
import ctypes, resource
from bns.training.hardware import computing

libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20
def use_and_free():
    for block in [ctypes.memset(libc.malloc(20 << 20), 1, 20 << 20) for _ in range(8)]:
        libc.free(block)
    print(resident() - before)

with computing():
    before = resident()
    use_and_free()
print(resident() - before)
use_and_free()
"""
    while_working, afterwards, later = map(int, in_a_host(program))
    assert while_working > 120
    assert max(afterwards, later) < 40


BACKENDS = torch.backends
OPERATIONS = BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv


def precisions():
    return [operation.fp32_precision for operation in OPERATIONS]


@pytest.fixture
def own_precisions():
    before = precisions()
    yield
    torch.set_float32_matmul_precision("highest")
    BACKENDS.fp32_precision = "none"
    for operation, precision in zip(OPERATIONS, before, strict=True):
        operation.fp32_precision = precision


@pytest.mark.parametrize(
    "ask",
    [
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(BACKENDS.cuda.matmul, "allow_tf32", True),
        lambda: setattr(BACKENDS.cudnn.conv, "fp32_precision", "ieee"),
        lambda: setattr(BACKENDS.mkldnn.conv, "fp32_precision", "bf16"),
        lambda: setattr(BACKENDS, "fp32_precision", "tf32"),
    ],
)
def test_a_hosts_precision_neither_reaches_bns_nor_is_lost(own_precisions, ask):
    with hardware.seeded(0):
        network = nn.Sequential(nn.Conv2d(3, 32, 3), nn.Flatten(), nn.Linear(32 * 14 * 14, 64))
    pixels = np.random.default_rng(0).integers(0, 256, (4, 3, 16, 16), np.uint8)
    expected = infer(network, pixels, CPU)
    ask()
    asked = precisions()
    with exact_kernels():
        assert set(precisions()) <= {"ieee", "none"}
        assert BACKENDS.cudnn.deterministic
    np.testing.assert_array_equal(infer(network, pixels, CPU), expected)
    assert (precisions(), BACKENDS.cudnn.deterministic) == (asked, False)


def test_an_inherited_precision_goes_on_following_the_hosts(own_precisions):
    BACKENDS.fp32_precision = "tf32"
    with exact_kernels():
        pass
    BACKENDS.fp32_precision = "ieee"
    assert BACKENDS.cuda.matmul.fp32_precision == "ieee"


def test_kernels_stay_exact_until_the_last_of_overlapping_calls_ends(own_precisions):
    torch.set_float32_matmul_precision("high")
    first, second = exact_kernels(), exact_kernels()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert BACKENDS.cuda.matmul.fp32_precision == "ieee"
    assert torch.get_float32_matmul_precision() == "high"
