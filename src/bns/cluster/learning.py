"""Who does the heavy work of `learn`: this process, or a pool's workers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from bns.cluster.features import PoolTrainer
from bns.cluster.pool import open_pool
from bns.cluster.trials import PoolExecutor
from bns.core.events import Context
from bns.search.executor import Executor
from bns.search.trainer import Trainer


class Workforce(NamedTuple):
    trainer: Callable[..., Trainer] = Trainer
    executor: Callable[..., Executor] = Executor


@contextmanager
def open_workforce(address: str | None, context: Context) -> Iterator[Workforce]:
    if address is None:
        yield Workforce()
        return
    with open_pool(address, context.listener, gpus=not context.asked_for_cpu) as pool:
        yield Workforce(partial(PoolTrainer, pool=pool), partial(PoolExecutor, pool=pool))
