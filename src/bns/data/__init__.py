"""Turns people's files and arrays into `Images`. Nothing here imports PyTorch."""

from bns.data.clean import Cleaned, clean
from bns.data.dataset import Data, Dataset, open_dataset
from bns.data.labels import class_order
from bns.data.listing import Listing, Loaded, Skipped, Survey, skipped_notes
from bns.data.samples import Part, ReadOptions
from bns.data.split import Split, choose_held_out
from bns.data.stream import Batch, Inputs, stream_images

__all__ = [
    "Batch",
    "Cleaned",
    "Data",
    "Dataset",
    "Inputs",
    "Listing",
    "Loaded",
    "Part",
    "ReadOptions",
    "Skipped",
    "Split",
    "Survey",
    "choose_held_out",
    "class_order",
    "clean",
    "open_dataset",
    "skipped_notes",
    "stream_images",
]
