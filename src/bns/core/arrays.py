"""The one encoding of arrays, which also gives them their name."""

import hashlib

import numpy as np
import safetensors.numpy

from bns.core.route import Arrays, Digest, Weights


def encode_arrays(arrays: Arrays) -> bytes:
    # safetensors writes an array's buffer as it lies, whatever its strides.
    return safetensors.numpy.save({key: np.asarray(a, order="C") for key, a in arrays.items()})


def digest_of(content: bytes) -> Digest:
    return hashlib.sha256(content).hexdigest()


def name_weights(arrays: Arrays) -> Weights:
    return Weights(digest_of(encode_arrays(arrays)), sum(a.size for a in arrays.values()))
