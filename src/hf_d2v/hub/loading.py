"""Opens a saved model for a command, turning each way of naming the wrong thing into one line."""

import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoProcessor

from ..errors import UserError
from ..models.configuration import D2VAudioConfig


def load_config(name: str | Path) -> D2VAudioConfig:
    if Path(name).is_file():
        raise UserError(f"{name} is a file, not a model folder; a fairseq checkpoint needs `hf-d2v convert` first")
    if Path(name).is_dir() and not Path(name, "config.json").exists():
        raise UserError(f"{name} has no config.json; if its run is unfinished, name one of its checkpoint folders")
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    except OSError:
        raise UserError(f"{name} is neither a model folder nor a Hub model that can be reached") from None
    except ValueError as error:
        raise UserError(f"cannot load {name}: {str(error).splitlines()[0]}") from None
    if not isinstance(config, D2VAudioConfig):
        raise UserError(f"{name} is a {config.model_type} model, not a {D2VAudioConfig.model_type} one")
    return config


def fingerprint(name: str | Path) -> str:
    """Tells one saved model from another: a folder by its weights, a Hub model by its name."""
    checksum = 0
    for path in sorted(Path(name).glob("*.safetensors")):
        with path.open("rb") as file:
            while chunk := file.read(2**24):
                checksum = zlib.crc32(chunk, checksum)
    return f"a model with checksum {checksum:08x}" if checksum else str(name)


def is_ctc(config: D2VAudioConfig) -> bool:
    return "D2VAudioForCTC" in (config.architectures or [])


def load_model(model_class: Any, name: str | Path, config: D2VAudioConfig, may_lack: tuple[str, ...] = ()) -> Any:
    """In fp32. Only weights whose names start with one of `may_lack` can be absent or of another shape."""
    try:
        model, info = model_class.from_pretrained(
            name, config=config, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True
        )
    except (OSError, SafetensorError) as error:
        raise UserError(f"cannot read the weights of {name}: {str(error).splitlines()[0]}") from None
    new = {*info["missing_keys"], *(key for key, *_ in info["mismatched_keys"])}
    if wrong := sorted(key for key in new if not key.startswith(may_lack)):
        raise UserError(f"{name} has no {wrong[0]} of the shape that the settings call for")
    return model


def load_processor(name: str | Path, config: D2VAudioConfig) -> Any:
    """The feature extractor and tokenizer of a CTC model."""
    try:
        processor = AutoProcessor.from_pretrained(name)
        size = processor.tokenizer.vocab_size
    except (OSError, ValueError, AttributeError, TypeError):
        raise UserError(f"{name} has no tokenizer and feature extractor; save its processor there too") from None
    # A tokenizer may append <s> and </s> that the head never had.
    if not size <= config.vocab_size <= len(processor.tokenizer):
        raise UserError(f"{name} has a vocabulary of {size} tokens but a head with {config.vocab_size} outputs")
    return processor
