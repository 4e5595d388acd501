"""What a converter reads: a checkpoint file, or the files of a model folder. Nothing in them is ever run."""

import argparse
import pickle
import re
import struct
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ..errors import UserError


class ModelFiles(Protocol):
    """A model's files, on this machine or on the Hub. `hub.stored.Stored` provides them."""

    name: str
    path: Path

    @property
    def folder(self) -> Path:
        """A local folder with the config and the preprocessor."""

    def file(self, filename: str) -> Path | None:
        """The local path of one file, or None if the model has no such file."""

    def json(self, filename: str) -> dict[str, Any] | None:
        """The content of a JSON file, or None if the model has no such file."""

    def tensors(self) -> dict[str, Tensor]:
        """The weights, from any of the layouts that `save_pretrained` writes."""


class Source:
    """A model to be converted. Its parts are read once, however many converters look at them."""

    def __init__(self, files: ModelFiles) -> None:
        self.files = files

    @cached_property
    def config_json(self) -> dict[str, Any] | None:
        """The content of `config.json`, or None if there is none."""
        return self.files.json("config.json")

    @property
    def model_type(self) -> str | None:
        return (self.config_json or {}).get("model_type")

    @cached_property
    def checkpoint(self) -> dict[str, Any]:
        """The content of a model that is a single file. It is empty for a folder."""
        return read_tensors(self.files.path) if self.files.path.is_file() else {}


class _Inert:
    """Takes the place of one of fairseq's classes. It receives the attributes and does nothing."""


_FAIRSEQ_CLASSES = [
    "fairseq.data.dictionary.Dictionary",
    "fairseq.logging.meters.AverageMeter",
    "fairseq.logging.meters.TimeMeter",
    "fairseq.logging.meters.StopwatchMeter",
]
_numpy_scalar = np.float64().__reduce__()[0]
_ALLOWED_IN_PICKLES: list[Any] = [
    argparse.Namespace,
    *((_Inert, name) for name in _FAIRSEQ_CLASSES),
    # Scores and counters are often NumPy numbers, of NumPy 1 or 2.
    (_numpy_scalar, "numpy.core.multiarray.scalar"),
    (_numpy_scalar, "numpy._core.multiarray.scalar"),
    np.dtype,
    np.dtypes.Float64DType,
    np.dtypes.Float32DType,
    np.dtypes.Int64DType,
]
# What the two libraries raise for a damaged file, depending on where the damage is.
_DAMAGED_FILE_ERRORS = (
    pickle.UnpicklingError,
    SafetensorError,
    struct.error,
    RuntimeError,
    EOFError,
    OSError,
    IndexError,
    KeyError,
    ValueError,
    TypeError,
    AttributeError,
)


def read_tensors(path: Path) -> dict[str, Any]:
    """Reads a safetensors file, or a pickle that names nothing outside the allow list."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_ALLOWED_IN_PICKLES):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except _DAMAGED_FILE_ERRORS as error:
        forbidden = re.search(r"GLOBAL (\S+)", str(error))
        if forbidden:
            raise UserError(f"{path.name} needs {forbidden[1]}, which is not safe to load") from None
        raise UserError(f"{path.name} is damaged or not a checkpoint") from None
    if not isinstance(content, dict):
        raise UserError(f"{path.name} is not a checkpoint")
    return content
