"""The loss of every classification head."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

IGNORED = -100  # a label that adds no loss
SINGLE, MULTI, REGRESSION = "single_label_classification", "multi_label_classification", "regression"


def problem_type(config: Any) -> str:
    """What transformers' pipelines take a head for."""
    return config.problem_type or (REGRESSION if config.num_labels == 1 else SINGLE)


def classification_loss(
    config: Any, logits: Tensor, labels: Tensor | None, num_items: Tensor | int | None
) -> Tensor | None:
    """Cross-entropy for class ids or shares, binary cross-entropy for tags, or squared error.

    `num_items` counts the entries of `labels` over the whole optimizer step, as `Trainer` does.
    """
    if labels is None:
        return None
    if config.problem_type is None:  # as transformers' own heads infer it
        tags = config.num_labels > 1 and (labels.is_floating_point() or labels.shape[1:] == logits.shape[1:])
        config.problem_type = MULTI if tags else problem_type(config)
    logits, counted = logits.float(), labels != IGNORED
    if config.problem_type == SINGLE and labels.numel() == len(logits):
        total = F.cross_entropy(logits, labels.flatten().long(), reduction="sum")
    elif labels.numel() != logits.numel():
        raise ValueError(f"{config.problem_type} needs labels of shape {list(logits.shape)}, not {list(labels.shape)}")
    else:
        targets = labels.reshape_as(logits).float()
        if config.problem_type == SINGLE:
            losses = -config.num_labels * targets * logits.log_softmax(-1)
        else:
            loss = F.mse_loss if config.problem_type == REGRESSION else F.binary_cross_entropy_with_logits
            losses = loss(logits, targets, reduction="none")
        total = losses.where(counted.reshape_as(logits), 0).sum()
    return total / torch.as_tensor(counted.sum() if num_items is None else num_items).clamp(min=1)
