"""The files of a model folder or Hub repository, read without running anything that is in them."""

import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import ModelCard, snapshot_download
from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError
from torch import Tensor

from ..converters.settings import section
from ..converters.source import read_tensors
from ..errors import UserError
from ..files import checksum

LM_FOLDER = "language_model"
WEIGHTS_FILE = "model.safetensors"
LICENCE_FILES = ("LICENSE", "LICENSE.txt", "LICENSE.md")
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "sentencepiece.bpe.model", "spiece.model", "tokenizer.model"),
)
_SMALL_FILES = [
    *("README.md", *LICENCE_FILES, "config.json", "preprocessor_config.json", "processor_config.json"),
    *(*TOKENIZER_FILES, "config.yaml", "configuration.json", "tokens.txt"),
]


def is_repo_name(name: str) -> bool:
    """Whether the Hub could have a repository of that name."""
    return re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name) is not None


def one_line(error: Exception) -> str:
    """All that the Hub's client says of an error. The reason comes last, after a status code and an address."""
    return " ".join(str(error).split()) or type(error).__name__


class Stored:
    """A model folder, a checkpoint file, or a Hub repository at a branch, tag or commit."""

    def __init__(self, name: str | Path, revision: str | None = None) -> None:
        self.path, self.revision = Path(name).expanduser(), revision
        is_file_name = self.path.suffix in (".pt", ".pth", ".bin", ".safetensors")
        self.is_local = self.path.exists() or is_file_name or not is_repo_name(str(name))
        self.name = str(self.path if self.is_local else name)
        if revision and self.is_local:
            raise UserError(f"--model_revision is for a model on the Hub, and {name} is local; leave it out")

    @property
    def is_checkpoint(self) -> bool:
        """Whether this is one of a run's checkpoint folders."""
        return self.is_local and self.path.resolve().name.startswith("checkpoint-")

    def _fetch(self, patterns: list[str]) -> Path:
        """By the repository's own list of files, so that a failed download is never taken for an absent file."""
        try:
            return Path(snapshot_download(self.name, revision=self.revision, allow_patterns=[*patterns, *_SMALL_FILES]))
        except GatedRepoError as error:
            raise UserError(
                f"it is gated; ask for access on its Hub page, then run `hf auth login` ({one_line(error)})"
            ) from None
        except RevisionNotFoundError:
            raise UserError(f"it has no branch, tag or commit {self.revision}; change --model_revision") from None
        except Exception as error:  # the Hub client passes on whatever its HTTP library raises
            raise UserError(
                f"it is neither a model folder nor a Hub model that can be reached ({one_line(error)})"
            ) from None

    @cached_property
    def folder(self) -> Path:
        """A local folder with its card, config and preprocessor."""
        return self.path if self.is_local else self._fetch([])

    def file(self, filename: str) -> Path | None:
        folder = self.folder if self.is_local or filename in _SMALL_FILES else self._fetch([filename])
        return folder / filename if (folder / filename).is_file() else None

    def language_model(self) -> Path | None:
        """The folder that the Hub's recognisers keep their n-gram model in."""
        folder = (self.path if self.is_local else self._fetch([f"{LM_FOLDER}/*"])) / LM_FOLDER
        return folder if folder.is_dir() else None

    def json(self, filename: str) -> dict[str, Any] | None:
        path = self.file(filename)
        try:
            return {**json.loads(path.read_bytes())} if path else None
        except (ValueError, TypeError):
            raise UserError(f"its {filename} is damaged") from None

    def tensors(self) -> dict[str, Tensor]:
        for filename in (WEIGHTS_FILE, "pytorch_model.bin"):
            if path := self.file(filename):
                tensors = read_tensors(path)
                if self.is_checkpoint:  # its run will delete it, which Windows and NFS refuse while it is mapped
                    return {name: tensor.clone() for name, tensor in tensors.items()}
                return tensors
            index = self.json(f"{filename}.index.json")
            if index:
                return self._read_shards({str(shard) for shard in section(index, "weight_map").values()})
        raise UserError("it has no model.safetensors or pytorch_model.bin")

    def _read_shards(self, shards: set[str]) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for shard in sorted(shards):
            path = self.file(Path(shard).name)
            if path is None:
                raise UserError(f"it lacks {shard}")
            tensors |= read_tensors(path)
        return tensors

    def credit(self) -> dict[str, Any]:
        """What the card of a model that is made from this one must carry over."""
        if (path := self.file("README.md")) is None and self.is_checkpoint:
            return (Stored(self.path.resolve().parent).json("run.json") or {}).get("credit", {})
        try:
            card = ModelCard.load(path, ignore_metadata_errors=True) if path else ModelCard("---\n{}\n---\n")
        except (ValueError, yaml.YAMLError):
            raise UserError(f"the metadata in the README.md of {self.name} is damaged") from None
        data = card.data.to_dict()
        credit = {key: data[key] for key in ("license", "license_name", "license_link") if data.get(key)}
        base = data.get("base_model") if self.is_local else self.name
        # `Trainer` and peft write a local path there if they started from one.
        if isinstance(base, str) and is_repo_name(base) and not Path(base).exists():
            credit["base_model"] = base
        if entries := re.findall(r"^```bibtex\s*\n([^`]*?)\s*```", card.text, re.MULTILINE):
            credit["citations"] = entries
        if licence := next(filter(None, map(self.file, LICENCE_FILES)), None):
            credit["license_text"] = licence.read_text(encoding="utf-8", errors="replace")
        return credit

    def is_gone(self, fingerprint: str | None) -> bool:
        """Whether this names nothing, though a local model with that fingerprint was once used."""
        return not self.path.exists() and (fingerprint or "").startswith("a model with checksum")

    def fingerprint(self) -> str:
        """Tells one model from another: a local one by its weights, a Hub model by its name and revision."""
        found = [self.path] if self.path.is_file() else sorted(self.path.glob("*.safetensors"))
        total = checksum(*found or sorted([*self.path.glob("pytorch_model*.bin"), *self.path.glob("*.pt")]))
        if total:
            return f"a model with checksum {total:08x}"
        return f"{self.name} at {self.revision}" if self.revision else self.name
