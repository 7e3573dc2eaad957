"""The servers on loopback. Each server is a process of its own, with this one's threads.

speed    One photo beside `Model.predict`, and 16 clients beside a plain FastAPI service around the
         timm network of MODEL's first pretrained task. They take turns, and the medians count.
memory   All of MODEL's tasks beside one, after each has answered.
changes  Clients ask while another process learns, updates, rolls back and removes.
fuzz     schemathesis against the OpenAPI description. Install it first.
review   The page of `bns review` in Chromium, on 20,000 small generated images in 100 classes.
"""

import argparse
import io
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count, cycle
from pathlib import Path
from statistics import median
from threading import Event

import httpx
import numpy as np
import psutil
import torch
from PIL import Image
from predict_speed import timm_network
from sklearn.datasets import load_digits

import bns
from bns.data.files import is_image_name
from bns.networks.backbone import backbone_of
from bns.store import Store
from bns.training.hardware import choose_device, has_bf16

CLIENTS = 16
SMALL = {"network": "convnet", "image_size": 16, "effort": 0.1}


@dataclass(frozen=True)
class Server:
    process: psutil.Process
    client: httpx.Client

    def ask(self, image: bytes, task: str) -> httpx.Response:
        return self.client.post("/v1/predict", params={"task": task}, content=image)

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def megabytes(self) -> float:
        return round(self.process.memory_info().rss / 1e6, 1)


@contextmanager
def started(*words: object) -> Iterator[Server]:
    command = [sys.executable, *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with httpx.Client(base_url=url, timeout=600, trust_env=False) as client:
                yield Server(psutil.Process(process.pid), client)
        finally:
            process.terminate()


def serving(model: Path, *options: object):
    return started("-m", "bns", "serve", model, "--port", 0, *options)


def pretrained_task(model: Path):
    with Store(model).reading() as snapshot:
        tasks = map(snapshot.task, snapshot.names)
        return next(t for t in tasks if not backbone_of(t.version.route.architecture).cheap)


def photos(folder: Path, most: int) -> list[Path]:
    found = sorted(path for path in folder.rglob("*") if is_image_name(path.name))
    return found[:: max(1, len(found) // most)][:most]


def plain(arguments: argparse.Namespace) -> None:
    """The service that one would write by hand. FastAPI runs it on a pool of 40 threads."""
    from fastapi import Body, FastAPI

    from bns.server.hosting import Listener

    route, app = pretrained_task(arguments.model).version.route, FastAPI()
    probabilities = timm_network(route, arguments.device)

    @app.post("/v1/predict")
    def predict(image: bytes = Body(media_type="application/octet-stream")) -> dict:
        probability, index = probabilities([io.BytesIO(image)])[0].max(0)
        return {"label": route.head.classes[index], "probability": float(probability)}

    listener = Listener("127.0.0.1", 0)
    print(listener.url, flush=True)
    listener.run(app)


def speed(arguments: argparse.Namespace) -> dict:
    model, device, task = arguments.model, arguments.device, pretrained_task(arguments.model).name
    paths, opened = photos(arguments.folder, arguments.images), bns.Model(model, device=device)
    images = [path.read_bytes() for path in paths]

    def seconds(call: Callable, *given: object) -> float:
        start = time.perf_counter()
        call(*given)
        return time.perf_counter() - start

    def throughput(server: Server) -> tuple[float, float]:
        """Photos a second, by the clock and by the server's CPU time."""
        cpu, start = server.cpu_seconds(), time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(lambda image: server.ask(image, task).raise_for_status(), images))
        spent = time.perf_counter() - start, server.cpu_seconds() - cpu
        return len(images) / spent[0], len(images) / spent[1]

    with ExitStack() as stack:
        commands = {
            "plain": started(__file__, "plain", model, "--device", device),
            "bns": serving(model, "--device", device),
            "fast": serving(model, "--device", device, "--fast"),
        }
        servers = {name: stack.enter_context(command) for name, command in commands.items()}
        for server in servers.values():
            server.ask(images[0], task).raise_for_status()
        opened.predict(paths[0], task)
        pairs = [
            (seconds(servers["bns"].ask, image, task), seconds(opened.predict, path, task))
            for path, image in zip(paths, images, strict=True)
        ]
        rounds = [
            {name: throughput(server) for name, server in servers.items()}
            for _ in range(arguments.repeats)
        ]
    figures = {
        "served_ms": 1000 * median(served for served, _ in pairs),
        "predict_ms": 1000 * median(direct for _, direct in pairs),
        "latency_ratio": median(served / direct for served, direct in pairs),
    }
    for index, clock in enumerate(("second", "cpu_second")):
        for name in servers:
            figures[f"{name}_photos_a_{clock}"] = median(one[name][index] for one in rounds)
        for name in "bns", "fast":
            ratios = (one[name][index] / one["plain"][index] for one in rounds)
            figures[f"{name}_over_plain_a_{clock}"] = median(ratios)
    setting = {"threads": torch.get_num_threads(), "bf16": has_bf16(choose_device(device))}
    return setting | {name: round(value, 2) for name, value in figures.items()}


def memory(arguments: argparse.Namespace) -> dict:
    images = [path.read_bytes() for path in photos(arguments.folder, 26)]

    def megabytes(model: Path) -> tuple[int, float]:
        with serving(model, "--device", arguments.device) as server:
            names = [task["name"] for task in server.client.get("/v1/tasks").json()["tasks"]]
            for image, task in zip(images, cycle([*names, "all"])):
                server.ask(image, task).raise_for_status()
            return len(names), server.megabytes()

    with tempfile.TemporaryDirectory() as folder:
        alone = Path(folder, "alone")
        bns.Model(arguments.model).export(alone, pretrained_task(arguments.model).name)
        (tasks, every), (_, one) = megabytes(arguments.model), megabytes(alone)
    return {"tasks": tasks, "all_mb": every, "one_mb": one, "ratio": round(every / one, 3)}


def digits(seed: int) -> tuple[np.ndarray, list[str]]:
    data = load_digits()
    rows = np.random.default_rng(seed).choice(np.flatnonzero(data.target < 3), 90, replace=False)
    return (data.images[rows] * 15).astype(np.uint8), [str(n) for n in data.target[rows]]


def changes(arguments: argparse.Namespace) -> dict:
    """One version must always give the image one answer, or a request has mixed two."""
    Image.fromarray(digits(0)[0][0]).save(image := io.BytesIO(), "PNG")
    statuses, answers, sizes, verbs, over = Counter(), {}, [], Counter(), Event()

    def ask(server: Server, task: str) -> None:
        while not over.wait(arguments.pause):
            try:
                response = server.ask(image.getvalue(), task)
            except httpx.HTTPError as error:
                statuses[f"{task}: {type(error).__name__}"] += 1
                continue
            statuses[f"{task}: {response.status_code}"] += 1
            whole = response.json()
            for part in whole.get("tasks", [whole]):
                if part.get("task") in ("steady", "changing"):
                    seen = answers.setdefault((part["task"], part["version"]), set())
                    seen.add(part["predictions"][0]["probability"])

    with tempfile.TemporaryDirectory() as folder:
        model = bns.Model(Path(folder, "model"), device="cpu")
        for seed, task in enumerate(("steady", "changing")):
            model.learn(digits(seed), task, **SMALL)
        steps, seeds = {}, count(2)
        steps["learn"] = lambda: model.learn(digits(next(seeds)), "passing", **SMALL)
        steps["update"] = lambda: model.update(
            digits(next(seeds)), "changing", effort=0.1, force=True
        )
        steps["rollback"] = lambda: model.rollback("changing")
        steps["remove"] = lambda: verbs.update(leftovers=bool(model.remove("passing").leftovers))
        with serving(model.path, "--device", "cpu") as server, ThreadPoolExecutor(5) as pool:
            tasks = "steady", "changing", "all", "auto", "passing"
            clients, end = (
                [pool.submit(ask, server, t) for t in tasks],
                time.time() + arguments.seconds,
            )
            try:
                for verb, step in cycle(steps.items()):
                    step()
                    verbs[verb] += 1
                    time.sleep(2)
                    sizes.append(server.megabytes())
                    if time.time() > end:
                        break
            finally:
                over.set()
            for client in clients:
                client.result()
    return {
        "changes": verbs,
        "statuses": dict(sorted(statuses.items())),
        "versions_seen": len(answers),
        "versions_with_two_answers": sum(len(seen) > 1 for seen in answers.values()),
        "mb_by_tenth": [round(max(part)) for part in np.array_split(sizes, 10) if len(part)],
    }


def fuzz(arguments: argparse.Namespace) -> dict:
    if not (program := shutil.which("schemathesis")):
        sys.exit("schemathesis is not on PATH: pip install schemathesis")
    with serving(arguments.model) as server, tempfile.TemporaryDirectory() as folder:
        checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
        command = [program, "run", str(server.client.base_url.join("/openapi.json")), "--seed", "0"]
        command += ["--checks", checks, "--max-examples", str(arguments.examples)]
        status = subprocess.run(command, cwd=folder, stdout=sys.stderr).returncode
        lines = server.client.get("/metrics").text.splitlines()
    counts = dict(line.split() for line in lines if line.startswith("bns_requests_total"))
    return {"passed": status == 0, **counts}


def review(arguments: argparse.Namespace) -> dict:
    """From each key to the frame that shows its result, by the browser's clock."""
    from playwright.sync_api import sync_playwright

    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 128, (arguments.classes, 4, 4)).repeat(4, 1).repeat(4, 2)

    def draw(size: int) -> tuple[np.ndarray, list[str]]:
        classes = np.arange(size) % arguments.classes
        images = patterns[classes] + rng.integers(0, 128, (size, 16, 16))
        return images.astype(np.uint8), [f"class {number}" for number in classes]

    timed = """async ([key, selector]) => {
        const [start, options] = [performance.now(), {subtree: true, childList: true}];
        const changed = new Promise(done =>
            new MutationObserver(done).observe(document.querySelector(selector), options));
        document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
        await changed;
        await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
        return performance.now() - start;
    }"""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        model, data = Path(folder, "model"), Path(folder, "data")
        bns.Model(model).learn(draw(20 * arguments.classes), "many", **SMALL)
        for row, (image, label) in enumerate(zip(*draw(arguments.images), strict=True)):
            (data / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(data / label / f"{row}.png")
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[offline]
        )
        with started("-m", "bns", "review", model, data, "--no-browser") as server:
            while server.client.get("api/status").json()["job"]:
                time.sleep(1)
            figures = {"cpu_seconds_until_ranked": server.cpu_seconds()}
            (tab := browser.new_page()).goto(str(server.client.base_url))
            tab.wait_for_selector(".card:focus")
            figures["load_ms"] = tab.evaluate("performance.now()")
            for name, key, selector in [
                ("decision_ms", "k", "#saved"),
                ("next_page_ms", "PageDown", "#doubtful-view .cards"),
                ("matrix_ms", "3", "#matrix"),
            ]:
                tab.wait_for_timeout(3000)
                figures[name] = median(tab.evaluate(timed, [key, selector]) for _ in range(5))
    return {name: round(value) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)

    def command(run: Callable, *paths: str, **options: object) -> None:
        one = commands.add_parser(run.__name__)
        one.set_defaults(run=run)
        for name in paths:
            one.add_argument(name, type=Path)
        for name, default in options.items():
            one.add_argument(f"--{name}", type=type(default), default=default)

    command(speed, "model", "folder", images=64, repeats=3, device="cpu")
    command(memory, "model", "folder", device="cpu")
    command(changes, seconds=600, pause=0.1)
    command(fuzz, "model", examples=300)
    command(review, images=20_000, classes=100)
    command(plain, "model", device="cpu")
    arguments = parser.parse_args()
    print(json.dumps(arguments.run(arguments), indent=2))


if __name__ == "__main__":
    main()
