"""A model's config, tensors and preprocessor under our own names, ready to go into any head class."""

import logging
import re
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
import transformers
from torch import Tensor

from ..data.processors import load_tokenizer, make_feature_extractor
from ..errors import UserError
from ..models.registry import RECOGNISERS, head_of, model_classes
from ..models.tokenization_d2v import D2VCTCTokenizer
from .stored import Stored

logger = logging.getLogger(__name__)


@dataclass
class SavedModel:
    stored: Stored
    config: Any
    weights: dict[str, Tensor]
    make_processor: Callable[[], Any] | None = None  # None: read it from the stored files
    facts: dict[str, str] = field(default_factory=dict)  # about a conversion, for the card

    def __str__(self) -> str:
        return self.stored.name

    @property
    def head(self) -> str:
        return head_of(self.config)

    @cached_property
    def credit(self) -> dict[str, Any]:
        return self.stored.credit()

    @cached_property
    def processor(self) -> Any:
        """None if the model has none, or is an audio model whose config says all that is needed."""
        if self.make_processor:
            return self.make_processor()
        if self.config.modality == "vision":
            return read_image_processor(self.stored, "Bit")
        if self.config.modality == "text":
            return read_tokenizer(self.stored)
        return read_ctc_processor(self.stored, self.config) if self.head in RECOGNISERS else None

    def load(
        self, model_class: Any = None, config: Any = None, may_lack: tuple[str, ...] = (), fresh: tuple[str, ...] = ()
    ) -> Any:
        """In fp32; by default as it was saved. Weights named by `fresh` start anew, as may those of `may_lack`."""
        as_saved = model_class is None
        model_class, config = model_class or model_classes(self.config)[self.head], config or deepcopy(self.config)
        weights = {name: tensor for name, tensor in self.weights.items() if not name.startswith(fresh)}
        model, info = model_class.from_pretrained(
            None,
            config=config,
            state_dict=weights,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
        new = {*info["missing_keys"], *(key for key, *_ in info["mismatched_keys"])}
        if wrong := sorted(key for key in new if not key.startswith((*may_lack, *fresh))):
            raise UserError(f"{self} has no {wrong[0]} of the shape that the settings call for")
        if as_saved and info["unexpected_keys"]:
            raise UserError(f"{self} has weights that no class of hf-d2v has: {modules(info['unexpected_keys'])}")
        if new := {name for name in new if not name.startswith("teacher.")}:
            logger.info("Newly initialised: %s.", modules(new))
        return model


def modules(names: Iterable[str]) -> str:
    """A short list of the modules that hold those tensors."""
    return ", ".join(sorted({re.sub(r"(\.\d+\..*|\.weight|\.bias)$", "", name) for name in names}))


def read_tokenizer(stored: Stored) -> Any:
    has_files = any(map(stored.file, ("tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt")))
    return load_tokenizer(stored.folder) if has_files else None


def read_image_processor(stored: Stored, usual: str) -> Any:
    """By its class, since `AutoImageProcessor` may insist on torchvision."""
    if (values := stored.json("preprocessor_config.json")) is None:
        return None
    kind = values.get("image_processor_type") or values.get("feature_extractor_type") or usual
    name = re.sub("(ImageProcessor|FeatureExtractor).*", "", kind) + "ImageProcessorPil"
    if not hasattr(transformers, name):
        raise UserError(f"{stored.name} has a {kind}, which is not supported")
    return getattr(transformers, name).from_dict(values)


def read_ctc_processor(stored: Stored, config: Any) -> Any:
    """None if the model has no vocabulary."""
    if stored.file("vocab.json") is None:
        return None
    try:
        values = stored.json("tokenizer_config.json") or {}
        is_stock = values.get("tokenizer_class", "Wav2Vec2CTCTokenizer") == "Wav2Vec2CTCTokenizer"
        tokenizer_class = D2VCTCTokenizer if is_stock else transformers.AutoTokenizer
        tokenizer = tokenizer_class.from_pretrained(stored.folder, trust_remote_code=False)
        # A processor would hand this on to its extractor, and padding would then be heard as audio.
        tokenizer.init_kwargs.pop("return_attention_mask", None)
        size = tokenizer.vocab_size
        extractor = make_feature_extractor(config.sampling_rate, config.do_normalize)
        processor = transformers.Wav2Vec2Processor(extractor, tokenizer)
    except (OSError, ValueError, AttributeError, TypeError, ImportError):
        raise UserError(f"{stored.name} has a tokenizer that cannot be read") from None
    # A tokenizer may append <s> and </s> that the head never had.
    if not size <= config.vocab_size <= len(tokenizer):
        raise UserError(f"{stored.name} has a vocabulary of {size} tokens but a head with {config.vocab_size} outputs")
    return processor
