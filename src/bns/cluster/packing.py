"""Sends a user's class to workers that do not have its file."""

import pickle
import sys
from contextlib import ExitStack

import cloudpickle

from bns.core.errors import BnsError


def pack(value: object, kind: type) -> bytes:
    """Pickles `value` with the code of `kind` and its bases, unless they are bns's or Python's."""
    everywhere = {"bns", "torch", *sys.stdlib_module_names}
    names = {base.__module__ for base in kind.__mro__} & sys.modules.keys()
    with ExitStack() as undo:
        for name in names - cloudpickle.list_registry_pickle_by_value():
            if name.partition(".")[0] not in everywhere:
                cloudpickle.register_pickle_by_value(sys.modules[name])
                undo.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        try:
            return cloudpickle.dumps(value)
        except (TypeError, pickle.PicklingError) as error:
            raise BnsError(
                f"{kind.__name__} cannot be sent to workers ({error}). "
                "Create such objects in its methods, not at the top of its file."
            ) from error
