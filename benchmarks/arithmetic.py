"""The products and convolutions that a model needs for one example, without padding. A multiply-add is two FLOP."""

from itertools import pairwise
from typing import Any


def tokens_of(config: Any, size: int) -> int:
    """`size` is in samples or tokens, and is not read for an image."""
    if config.modality == "vision":
        return (config.image_size // config.patch_size) ** 2
    return config.num_frames(size) if config.modality == "audio" else size


def frontend(config: Any, size: int) -> float:
    if config.modality != "audio":
        return (
            2
            * tokens_of(config, size)
            * getattr(config, "num_channels", 0)
            * getattr(config, "patch_size", 0) ** 2
            * config.hidden_size
        )
    length, width, total = size // config.mel_hop_length if config.num_mel_bins else size, config.num_mel_bins or 1, 0
    for out, kernel, stride in zip(config.conv_dim, config.conv_kernel, config.conv_stride, strict=True):
        length = (length - kernel) // stride + 1
        total, width = total + length * width * out * kernel, out
    return 2 * (total + length * width * config.hidden_size)


def encoder(config: Any, length: float, kept: float | None = None, dropped_rows: float = 0) -> float:
    width, tokens, positions = config.hidden_size, (length if kept is None else kept) + config.num_class_tokens, 0
    if config.modality == "audio":
        positions = config.num_conv_pos_embeddings * config.conv_pos_kernel_size / config.num_conv_pos_embedding_groups
    block = 4 * width + 2 * config.intermediate_size + 2 * tokens
    return 2 * width * (length * width * positions + tokens * config.num_hidden_layers * (1 - dropped_rows) * block)


def inference(config: Any, size: int) -> float:
    return frontend(config, size) + encoder(config, tokens_of(config, size))


def finetuning(config: Any, size: int) -> float:
    """A backward pass costs two forward ones. An audio model's convolutions are frozen."""
    passes = 1 if config.modality == "audio" else 3
    return passes * frontend(config, size) + 3 * encoder(
        config, tokens_of(config, size), None, config.drop_path_rate / 2
    )


def pretraining(config: Any, size: int, masked: float) -> float:
    """`masked` is the mean count of masked tokens in a view."""
    length, width = tokens_of(config, size), config.hidden_size
    widths, taps = (
        [width] + [config.decoder_size] * config.decoder_layers,
        config.decoder_kernel ** (1 + config.is_grid),
    )
    head = length * sum(widths[:-1]) * config.decoder_size * taps / config.decoder_groups
    head += masked * sum(a * b for a, b in pairwise([widths[-1], *config.projection_sizes, width]))
    student = encoder(config, length, length - masked * config.drop_masked_tokens, config.drop_path_rate / 2) + 2 * head
    return 3 * frontend(config, size) + encoder(config, length) + 3 * config.num_views * student
