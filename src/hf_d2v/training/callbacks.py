"""What `Trainer` does beside training: it warms up the head, records the run, and keeps it safe."""

import logging
from contextlib import ExitStack
from typing import Any

import torch
from transformers import TrainerCallback

from .interruption import Interruption
from .optimization import BadSteps, skip_unless_finite
from .progress import Progress
from .run import Run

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

    def __init__(self, progress: Progress, metrics: Any, run: Run) -> None:
        self.progress, self.metrics, self.run = progress, metrics, run
        self.pending: dict[str, Any] = {}
        self.stuck_for = 0  # evaluations

    def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        state.compute_steps(args, state.max_steps)  # a resumed `Trainer` would keep its old intervals

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.progress.step()
        if state.global_step == state.max_steps:
            control.should_evaluate = control.should_save = True
        # The best checkpoint can be kept only if each score has its checkpoint.
        control.should_save |= control.should_evaluate
        control.should_log |= control.should_evaluate

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" in logs:
            self.pending = dict(logs)
            if not control.should_evaluate:
                self.progress.log(state.global_step, self.pending)

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, Any], **_: Any) -> None:
        scores = {
            name: value for name, value in metrics.items() if not name.endswith(("runtime", "per_second", "rank"))
        }
        self.progress.log(state.global_step, self.pending | scores | self.metrics.details)
        data, step, summary = self.progress.data, state.global_step, self.metrics.summary
        part = f"{'validation' if data.validation else 'training'} {data.noun}s"
        rows = self.run.evaluation({}, data).describe_rows()
        logger.info("Step %d, %s on %s: %s", step, "validation" if data.validation else "scored", rows, summary)
        if state.best_metric is None or metrics["eval_rank"] < state.best_metric:
            names = [item.name for item in (data.validation or data.sample).corpus.items]
            findings = {"step": step, "part": part, "summary": summary} | self.metrics.findings(names)
            self.progress.folder.keep_findings(findings)
        self.stuck_for = self.stuck_for + 1 if self.metrics.stuck else 0
        if self.stuck_for >= 3 or (self.stuck_for and state.global_step == state.max_steps):
            logger.warning(self.metrics.stuck_advice, state.global_step)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.progress.bar.close()


class Safeguards(TrainerCallback):
    """As in pretraining: seeded steps, none taken on a gradient that is not finite, and checkpoints that are whole."""

    def __init__(self, run: Run, optimizer: Any, interruption: Interruption) -> None:
        self.run, self.optimizer, self.interruption = run, optimizer, interruption
        self.bad_steps = BadSteps(run.settings)
        self.during_step = ExitStack()  # what holds for a step's forward and backward passes

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self.run.hardware.seed(state.global_step + 1)
        self.during_step.enter_context(self.run.hardware.compiled())

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        self.during_step.close()
        norm = torch.nn.utils.get_total_norm([w.grad for w in model.parameters() if w.grad is not None], foreach=True)
        self.bad_steps.add(state.global_step + 1, norm)
        if not args.fp16:  # its scaler does so itself
            skip_unless_finite(self.optimizer, norm)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.interruption.requested():
            control.should_save = control.should_training_stop = True
            control.should_evaluate &= state.global_step == state.max_steps  # the job may be killed soon
        if control.should_log or control.should_save:
            control.should_save &= self.bad_steps.check() or control.should_training_stop
        control.should_evaluate &= control.should_save
        if control.should_save:
            args.output_dir = str(self.run.folder.checkpoints.scratch)

    def on_save(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        args.output_dir = str(self.run.folder.path)
        self.run.folder.commit(state.global_step, state.best_global_step)
