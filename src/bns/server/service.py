"""The routes of `bns serve`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from itertools import chain
from typing import Annotated

import torch
from anyio import CapacityLimiter, to_thread
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from bns.data import Batch, stream_images
from bns.options import Selection
from bns.server import schema
from bns.server.batching import Batcher, Document, Question, parts
from bns.server.guard import Rules
from bns.server.hosting import Json, new_app
from bns.server.live import LiveModel
from bns.server.metrics import Metrics
from bns.server.uploads import Upload, read_uploads
from bns.training.inference import rows_to_hand_over


def service(model: LiveModel, rules: Rules, max_queue: int = 64) -> FastAPI:
    app = new_app(rules, title="bns", version=version("bns"), responses=schema.REFUSALS)
    batcher, metrics, threads = Batcher(model.device), Metrics(model), CapacityLimiter(max_queue)
    # Only for the description: the guard has checked the token by then.
    secured = [Depends(HTTPBearer(auto_error=False))] if rules.token else []
    queued = 0
    metrics.queue.set_function(lambda: queued)

    @contextmanager
    def place_in_queue() -> Iterator[None]:
        """Taken before the body is read, so that the queue bounds the memory too."""
        nonlocal queued
        if queued >= max_queue:
            cause = f"The queue is full, with {max_queue} requests. Try again in a moment."
            raise HTTPException(503, cause, {"Retry-After": "1"})
        queued, start = queued + 1, time.perf_counter()
        try:
            yield
        finally:
            queued -= 1
        metrics.seconds.observe(time.perf_counter() - start)

    def answer(uploads: list[Upload], options: schema.Options) -> Document:
        """From one answerer, and so from one version. It queues a batch at a time, which lets a
        small request pass a large one."""
        answerer = model.answerer(options.task, options.fast, options.unknown)
        selection = Selection(options.top or 1, options.min_probability, options.unknown)
        question = Question(answerer, selection, ranked=options.top is not None)
        rows = rows_to_hand_over(min(one.size for one in answerer.formats))
        batches = _if_any_readable(stream_images(uploads, answerer.formats, rows))
        whole, *rest = (batcher.answer(question, batch) for batch in batches)
        for more in rest:
            for part, its_more in zip(parts(whole), parts(more), strict=True):
                part["predictions"] += its_more["predictions"]
        metrics.count(whole)
        return whole

    @app.get("/health")
    async def health() -> schema.Health:
        """Answers once the model is loaded, and needs no token."""
        return schema.Health(status="ok")

    @app.get("/v1/tasks", dependencies=secured)
    def tasks() -> schema.Tasks:
        """Each task's name, version and classes."""
        return schema.Tasks(
            tasks=[
                schema.Task(name=name, version=t.current, classes=[*t.version.route.head.classes])
                for name, t in model.tasks().items()
            ]
        )

    @app.post(
        "/v1/predict",
        dependencies=secured,
        response_model=schema.OneTask | schema.AllTasks | schema.PickedTasks,
        openapi_extra=schema.IMAGES,
    )
    async def predict(request: Request, options: Annotated[schema.Options, Query()]) -> Response:
        """What `bns predict --json` prints."""
        with place_in_queue():
            uploads = await read_uploads(request)
            try:
                return Json(await to_thread.run_sync(answer, uploads, options, limiter=threads))
            except torch.OutOfMemoryError:
                raise HTTPException(503, "The GPU ran out of memory. Try again.") from None

    @app.get("/metrics", dependencies=secured, response_class=PlainTextResponse)
    def prometheus() -> Response:
        """Counts, times and each task's share of unfamiliar images, as Prometheus text."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    app.add_middleware(metrics.counting)
    return app


def _if_any_readable(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Beside readable images, a broken one gets a row with its error, as in `predict`."""
    seen = []
    for batch in batches:
        seen.append(batch)
        if not all(map(all, batch.errors_by_format.values())):
            return chain(seen, batches)
    raise HTTPException(422, f"{seen[0].names[0]!r} cannot be read: {seen[0].errors[0]}.")
