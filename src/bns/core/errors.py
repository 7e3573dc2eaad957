"""Failures that a user can put right. Each message names the cause and the remedy."""

import re
from contextvars import ContextVar

ON_COMMAND_LINE = ContextVar("on_command_line", default=False)
_FLAG = re.compile(r"`[^`]*`|(?<![^\s(])--([a-z][a-z-]*[a-z])(?![\w/]|\.\w)(?: ('[^']*'))?")
_ARGUMENTS = {"set": "settings", "method": "methods", "class": "classes"}
"""Those that are not named as their flags are."""


def for_caller(message: str) -> str:
    """Messages name options by their flags. A Python caller reads the arguments' names instead."""

    def argument(flag: re.Match[str]) -> str:
        if not flag[1]:  # A whole command, to be typed as it stands.
            return flag[0]
        if flag[1].endswith("multi-label"):
            return f"`multi_label={flag[1] == 'multi-label'}`"
        name = _ARGUMENTS.get(flag[1], flag[1].replace("-", "_"))
        return f"`{name}={flag[2]}`" if flag[2] else f"`{name}`"

    return message if ON_COMMAND_LINE.get() else _FLAG.sub(argument, message)


class BnsError(Exception):
    """Base of every error that bns raises on purpose."""

    def __str__(self) -> str:
        return for_caller(super().__str__())


class DataError(BnsError):
    """Images or labels cannot be used as given."""


class ModelError(BnsError):
    """A model folder cannot be opened or changed as asked."""


class DamagedFileError(ModelError):
    """A file of the model is missing, or is not what the model recorded."""
