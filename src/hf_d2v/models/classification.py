"""The loss of every classification head."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .operations import require

IGNORED = -100  # a label that adds no loss
SINGLE, MULTI, REGRESSION = "single_label_classification", "multi_label_classification", "regression"


def problem_type(config: Any) -> str:
    """What transformers' pipelines take a head for."""
    return config.problem_type or (REGRESSION if config.num_labels == 1 else SINGLE)


def _check_labels(problem: str, logits: Tensor, labels: Tensor) -> None:
    """Labels of another problem would often give a loss all the same, and a wrong one."""
    if problem == SINGLE and logits.shape[1] < 2:
        raise ValueError(f"{SINGLE} needs num_labels of 2 or more; for one number, set problem_type to {REGRESSION}")
    if problem == SINGLE and labels.numel() == len(logits):
        if labels.is_floating_point():
            require((labels == labels.round()).all(), f"{SINGLE} needs class ids; fractions are for {REGRESSION}")
        return
    if labels.numel() != logits.numel() or (labels.ndim > 1 and len(labels) != len(logits)):
        raise ValueError(f"{problem} needs labels of shape {list(logits.shape)}, not {list(labels.shape)}")
    rows = labels.reshape_as(logits)
    ignored = rows == IGNORED
    if problem != REGRESSION:
        require((ignored | ((rows >= 0) & (rows <= 1.001))).all(), f"{problem} needs labels from 0 to 1")
    if problem == SINGLE:
        adds_up = (rows.float().sum(1) - 1).abs() < 0.02
        require((ignored.any(1) | adds_up).all(), f"each row of labels must add up to 1; tags are for {MULTI}")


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
    _check_labels(config.problem_type, logits, labels)
    logits, counted = logits.float(), labels != IGNORED
    if config.problem_type == SINGLE and labels.numel() == len(logits):
        total = F.cross_entropy(logits, labels.flatten().long(), reduction="sum")
    else:
        targets = labels.reshape_as(logits).float()
        if config.problem_type == SINGLE:
            losses = -config.num_labels * targets * logits.log_softmax(-1)
        else:
            loss = F.mse_loss if config.problem_type == REGRESSION else F.binary_cross_entropy_with_logits
            losses = loss(logits, targets, reduction="none")
        total = losses.where(counted.reshape_as(logits), 0).sum()
    return total / torch.as_tensor(counted.sum() if num_items is None else num_items).clamp(min=1)
