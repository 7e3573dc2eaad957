"""The public verbs, which join the data, the search and the store."""

from bns.model.model import Model

__all__ = ["Model"]
