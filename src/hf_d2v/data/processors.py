"""The stock preprocessors that are saved beside a model, so that pipelines feed it what training did."""

from collections.abc import Iterable
from typing import Any

import transformers
from transformers import PreTrainedTokenizerBase
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from ..errors import UserError
from ..models.configuration import D2VConfig

ROBERTA = "FacebookAI/roberta-base"
SPECIAL_TOKENS = {
    "bos_token": "<s>",
    "pad_token": "<pad>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "mask_token": "<mask>",
}


def make_feature_extractor(sampling_rate: int, do_normalize: bool = True) -> Any:
    return transformers.Wav2Vec2FeatureExtractor(
        sampling_rate=sampling_rate, do_normalize=do_normalize, return_attention_mask=True
    )


def make_image_processor(side: int, crop_ratio: float = 0.875, like: Any = None) -> Any:
    """Resizes the shorter side and crops the centre. The colours are scaled as by `like`, or as for ImageNet."""
    colours = ("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std")
    imagenet = {"image_mean": IMAGENET_DEFAULT_MEAN, "image_std": IMAGENET_DEFAULT_STD}
    return transformers.BitImageProcessorPil(
        size={"shortest_edge": int(side / crop_ratio)},
        crop_size={"height": side, "width": side},
        **({name: getattr(like, name) for name in colours} if like else imagenet),
    )


def load_tokenizer(name: Any) -> Any:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"cannot load the tokenizer {name} ({str(error).splitlines()[0]}); name another with --tokenizer_name, "
            "or train one with --tokenizer_name none"
        ) from None
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # what a folder without its files gives
        raise UserError(f"{name} has no tokenizer files")
    return tokenizer


def adopt_tokenizer(tokenizer: PreTrainedTokenizerBase, config: D2VConfig, model: Any) -> Any:
    """For a model that came without one. Its embedding table may be padded to a round size."""
    if (
        not config.vocab_size - 256 < len(tokenizer) <= config.vocab_size
        or tokenizer.pad_token_id != config.pad_token_id
    ):
        raise UserError(
            f"{model} has {config.vocab_size} tokens and pads with {config.pad_token_id}, but the tokenizer has "
            f"{len(tokenizer)} and {tokenizer.pad_token_id}; name the one it was trained with in --tokenizer_name"
        )
    config.mask_token_id = tokenizer.mask_token_id
    return tokenizer


def complete_tokenizer(tokenizer: PreTrainedTokenizerBase) -> Any:
    """Gives a tokenizer what it lacks, as GPT-2's does: padding and mask tokens, and marks around a text or a pair."""
    from tokenizers.processors import RobertaProcessing

    unmarked = tokenizer.num_special_tokens_to_add(pair=True) < 3
    needed = ["pad_token", "mask_token", *["bos_token", "eos_token"] * unmarked]
    tokenizer.add_special_tokens({name: SPECIAL_TOKENS[name] for name in needed if getattr(tokenizer, name) is None})
    if not unmarked:
        return tokenizer
    backend, special = tokenizer.backend_tokenizer, {name: getattr(tokenizer, name) for name in needed}
    backend.post_processor = RobertaProcessing(
        (tokenizer.eos_token, tokenizer.eos_token_id), (tokenizer.bos_token, tokenizer.bos_token_id)
    )
    return _wrapped(backend, special)


def _wrapped(backend: Any, special: dict[str, str]) -> Any:
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=["input_ids", "attention_mask"], **special
    )


def train_tokenizer(texts: Iterable[list[str]], vocab_size: int) -> Any:
    """A byte-level BPE with RoBERTa's special tokens, of at most `vocab_size` tokens."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    bpe.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    alphabet, special = pre_tokenizers.ByteLevel.alphabet(), list(SPECIAL_TOKENS.values())
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator(texts, trainer)
    return _wrapped(bpe, SPECIAL_TOKENS)


def vocabulary_fields(tokenizer: PreTrainedTokenizerBase) -> dict[str, Any]:
    """The config fields of a text model that follow from its tokenizer."""

    def first(*ids: int | None) -> int | None:
        return next((i for i in ids if i is not None), None)

    return {
        "vocab_size": len(tokenizer),
        "pad_token_id": tokenizer.pad_token_id,
        "mask_token_id": tokenizer.mask_token_id,
        "bos_token_id": first(tokenizer.cls_token_id, tokenizer.bos_token_id),
        "eos_token_id": first(tokenizer.sep_token_id, tokenizer.eos_token_id),
    }
