"""Checks that what a `Predictor` is given is what it is taken for: one input, or many."""

import os
from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any

import numpy as np
from PIL.Image import Image
from torch import Tensor

from ..errors import UserError

MAX_CHANNELS = 8  # a last axis up to this long holds channels, of sound or of colour


def as_many(sources: Any, array_axes: int | None) -> Iterable[Any]:
    """The inputs of `predict`. A text, a file, an image or a clip's samples is one input, and not a list of them."""
    if isinstance(sources, str | bytes | os.PathLike | Image) or _is_one_array(sources, array_axes):
        return [sources]
    if isinstance(sources, Mapping) or hasattr(sources, "columns") or hasattr(sources, "column_names"):
        raise UserError(
            f'predict takes a list of inputs, not a {type(sources).__name__}; give one column, as in table["text"], '
            "or zip two for pairs of texts"
        )
    return sources


def _is_one_array(source: Any, axes: int | None) -> bool:
    """Whether it holds the samples of one clip or the pixels of one image, and not a batch of them."""
    if axes is None or not isinstance(source, np.ndarray | Tensor):
        return _is_samples(source)
    if isinstance(source, np.ndarray) and not np.issubdtype(source.dtype, np.number):  # such as paths
        return False
    return source.ndim == axes or (source.ndim == axes + 1 and source.shape[-1] <= MAX_CHANNELS)


def _is_samples(source: Any) -> bool:
    return isinstance(source, list) and len(source) > 0 and isinstance(source[0], Number)


def require_one(source: Any, reads_pairs: bool) -> None:
    """Refuses a list of inputs where one is expected. Two texts are a pair only for a model that takes no other."""
    if isinstance(source, list) and source and not (reads_pairs or _is_samples(source)):
        raise UserError("a list is not one input; give it to `.predict`, or write a pair of texts as a tuple")
