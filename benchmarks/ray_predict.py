"""`predict` on two loopback nodes, beside two plain processes, and what more workers would gain.

Each side has two workers of one thread, and they take turns. A plain process predicts every second
photo and tells no one. Start-up is timed apart. Wall times need two idle cores; CPU times, which
count all of Ray's processes, do not. A last run on Ray loses a worker halfway, and every run must
give the same answers.
"""

import argparse
import json
import os
import pickle
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from functools import cache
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


def plain(model: Path, task: str | None, paths: list[Path]) -> bytes:
    return pickle.dumps(join(list(printed(opened(model).predict_batches(paths, task)))))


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
    spent["cpu"] = spent["driver"] + spent["workers"] + spent["helpers"]


def same(a, b) -> bool:
    return list(a) == list(b) and a.probabilities.tobytes() == b.probabilities.tobytes()


def main() -> None:
    from loopback import loopback_cluster

    from bns.cluster.pool import open_pool

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--task")
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument(
        "--at", type=float, nargs="*", default=[], help="also project these ms a photo"
    )
    arguments = parser.parse_args()
    found = sorted(path for path in arguments.folder.rglob("*") if is_image_name(path.name))
    paths = found[:: max(1, len(found) // arguments.images)][: arguments.images]
    given, heard = (arguments.model, arguments.task), []
    model = bns.Model(arguments.model, device="cpu", listener=heard.append)

    def on_ray(paths: list[Path]):
        return printed(model.predict_batches(paths, arguments.task, ray="auto"))

    with ProcessPoolExecutor(WORKERS, get_context("spawn")) as processes, loopback_cluster(WORKERS):

        def on_processes(paths: list[Path]) -> list[bytes]:
            shares = [processes.submit(plain, *given, paths[n::WORKERS]) for n in range(WORKERS)]
            return [share.result() for share in shares]

        start = time.perf_counter()
        on_processes(paths[:256])
        starts = {"plain": time.perf_counter() - start}
        # The pool is kept, so that its workers start once.
        with (
            open_pool("auto", heard.append, gpus=False) as pool,
            mock.patch("bns.tasks.spread.open_pool", return_value=nullcontext(pool)),
        ):
            start = time.perf_counter()
            list(on_ray(paths[:256]))
            starts["ray"] = time.perf_counter() - start
            while len(actors := family("ray::Worker")) < WORKERS or len(pool._idle) < WORKERS:
                list(on_ray(paths[:256]))
            plains = family("spawn_main")
            helpers = [one for one in family() if one not in (*actors, *plains)]
            rounds = []
            for _ in range(arguments.repeats):
                with clocks(plains, []) as alone:
                    shares = on_processes(paths)
                with clocks(actors, helpers) as spread:
                    answers = join(list(on_ray(paths)))
                rounds.append({"plain": alone, "ray": spread})
                for n, share in enumerate(map(pickle.loads, shares)):
                    if answers.probabilities[n::WORKERS].tobytes() != share.probabilities.tobytes():
                        raise SystemExit("Ray's answers differ from a plain process's.")
            pieces, rows, victims = [], 0, actors[:1]
            for piece in on_ray(paths):
                pieces.append(piece)
                if (rows := rows + len(piece)) > len(paths) / 2 and victims:
                    victims.pop().kill()
            if not any("lost" in str(event) for event in heard) or not same(join(pieces), answers):
                raise SystemExit("No worker was lost, or the answers changed.")

    def median(figure) -> float:
        return statistics.median(figure(one["ray"], one["plain"]) for one in rounds)

    # All that is not a worker's counts as serial, though each node has helpers of its own.
    serial = median(lambda ray, _: ray["driver"] + ray["helpers"]) / len(paths)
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
        "cpu_overhead": median(lambda ray, plain: ray["cpu"] / plain["cpu"]) - 1,
        "serial_ms_a_photo": 1000 * serial,
        "projected_speed_up_by_ms_a_photo": {
            round(ms, 1): {workers: speed_up(ms / 1000, workers) for workers in (8, 64)}
            for ms in (1000 * in_process, *arguments.at)
        },
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
