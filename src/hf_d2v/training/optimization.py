"""The optimizer, its rate at each step, and the steps that it must skip."""

import logging
import math
import re
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..errors import RunStopped
from ..models.configuration import D2VConfig
from ..recipes.settings import Finetune, Settings

logger = logging.getLogger(__name__)
MAX_BAD_STEPS = 20  # in a row


def peak_rate(name: str, config: D2VConfig, settings: Settings) -> float:
    """In fine-tuning the head may have its own rate, and each block below it gets `layer_decay` of the one above."""
    if not isinstance(settings, Finetune):
        return settings.learning_rate
    if not name.startswith("d2v."):
        own = settings.head_learning_rate
        return settings.learning_rate if own is None else own
    layer = re.search(r"\.layers\.(\d+)\.", name)
    below = config.num_hidden_layers - (int(layer[1]) if layer else -1)
    final = config.norm_first and name.startswith("d2v.encoder.norm.")
    return settings.learning_rate * settings.layer_decay ** (0 if final else below)


def make_optimizer(model: PreTrainedModel, settings: Any) -> torch.optim.AdamW:
    """Fused AdamW. Biases, norms and other vectors do not decay."""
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


def skip_unless_finite(optimizer: Any, norm: Tensor) -> None:
    """The flag by which the fp16 scaler makes a fused optimizer do nothing. All processes have the same norm."""
    optimizer.found_inf = (~norm.isfinite()).float()


class BadSteps:
    """Keeps each step's gradient norm on its device until asked, and stops a run that only skips."""

    def __init__(self, settings: Any) -> None:
        self.limit, self.in_a_row = min(MAX_BAD_STEPS, max(2, settings.max_steps // 2)), 0
        self.norms: dict[int, Tensor] = {}

    def add(self, step: int, norm: Tensor) -> None:
        self.norms[step] = norm

    def check(self) -> bool:
        """Whether the weights are sound. Those that keep failing must not take the place of a checkpoint."""
        norms, self.norms = self.norms, {}
        for step, norm in zip(norms, torch.stack([*norms.values()]).tolist(), strict=True):
            self.in_a_row = 0 if math.isfinite(norm) else self.in_a_row + 1
            if self.in_a_row >= self.limit:
                raise RunStopped(
                    f"the gradient was not finite in {self.limit} steps in a row, up to step {step}; "
                    "start again with a lower --learning_rate"
                )
            if self.in_a_row:
                logger.warning("Skipped step %d: its gradient is not finite.", step)
        return self.in_a_row < 2
