"""Measures methods on streams of tasks, on equal terms."""

from bns.bench.experiment import Experiment, bench
from bns.bench.summary import Report, summarise

__all__ = ["Experiment", "Report", "bench", "summarise"]
