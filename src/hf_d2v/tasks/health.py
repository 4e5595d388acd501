"""Watches pretraining for collapse, which the loss cannot show: constant targets are the easiest to predict."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..data.batching.examples import Examples

PATIENCE = 3  # checks in a row, so that one odd batch stops nothing
PROBE_SAMPLES = 32_000
ADVICE = "Start again with a lower --learning_rate, more --warmup_steps or a higher --ema_decay"
SYMPTOMS = {
    "target_std": "the targets hardly vary",
    "between_clips_std": "different examples get the same targets, so the model ignores its input",
    "prediction_std": "the predictions hardly vary",
}


def moments(predictions: Tensor, targets: Tensor) -> Tensor:
    """Count, sum and sum of squares of each channel of both, which add up over micro-batches and processes."""
    x = torch.stack([predictions.detach().float(), targets], dim=1).double()
    return torch.stack([torch.full(x.shape[1:], len(x), device=x.device), x.sum(0), x.square().sum(0)])


class HealthMonitor:
    def __init__(self, settings: Any, sample: Examples) -> None:
        self.settings, self.strikes = settings, Counter[str]()
        # Different examples cut to one length, so that only their content can set their targets apart.
        inputs = sample.inputs
        arrays = [array for i in range(len(sample)) if len(array := sample[i][inputs.key])]
        arrays = sorted({array.tobytes(): array for array in arrays}.values(), key=len)[-4:]
        length = min([PROBE_SAMPLES, *map(len, arrays)])
        middles = [array[(len(array) - length) // 2 :][:length] for array in arrays]
        self.probe = inputs.pad(middles)[inputs.key] if len(arrays) > 1 else None

    def measure(self, model: PreTrainedModel, summed_moments: Tensor) -> dict[str, float]:
        count, total, squares = summed_moments
        variance = (squares - total.square() / count.clamp(min=1)) / (count - 1).clamp(min=1)
        prediction, target = (variance + 1e-6).sqrt().mean(1).tolist()
        spreads = {"target_std": target, "prediction_std": prediction}
        if self.probe is not None:
            spreads["between_clips_std"] = float(model.compute_targets(self.probe.to(model.device)).std(0).mean())
        return spreads

    def diagnose(self, step: int, spreads: dict[str, float]) -> str | None:
        """What is wrong and what to change, once a spread has stayed too low."""
        for name, symptom in SYMPTOMS.items():
            minimum = getattr(self.settings, f"min_{name}")
            low = step > self.settings.collapse_check_after and spreads.get(name, minimum) < minimum
            self.strikes[name] = self.strikes[name] + 1 if low else 0
            if self.strikes[name] >= PATIENCE:
                return (
                    f"the run has collapsed at step {step}: {symptom} ({name} {spreads[name]:.2g}, minimum {minimum}). "
                    f"{ADVICE}, or resume as it is with --min_{name} 0"
                )
        return None
