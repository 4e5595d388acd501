"""What `Trainer` does beside training: it warms up the head, and records the run."""

import logging
from typing import Any

import torch
from transformers import TrainerCallback

from ..errors import RunStopped
from .progress import Progress

logger = logging.getLogger(__name__)


class HeadFirst(TrainerCallback):
    """Keeps the encoder still, and out of the backward pass, until the new head has learned something."""

    def __init__(self, encoder: torch.nn.Module, steps: float) -> None:
        self.weights, self.steps = [weight for weight in encoder.parameters() if weight.requires_grad], steps

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        for weight in self.weights:
            weight.requires_grad = state.global_step >= self.steps


class Reporter(TrainerCallback):
    """Writes `Trainer`'s logs to `log.jsonl`, one line a step, and reports a model that is stuck."""

    def __init__(self, progress: Progress, metrics: Any) -> None:
        self.progress, self.metrics = progress, metrics
        self.pending: dict[str, Any] = {}
        self.evaluating = False
        self.stuck_for = 0  # evaluations

    def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        state.compute_steps(args, state.max_steps)  # a resumed `Trainer` would keep its old intervals

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        self.progress.step()
        if state.global_step == state.max_steps:
            control.should_evaluate = control.should_save = True
        # The best checkpoint can be kept only if each score has its checkpoint.
        control.should_save |= control.should_evaluate
        control.should_log |= control.should_evaluate
        # Before any save, so that broken weights never replace a sound checkpoint.
        if (control.should_log or control.should_save) and not all(w.isfinite().all() for w in model.parameters()):
            raise RunStopped(
                f"the weights are not finite at step {state.global_step}; start again with a lower --learning_rate"
            )
        self.evaluating = control.should_evaluate

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" in logs:
            self.pending = dict(logs)
            if not self.evaluating:
                self.progress.log(state.global_step, self.pending)

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, Any], **_: Any) -> None:
        scores = {
            name: value for name, value in metrics.items() if not name.endswith(("runtime", "per_second", "rank"))
        }
        self.progress.log(state.global_step, self.pending | scores | self.metrics.details)
        part = "validation" if self.progress.data.validation else "training"
        logger.info("Step %d, %s %ss: %s", state.global_step, part, self.progress.data.noun, self.metrics.summary)
        self.stuck_for = self.stuck_for + 1 if self.metrics.stuck else 0
        if self.stuck_for >= 3 or (self.stuck_for and state.global_step == state.max_steps):
            logger.warning(self.metrics.stuck_advice, state.global_step)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.progress.bar.close()
