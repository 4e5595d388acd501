"""Watches pretraining for collapse, which the loss cannot show: constant targets are the easiest to predict."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor

from ..data.collators import pad_audio
from ..data.examples import Examples
from ..recipes.settings import PretrainSettings

PATIENCE = 3  # checks in a row, so that one odd batch stops nothing
SYMPTOMS = {
    "target_std": "the targets hardly vary",
    "between_clips_std": "different clips get the same targets, so the model ignores its input",
    "prediction_std": "the predictions hardly vary",
}


def moments(predictions: Tensor, targets: Tensor) -> Tensor:
    """Count, sum and sum of squares of each channel of both, which add up over micro-batches and processes."""
    x = torch.stack([predictions.detach().float(), targets], dim=1).double()
    return torch.stack([torch.full(x.shape[1:], len(x), device=x.device), x.sum(0), x.square().sum(0)])


class HealthMonitor:
    def __init__(self, settings: PretrainSettings, sample: Examples) -> None:
        self.settings, self.strikes = settings, Counter[str]()
        # Different clips cut to one length, so that only their sound can set their targets apart.
        clips = [clip for i in range(len(sample)) if len(clip := sample[i]["input_values"])]
        clips = sorted({clip.tobytes(): clip for clip in clips}.values(), key=len)[-4:]
        length = min([2 * sample.sampling_rate, *map(len, clips)])
        middles = [clip[(len(clip) - length) // 2 :][:length] for clip in clips]
        self.probe = pad_audio(middles)["input_values"] if len(clips) > 1 else None

    def measure(self, model: Any, summed_moments: Tensor) -> dict[str, float]:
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
                    "Start again with a lower --learning_rate, more --warmup_steps or a higher --ema_decay, "
                    f"or resume as it is with --min_{name} 0"
                )
        return None
