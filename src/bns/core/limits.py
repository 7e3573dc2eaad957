"""Limits that stored records obey too. docs/data.md states them."""

MAX_CLASSES = 10_000
MIN_IMAGE_SIZE = 16
MAX_IMAGE_SIZE = 1024
"""The side of the square that a network sees, not of the user's files."""
