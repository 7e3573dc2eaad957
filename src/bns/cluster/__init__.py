"""Spreads work over this machine's processes, or over a Ray cluster. Only the latter needs Ray."""

from importlib.util import find_spec

from bns.core.errors import BnsError

LOCAL = "local"


def require_ray_for(address: str) -> None:
    if address != LOCAL and find_spec("ray") is None:
        raise BnsError(
            "A cluster needs Ray. Install it with: pip install 'bns[ray]'\n"
            "For this machine alone, give --ray 'local'."
        )
