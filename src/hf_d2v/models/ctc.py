"""The CTC loss, and logits that decode correctly with their padding."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.utils import logging

logger = logging.get_logger("transformers.d2v")


def summed_ctc_loss(config: Any, logits: Tensor, frames: Tensor, labels: Tensor) -> Tensor:
    labels, frames = labels.cpu(), frames.cpu()  # `ctc_loss` needs the lengths there, so a GPU is waited for only once
    if labels.ndim != 2 or (labels != labels.long()).any():
        raise ValueError("CTC needs labels of whole numbers, [batch, characters]")
    if labels.numel() and (top := int(labels.max())) >= config.vocab_size:
        raise ValueError(f"the labels need a vocabulary of {top + 1}, but vocab_size is {config.vocab_size}")
    blank = config.pad_token_id
    real = (labels >= 0) & (labels != blank)
    needed = real.sum(1) + (real[:, 1:] & (labels[:, 1:] == labels[:, :-1])).sum(1)
    if rows := (needed > frames).nonzero().flatten().tolist():
        logger.warning(f"Rows {rows} of this batch have fewer frames than their labels need, and add no loss.")
    log_probs = logits.float().log_softmax(-1).transpose(0, 1)
    return F.ctc_loss(log_probs, labels[real], frames, real.sum(1), blank, reduction="sum", zero_infinity=True)


def per_utterance(total: Tensor, frames: Tensor, count: Tensor | int | None) -> Tensor:
    """`count` is of the whole step, if `Trainer` gives it. Otherwise rows without frames are left out."""
    return total / torch.as_tensor((frames > 0).sum() if count is None else count).clamp(min=1)


def blank_on_padding(config: Any, logits: Tensor, frames: Tensor) -> Tensor:
    """Pipelines decode the padded frames too, so those must read as blank."""
    padded = torch.arange(logits.shape[1], device=logits.device) >= frames[:, None]
    spelling = torch.arange(logits.shape[2], device=logits.device) != config.pad_token_id
    return torch.where(padded[..., None], -1e4 * spelling.to(logits.dtype), logits)


def refuse_unknown(model: Any, kwargs: dict[str, Any]) -> None:
    """The collator's `shift_labels` is for `Trainer` to count. In a signature, it would pass for a second label."""
    for name, value in kwargs.items():
        if name != "shift_labels" and value is not None and value is not False:
            raise TypeError(f"{type(model).__name__} does not take {name}")
