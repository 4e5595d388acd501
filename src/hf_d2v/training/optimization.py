"""The optimizer, and its rate at each step."""

import logging
import math

import torch

from ..recipes.settings import Settings

logger = logging.getLogger(__name__)


def make_optimizer(model: torch.nn.Module, settings: Settings) -> torch.optim.AdamW:
    """Fused AdamW. Biases, norms and other vectors do not decay."""
    if settings.warmup_steps >= settings.max_steps:
        logger.warning(
            "The rate will never reach its peak: --warmup_steps %d covers the whole run.", settings.warmup_steps
        )
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    betas = settings.adam_beta1, settings.adam_beta2
    return torch.optim.AdamW(groups, settings.learning_rate, betas, settings.adam_epsilon, fused=True)


def rate_factor(settings: Settings, step: int) -> float:
    """The share of the peak rate used by the update that follows `step` earlier ones."""
    total, shape, final = settings.max_steps, settings.lr_scheduler_type, settings.final_lr_ratio
    warmup, hold = (steps * total if steps < 1 else steps for steps in (settings.warmup_steps, settings.hold_steps))
    if step < warmup:
        first = 0.0 if shape == "cosine" else 0.01
        return first + (1 - first) * step / warmup
    progress = min(1, max(0, step - warmup - hold) / max(1, total - warmup - hold))
    if shape == "tri_stage_exponential":
        return (final or 0.01) ** progress
    remaining = (1 + math.cos(math.pi * progress)) / 2 if shape == "cosine" else 1 - progress
    return final + (1 - final) * remaining
