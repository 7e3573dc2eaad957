"""`predict` on two loopback nodes, beside two plain processes, and what more workers would gain.

Each side has two workers of one thread, and they take turns. A plain process predicts half of the
photos and tells no one. Start-up is timed apart. Wall times need two idle cores, and CPU times do
not. A last run on Ray loses a worker halfway, and every run must give the same answers.
"""

import argparse
import json
import os
import pickle
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

os.environ["OMP_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import bns
from bns.cli.answer_formats import print_csv
from bns.data.files import is_image_name
from bns.results import join

WORKERS, MILLION = 2, 1_000_000
opened = cache(lambda path: bns.Model(path, device="cpu"))


def printed(pieces):
    """Formatting the CSV is part of the command's work."""
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        for piece in pieces:
            print_csv(piece, False, header=False)
            yield piece


def plain(model: Path, task: str | None, folder: Path) -> bytes:
    return pickle.dumps(join(list(printed(opened(model).predict_batches(folder, task)))))


def family(word: str = "") -> list:
    import psutil

    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * (word in " ".join(process.cmdline()))
    return found


@contextmanager
def clocks(workers: list, helpers: list):
    """Seconds on the wall, and of CPU in this process, the workers and the rest of Ray."""

    def read() -> dict[str, float]:
        groups = {"workers": workers, "helpers": helpers}
        used = {name: sum(sum(p.cpu_times()[:2]) for p in group) for name, group in groups.items()}
        return {"wall": time.perf_counter(), "driver": time.process_time(), **used}

    before, spent = read(), {}
    yield spent
    spent |= {name: value - before[name] for name, value in read().items()}


def same(a, b) -> bool:
    return list(a) == list(b) and a.probabilities.tobytes() == b.probabilities.tobytes()


def deal(paths: list[Path], folder: Path) -> Path:
    """Links, in a subfolder for each plain process."""
    for n, path in enumerate(paths):
        (share := folder / str(n % WORKERS)).mkdir(parents=True, exist_ok=True)
        (share / f"{n}{path.suffix}").symlink_to(path.resolve())
    return folder


def measure(
    path: Path, task: str | None, photos: Path, few: Path, repeats: int
) -> tuple[dict, list]:
    """Each side's seconds to start, and each round's clocks."""
    from loopback import loopback_cluster

    from bns.cluster.pool import open_pool

    heard, starts, rounds = [], {}, []
    model = bns.Model(path, device="cpu", listener=heard.append)

    def on_ray(folder: Path):
        return printed(model.predict_batches(folder, task, ray="auto"))

    def on_processes(folder: Path) -> list[bytes]:
        return list(processes.map(partial(plain, path, task), sorted(folder.iterdir())))

    with (
        ProcessPoolExecutor(WORKERS, get_context("spawn")) as processes,
        loopback_cluster(WORKERS),
        # The pool is kept, so that its workers start once.
        open_pool("auto", heard.append, gpus=False) as pool,
        mock.patch("bns.tasks.spread.open_pool", return_value=nullcontext(pool)),
    ):
        for name, run in ("plain", on_processes), ("ray", on_ray):
            start = time.perf_counter()
            list(run(few))
            starts[name] = time.perf_counter() - start
        while len(pool._idle) < WORKERS:
            list(on_ray(few))
        actors, plains = family("ray::Worker"), family("spawn_main")
        helpers = [one for one in family() if one not in (*actors, *plains)]
        for _ in range(repeats):
            with clocks(plains, helpers) as alone:
                shares = on_processes(photos)
            with clocks(actors, helpers) as spread:
                answers = join(list(on_ray(photos)))
            rounds.append({"plain": alone, "ray": spread})
            if not same(answers, join([*map(pickle.loads, shares)])):
                raise SystemExit("Ray's answers differ from the plain processes'.")
        pieces, rows, victims = [], 0, actors[:1]
        for piece in on_ray(photos):
            pieces.append(piece)
            if (rows := rows + len(piece)) > len(answers) / 2 and victims:
                victims.pop().kill()
        if not any("lost" in str(event) for event in heard) or not same(join(pieces), answers):
            raise SystemExit("No worker was lost, or the answers changed.")
    return starts, rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--task")
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument(
        "--at", type=float, nargs="*", default=[], help="more ms a photo to project"
    )
    arguments = parser.parse_args()
    found = sorted(path for path in arguments.folder.rglob("*") if is_image_name(path.name))
    paths = found[:: max(1, len(found) // arguments.images)][: arguments.images]
    with tempfile.TemporaryDirectory() as scratch:
        folders = deal(paths, Path(scratch, "all")), deal(paths[:128], Path(scratch, "few"))
        starts, rounds = measure(arguments.model, arguments.task, *folders, arguments.repeats)

    def median(figure) -> float:
        return statistics.median(figure(one["ray"], one["plain"]) for one in rounds)

    def outside(side: dict) -> float:
        return side["driver"] + side["helpers"]

    def serial_seconds(ray: dict, plain: dict) -> float:
        """All but the workers' CPU time, less what the cluster spends while it has no work."""
        return outside(ray) - outside(plain) / plain["wall"] * ray["wall"]

    serial = median(serial_seconds) / len(paths)
    in_worker = median(lambda ray, _: ray["workers"]) / len(paths)
    in_process = median(lambda _, plain: plain["workers"]) / len(paths)

    def speed_up(seconds: float, workers: int) -> float:
        """For a million photos, by Amdahl's law, though the serial work overlaps the workers'."""
        each = serial + (seconds + max(0, in_worker - in_process)) / workers
        return round(MILLION * seconds / (starts["ray"] + MILLION * each), 1)

    figures = {
        "images": len(paths),
        "megabytes": sum(path.stat().st_size for path in paths) / 1e6,
        "start_up_seconds": starts,
        "rounds": rounds,
        "wall_overhead": median(lambda ray, plain: ray["wall"] / plain["wall"]) - 1,
        "cpu_overhead": (serial + in_worker) / in_process - 1,
        "cores_of_the_idle_cluster": median(lambda _, plain: outside(plain) / plain["wall"]),
        "serial_ms_a_photo": 1000 * serial,
        "projected_speed_up_by_ms_a_photo": {
            round(ms, 1): {workers: speed_up(ms / 1000, workers) for workers in (8, 64)}
            for ms in (1000 * in_process, *arguments.at)
        },
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
