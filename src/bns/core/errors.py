"""Failures that a user can put right. Each message names the cause and the remedy."""


class BnsError(Exception):
    """Base of every error that bns raises on purpose."""


class DataError(BnsError):
    """Images or labels cannot be used as given."""


class ModelError(BnsError):
    """A model folder cannot be opened or changed as asked."""


class DamagedFileError(ModelError):
    """A file of the model is missing, or is not what the model recorded."""
