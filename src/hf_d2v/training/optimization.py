"""The optimizer, and its rate at each step."""

import logging
import math
import re
from collections import defaultdict
from typing import Any

import torch

logger = logging.getLogger(__name__)


def peak_rate(name: str, config: Any, settings: Any) -> float:
    """In fine-tuning the head may have its own rate, and each block below it gets `layer_decay` of the one above."""
    if not name.startswith("d2v."):
        own = getattr(settings, "head_learning_rate", None)
        return settings.learning_rate if own is None else own
    layer = re.search(r"\.layers\.(\d+)\.", name)
    below = config.num_hidden_layers - (int(layer[1]) if layer else -1)
    final = config.norm_first and name.startswith("d2v.encoder.norm.")
    return settings.learning_rate * getattr(settings, "layer_decay", 1) ** (0 if final else below)


def make_optimizer(model: Any, settings: Any) -> torch.optim.AdamW:
    """Fused AdamW. Biases, norms and other vectors do not decay."""
    if settings.warmup_steps >= settings.max_steps:
        logger.warning(
            "The rate will never reach its peak: --warmup_steps %d covers the whole run.", settings.warmup_steps
        )
    weights = defaultdict(list)
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            weights[peak_rate(name, model.config, settings), weight.ndim > 1 and not name.endswith("_token")].append(
                weight
            )
    groups = [
        {"params": weights[rate, decays], "lr": rate, "weight_decay": settings.weight_decay * decays}
        for rate, decays in sorted(weights, reverse=True)
    ]
    betas = settings.adam_beta1, settings.adam_beta2
    return torch.optim.AdamW(groups, settings.learning_rate, betas, settings.adam_epsilon, fused=True)


def rate_factor(settings: Any, step: int) -> float:
    """The share of the peak rate used by the update that follows `step` earlier ones."""
    total, shape, final = settings.max_steps, settings.lr_scheduler_type, settings.final_lr_ratio
    warmup, hold = settings.count(settings.warmup_steps), settings.count(settings.hold_steps)
    if step < warmup:
        first = 0.01 if shape.startswith("tri_stage") else 0.0
        return first + (1 - first) * step / warmup
    progress = min(1, max(0, step - warmup - hold) / max(1, total - warmup - hold))
    if shape == "tri_stage_exponential":
        return (final or 0.01) ** progress
    remaining = (1 + math.cos(math.pi * progress)) / 2 if shape == "cosine" else 1 - progress
    return final + (1 - final) * remaining
