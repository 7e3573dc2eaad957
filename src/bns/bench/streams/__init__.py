"""The streams of tasks that methods are measured on, and the reading of their datasets."""

from bns.bench.streams.catalogue import STREAMS, Stream, load_stream
from bns.bench.streams.reading import TaskImages, find_dataset

__all__ = ["STREAMS", "Stream", "TaskImages", "find_dataset", "load_stream"]
