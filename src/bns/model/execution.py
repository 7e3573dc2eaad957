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
    yield Executor(workbench, journal)
