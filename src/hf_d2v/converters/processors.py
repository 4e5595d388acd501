"""Reads the tokenizer, image processor or CTC processor that was saved with a model, ours or a foreign one."""

import logging
import re
from pathlib import Path
from typing import TypeAlias

import transformers
from transformers import BaseImageProcessor, PreTrainedTokenizerBase, ProcessorMixin, Wav2Vec2Processor

from ..data.processors import ROBERTA, adopt_tokenizer, load_tokenizer, make_feature_extractor
from ..errors import UserError
from ..models.configuration import D2VConfig
from ..models.configuration_text import D2VTextConfig
from ..models.heads import RECOGNISERS
from ..models.registry import head_of
from ..models.tokenization_d2v import D2VCTCTokenizer
from .source import ModelFiles

logger = logging.getLogger(__name__)
Processor: TypeAlias = PreTrainedTokenizerBase | BaseImageProcessor | ProcessorMixin


def read_own_processor(files: ModelFiles, config: D2VConfig) -> Processor | None:
    """The preprocessor of a model that hf-d2v saved. An audio model needs one only for its vocabulary."""
    if config.modality == "vision":
        return read_image_processor(files, "Bit")
    if config.modality == "text":
        return read_tokenizer(files)
    return read_ctc_processor(files, config) if head_of(config) in RECOGNISERS else None


def read_tokenizer(files: ModelFiles) -> PreTrainedTokenizerBase | None:
    """None if the model has no tokenizer."""
    names = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt")
    return load_tokenizer(files.folder) if any(files.file(name) for name in names) else None


def read_image_processor(files: ModelFiles, default_family: str) -> BaseImageProcessor | None:
    """None if the model has none. `default_family`, such as `ViT`, applies if the file names no class."""
    values = files.json("preprocessor_config.json")
    if values is None:
        return None
    kind = values.get("image_processor_type") or values.get("feature_extractor_type") or default_family
    # By its class, since `AutoImageProcessor` may insist on torchvision.
    class_name = re.sub("(ImageProcessor|FeatureExtractor).*", "", kind) + "ImageProcessorPil"
    if not hasattr(transformers, class_name):
        raise UserError(f"{files.name} has a {kind}, which is not supported")
    return getattr(transformers, class_name).from_dict(values)


def read_ctc_processor(files: ModelFiles, config: D2VConfig) -> Wav2Vec2Processor | None:
    """None if the model has no vocabulary."""
    if files.file("vocab.json") is None:
        return None
    extractor = make_feature_extractor(config.sampling_rate, config.do_normalize)
    try:
        values = files.json("tokenizer_config.json") or {}
        is_stock = values.get("tokenizer_class", "Wav2Vec2CTCTokenizer") == "Wav2Vec2CTCTokenizer"
        tokenizer_class = D2VCTCTokenizer if is_stock else transformers.AutoTokenizer
        tokenizer = tokenizer_class.from_pretrained(files.folder, trust_remote_code=False)
        # A processor would hand this on to its extractor, and padding would then be heard as audio.
        tokenizer.init_kwargs.pop("return_attention_mask", None)
        size = tokenizer.vocab_size
        processor = Wav2Vec2Processor(extractor, tokenizer)
    except (OSError, ValueError, AttributeError, TypeError, ImportError):  # what transformers raises for bad files
        raise UserError(f"{files.name} has a tokenizer that cannot be read") from None
    # A tokenizer may append <s> and </s> that the head never had.
    if not size <= config.vocab_size <= len(tokenizer):
        raise UserError(f"{files.name} has a vocabulary of {size} tokens but a head with {config.vocab_size} outputs")
    return processor


def named_tokenizer(name: str, config: D2VConfig, model: str | Path) -> PreTrainedTokenizerBase:
    """The tokenizer that the user chose for `model`. Its special tokens go into `config`."""
    if config.modality != "text":
        raise UserError(f"--tokenizer_name is for text models, and {model} is not one")
    return adopt_tokenizer(load_tokenizer(name), config, model)


def fallback_tokenizer(config: D2VConfig) -> PreTrainedTokenizerBase | None:
    """The tokenizer for a model that came with no preprocessor: RoBERTa's, if it reads text of that vocabulary size.

    fairseq's checkpoints leave out their dictionary, which in the released ones is RoBERTa's.
    """
    if config.modality != "text":
        return None
    tokenizer = None
    if config.vocab_size == D2VTextConfig.vocab_size:
        try:
            tokenizer = load_tokenizer(ROBERTA)
        except UserError as error:
            logger.warning("%s", error)
    logger.warning("It has no tokenizer, so %s.", "RoBERTa's is taken" if tokenizer else "none is saved")
    return tokenizer
