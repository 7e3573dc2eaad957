"""Where a search's trials run."""

from collections.abc import Iterator
from contextlib import contextmanager

from bns.model.job import Job
from bns.search.executor import Executor, Journal
from bns.search.workbench import Workbench


@contextmanager
def open_executor(
    workbench: Workbench, journal: Journal, ray: str | None, job: Job
) -> Iterator[Executor]:
    if ray is None:
        yield Executor(workbench, journal)
        return
    from bns.cluster.pool import open_pool
    from bns.cluster.trials import RayExecutor

    with open_pool(ray, job.listener, gpus=not job.asked_for_cpu) as pool:
        yield RayExecutor(workbench, journal, pool)
