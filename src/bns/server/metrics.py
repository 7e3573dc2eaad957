"""What `/metrics` tells Prometheus. Only the model's own task names become labels."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from threading import Lock

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bns.core.records import Task
from bns.predictions import UNFAMILIAR
from bns.server.batching import Document, parts
from bns.server.live import LiveModel

RECENT = 1000


@dataclass
class _Tally:
    images: int = 0
    unfamiliar: int = 0
    recent: deque[bool] = field(default_factory=lambda: deque(maxlen=RECENT))


class Metrics:
    def __init__(self, model: LiveModel) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter(
            "bns_requests", "Requests to predict, by status.", ["status"], registry=registry
        )
        self.seconds = Histogram(
            "bns_request_seconds", "The time to answer a request.", registry=registry
        )
        self.queue = Gauge("bns_queued_requests", "Requests under way.", registry=registry)
        self._model, self._lock = model, Lock()
        self._tallies: dict[str, _Tally] = {}
        ProcessCollector(registry=registry)
        registry.register(self)

    def counting(self, app: ASGIApp) -> ASGIApp:
        """The middleware that counts every answer, the guard's refusals too."""

        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            async def count_and_send(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self.requests.labels(message["status"]).inc()
                await send(message)

            await app(scope, receive, count_and_send if scope["method"] == "POST" else send)

        return counted

    def count(self, answers: Document) -> None:
        with self._lock:
            for part in parts(answers):
                for row in part["predictions"]:
                    if row["error"] or not (task := row.get("task", part.get("task"))):
                        continue
                    tally = self._tallies.setdefault(task, _Tally())
                    tally.images += 1
                    if row["familiarity"] is not None:
                        tally.recent.append(row["familiarity"] < UNFAMILIAR)
                        tally.unfamiliar += tally.recent[-1]

    def collect(self) -> Iterable[Metric]:
        tasks = self._model.tasks()
        with self._lock:
            self._tallies = {name: self._tallies.get(name) or _Tally() for name in tasks}
            return list(self._families(tasks))

    def _families(self, tasks: Mapping[str, Task]) -> Iterator[Metric]:
        by_task = ["task"]
        version = GaugeMetricFamily("bns_task_version", "The version served.", labels=by_task)
        images = CounterMetricFamily("bns_images", "Images answered.", labels=by_task)
        unfamiliar = CounterMetricFamily(
            "bns_unfamiliar_images", "Images unlike the task's own.", labels=by_task
        )
        share = GaugeMetricFamily(
            "bns_unfamiliar_share", f"Their share of the last {RECENT} images.", labels=by_task
        )
        for name, tally in self._tallies.items():
            version.add_metric([name], tasks[name].current)
            images.add_metric([name], tally.images)
            unfamiliar.add_metric([name], tally.unfamiliar)
            if tally.recent:
                share.add_metric([name], sum(tally.recent) / len(tally.recent))
        yield from (version, images, unfamiliar, share)
        yield GaugeMetricFamily(
            "bns_model_stale", "1 if the folder has a change that does not load.", self._model.stale
        )
