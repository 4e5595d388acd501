"""The files of a model folder or Hub repository, read without running anything that is in them."""

import argparse
import json
import pickle
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import ModelCard, hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ..errors import UserError

LICENCE_FILES = ("LICENSE", "LICENSE.txt", "LICENSE.md")


class _Inert:
    """Takes the place of one of fairseq's classes. It receives the attributes and does nothing."""


_FAIRSEQ = ["data.dictionary.Dictionary", *(f"logging.meters.{kind}Meter" for kind in ("Average", "Time", "Stopwatch"))]
_ALLOWED: list[Any] = [
    argparse.Namespace,
    *((_Inert, f"fairseq.{name}") for name in _FAIRSEQ),
    # Scores and counters are often NumPy numbers.
    *((np.float64().__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *(np.dtype, np.dtypes.Float64DType, np.dtypes.Float32DType, np.dtypes.Int64DType),
]


def read_tensors(path: Path) -> dict[str, Any]:
    """A safetensors file, or a pickle that names nothing outside the allow list."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_ALLOWED):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, IndexError, KeyError, SafetensorError) as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        raise UserError(
            f"{path.name} needs {named[1]}, which is not safe to load"
            if named
            else f"{path.name} is damaged or not a checkpoint"
        ) from None
    if not isinstance(content, dict):
        raise UserError(f"{path.name} is not a checkpoint")
    return content


class Stored:
    def __init__(self, name: str | Path) -> None:
        self.path = Path(name).expanduser()
        self.is_local = self.path.exists() or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", str(name))
        self.name = str(self.path if self.is_local else name)

    def file(self, filename: str) -> Path | None:
        if self.is_local:
            return self.path / filename if (self.path / filename).is_file() else None
        try:
            return Path(hf_hub_download(self.name, filename))
        except (EntryNotFoundError, HfHubHTTPError, ValueError):
            return None

    def json(self, filename: str) -> dict[str, Any] | None:
        path = self.file(filename)
        try:
            return {**json.loads(path.read_bytes())} if path else None
        except (ValueError, TypeError):
            raise UserError(f"its {filename} is damaged") from None

    def tensors(self) -> dict[str, Tensor]:
        for filename in ("model.safetensors", "pytorch_model.bin"):
            if path := self.file(filename):
                return read_tensors(path)
            if index := self.json(f"{filename}.index.json"):
                shards = {shard: self.file(Path(shard).name) for shard in set(index["weight_map"].values())}
                if lacking := [shard for shard, path in shards.items() if path is None]:
                    raise UserError(f"it lacks {lacking[0]}")
                return {name: t for path in shards.values() if path for name, t in read_tensors(path).items()}
        raise UserError("it has no model.safetensors or pytorch_model.bin")

    def credit(self) -> dict[str, Any]:
        """What the card of a model that is made from this one must carry over."""
        path = self.file("README.md")
        try:
            data = ModelCard.load(path, ignore_metadata_errors=True).data.to_dict() if path else {}
        except Exception as error:  # YAML's errors have no common base with the card's
            raise UserError(f"the metadata of its README.md is damaged ({type(error).__name__})") from None
        credit = {key: data[key] for key in ("license", "license_name", "license_link", "base_model") if data.get(key)}
        if licence := next(filter(None, map(self.file, LICENCE_FILES)), None):
            credit["license_text"] = licence.read_bytes()
        return credit if self.is_local else credit | {"base_model": self.name}

    def fingerprint(self) -> str:
        """Tells one model from another: a local one by its weights, a Hub model by its name."""
        found = [self.path] if self.path.is_file() else sorted(self.path.glob("*.safetensors"))
        checksum = 0
        for path in found or sorted([*self.path.glob("pytorch_model*.bin"), *self.path.glob("*.pt")]):
            with path.open("rb") as file:
                while chunk := file.read(2**24):
                    checksum = zlib.crc32(chunk, checksum)
        return f"a model with checksum {checksum:08x}" if checksum else self.name
