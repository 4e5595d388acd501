"""The pretraining loop."""

import logging
import math
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from torch import Tensor
from torch.utils.data import DataLoader

from ..data.batching import BatchPlan, MicroBatches
from ..data.collators import D2VDataCollatorForPreTraining
from ..errors import RunStopped
from ..models.teacher import ema_decay
from .health import HealthMonitor, moments
from .optimization import make_optimizer, rate_factor
from .progress import Progress
from .run import Run
from .run_data import RunData

logger = logging.getLogger(__name__)
Batch = dict[str, Tensor]
HEALTH_STEPS = 100  # the monitor looks this often, and at every logged step
MAX_BAD_STEPS = 20  # in a row


class PretrainingLoop:
    def __init__(self, model: Any, run: Run, data: RunData) -> None:
        settings, folder, hardware = run.settings, run.folder, run.hardware
        self.head_only = settings.count(settings.head_only_steps) if run.start else 0
        self.model, self.settings, self.data, self.folder, self.hardware = model, settings, data, folder, hardware
        AcceleratorState._reset_state()  # an earlier run in this process may have set another precision
        self.accelerator = Accelerator(
            cpu=hardware.on_cpu,
            mixed_precision=hardware.precision,
            log_with=settings.report_to or None,
            project_dir=folder.path,
            kwargs_handlers=[DistributedDataParallelKwargs(gradient_as_bucket_view=True)],
        )
        hardware.prepare(model)
        optimizer = make_optimizer(model, settings)
        self.weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        self.network, self.optimizer = self.accelerator.prepare(model, optimizer)
        if folder.checkpoint:
            state = torch.load(folder.checkpoint / "optimizer.pt", map_location="cpu", weights_only=True)
            self.optimizer.load_state_dict(state["optimizer"])
            if self.accelerator.scaler and state["scaler"]:
                self.accelerator.scaler.load_state_dict(state["scaler"])
        self.accumulation = hardware.accumulation(data, model.config.num_views)

    def run(self) -> None:
        settings, data = self.settings, self.data
        logger.info(
            "Pretraining on %s, on %s: %s a step, in %d micro-batches.",
            *(data, self.hardware, data.amount(data.plan.step_size), self.accumulation * self.hardware.processes),
        )
        self.accelerator.init_trackers("hf-d2v", {name: str(value) for name, value in settings})
        progress = Progress(self.folder, data, "Pretraining")
        monitor = HealthMonitor(settings, data.sample)
        steps = self._steps(data.train, data.plan, self.folder.step, settings.max_steps)
        losses, bad_steps = [], 0
        self.model.train()

        for step, batches in enumerate(steps, self.folder.step + 1):
            last = step == settings.max_steps
            log, save = last or step % settings.logging_steps == 0, last or step % settings.save_steps == 0
            validate = last or step % settings.eval_steps == 0
            watch = log or step % HEALTH_STEPS == 0
            loss, spread = self._accumulate(step, batches, watch)
            values = self._update(step)
            progress.step()

            bad_steps = 0 if math.isfinite(values["grad_norm"]) else bad_steps + 1
            if bad_steps >= MAX_BAD_STEPS:
                raise RunStopped(
                    f"no gradient has been finite for {bad_steps} steps; start again with a lower --learning_rate"
                )
            losses += [loss] * (not bad_steps)
            diagnosis = None
            if watch:
                values |= monitor.measure(self.model, self.accelerator.reduce(spread, "sum"))
                diagnosis = monitor.diagnose(step, values)
            if validate and data.validation:
                values["eval_loss"] = self._validate()
            if losses and (log or diagnosis or "eval_loss" in values):
                self.accelerator.log(progress.log(step, self._summary(losses, batches) | values), step)
                losses = []
            if save or diagnosis:
                self._save(step)
            if diagnosis:
                raise RunStopped(diagnosis)

        progress.bar.close()
        for tracker in self.accelerator.trackers:
            tracker.finish()

    def _steps(self, examples: Any, plan: BatchPlan, first: int, last: int) -> Iterator[list[Batch]]:
        """This process's micro-batches, one list for each step."""
        rank, processes, device = self.accelerator.process_index, self.hardware.processes, self.hardware.device
        parts = self.accumulation * processes
        loader = DataLoader(
            MicroBatches(examples, plan, last, parts),
            batch_size=None,
            sampler=range(first * parts + rank, last * parts, processes),
            collate_fn=D2VDataCollatorForPreTraining(self.model.config, max_seconds=None),
            num_workers=self.hardware.workers,
            pin_memory=not self.hardware.on_cpu,
        )
        batches = ({name: value.to(device, non_blocking=True) for name, value in batch.items()} for batch in loader)
        while step := list(islice(batches, self.accumulation)):
            yield step

    def _count_masked(self, batches: list[Batch]) -> Tensor:
        return self.accelerator.reduce(sum(batch["bool_masked_pos"].sum() for batch in batches), "sum")

    def _accumulate(self, step: int, batches: list[Batch], watch: bool) -> tuple[Tensor, Any]:
        """Leaves the gradient of the whole step on the weights. Returns this process's share of its loss."""
        # Seeding each step makes dropout the same after a resume, with no generator state to save.
        seeds = np.random.SeedSequence([self.settings.seed, step, self.accelerator.process_index])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        masked, losses, spreads = self._count_masked(batches), [], []
        for batch in batches:
            with nullcontext() if batch is batches[-1] else self.accelerator.no_sync(self.network):
                output = self.network(**batch, num_items_in_batch=masked)
                self.accelerator.backward(output.loss * self.hardware.processes)  # DDP averages; shares must add
            losses.append(output.loss.detach())
            if watch:
                spreads.append(moments(output.predictions, output.targets))
        return torch.stack(losses).sum(), sum(spreads)

    def _update(self, step: int) -> dict[str, float]:
        """Steps the optimizer, and with it the teacher, unless the gradient is not finite."""
        rate = self.settings.learning_rate * rate_factor(self.settings, step - 1)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.accelerator.unscale_gradients()
        norm = torch.nn.utils.get_total_norm([weight.grad for weight in self.weights], foreach=True)
        if self.settings.max_grad_norm:
            torch.nn.utils.clip_grads_with_norm_(self.weights, self.settings.max_grad_norm, norm, foreach=True)
        if step <= self.head_only:  # a new head's first gradients would only damage the encoder
            self.model.d2v.zero_grad()
        # The fp16 scaler skips such a step itself, and must see it to lower its scale.
        if self.accelerator.scaler or norm.isfinite():
            self.optimizer.step()
        else:
            logger.warning("Skipping step %d: its gradient is not finite.", step)
        self.optimizer.zero_grad()
        return {"learning_rate": rate, "grad_norm": float(norm)}

    def _summary(self, losses: list[Tensor], batches: list[Batch]) -> dict[str, float]:
        """The mean loss since the last logged step, with this step's masking and teacher decay."""
        config = self.model.config
        tokens = sum(self.data.inputs.count_tokens(batch)[0].sum() for batch in batches)
        tokens = self.accelerator.reduce(tokens, "sum").clamp(min=1) * config.num_views
        return {
            "loss": float(self.accelerator.reduce(torch.stack(losses).mean(), "sum")),
            "masked_share": float(self._count_masked(batches) / tokens),
            "ema_decay": ema_decay(config, int(self.model.teacher.num_updates)),
        }

    @torch.no_grad()
    def _validate(self) -> float:
        """The loss over the validation examples, with the same crops and masks every time."""
        examples: Any = self.data.validation
        plan = BatchPlan(examples.sizes(), self.data.plan.step_size, self.settings.seed, examples.lengths())
        totals = torch.zeros(2, device=self.hardware.device)
        self.model.eval()
        for batches in self._steps(examples, plan, 0, plan.steps_per_epoch):
            for batch in batches:
                totals[0] += self.model(**batch, num_items_in_batch=1).loss
                totals[1] += batch["bool_masked_pos"].sum()
        self.model.train()
        loss, masked = self.accelerator.reduce(totals, "sum").tolist()
        return loss / max(masked, 1)

    def _save(self, step: int) -> None:
        if self.accelerator.is_main_process:
            scaler = self.accelerator.scaler and self.accelerator.scaler.state_dict()
            with self.folder.new_checkpoint(step) as path:
                self.model.save_pretrained(path)
                self.data.inputs.processor.save_pretrained(path)
                torch.save({"optimizer": self.optimizer.state_dict(), "scaler": scaler}, path / "optimizer.pt")
        self.accelerator.wait_for_everyone()
