"""Runs work on a Ray cluster. Importing this package needs the `ray` extra."""

from importlib.util import find_spec

from bns.core.errors import BnsError

if find_spec("ray") is None:
    raise BnsError("--ray needs Ray. Install it with: pip install 'bns[ray]'")
