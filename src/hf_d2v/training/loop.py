"""The pretraining loop. Between two logged steps, nothing in it waits for a GPU."""

import json
import logging
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ..data.collators import D2VDataCollatorForPreTraining
from ..errors import RunStopped
from ..models.pretraining import TokenCounts
from ..models.teacher import ema_rate
from .checkpoints import STATE_FILE
from .engine import Engine
from .health import SYMPTOMS, HealthMonitor, moments
from .interruption import Interruption, Shielded
from .masked_example import masked_example
from .optimization import BadSteps, rate_factor
from .progress import Progress
from .run import Run
from .run_data import RunData

logger = logging.getLogger(__name__)
Batch = dict[str, Any]
HEALTH_STEPS = 100  # the monitor looks this often, and at every logged step


class PretrainingLoop:
    def __init__(self, model: Any, run: Run, data: RunData, probe: Callable[[Any], dict[str, float]] | None) -> None:
        self.run, self.config, self.data, self.probe = run, model.config, data, probe
        self.settings, self.hardware, self.folder = run.settings, run.hardware, run.folder
        self.interruption = Interruption(self.hardware.processes)
        self.collator = D2VDataCollatorForPreTraining(model.config, max_seconds=None)
        self.accumulation = run.fit(model, data, self.collator, "Pretraining")
        self.folder.keep_findings(masked_example(data.sample, self.collator))
        self.folder.update_record(minima={name: getattr(self.settings, f"min_{name}") for name in SYMPTOMS})
        if probe and not run.folder.step:
            with self.hardware.autocast():
                self.folder.update_record(probe_at_start=probe(model.eval().d2v))
        self.engine = Engine(model.train(), run)
        self.accelerator = self.engine.accelerator

    def train(self) -> None:
        settings, data, first = self.settings, self.data, self.folder.step
        self.accelerator.init_trackers("hf-d2v", {name: str(value) for name, value in settings})
        progress, monitor = Progress(self.folder, data, "Pretraining"), HealthMonitor(settings, data.sample)
        bad_steps, losses = BadSteps(settings), []
        state = json.loads((self.folder.checkpoint / STATE_FILE).read_bytes()) if self.folder.checkpoint else {}
        steps = self._steps(*data.training_batches(first, self._parts, state.get("stream")))

        with self.interruption:
            for step, batches in zip(range(first + 1, settings.max_steps + 1), steps, strict=False):
                last = step == settings.max_steps
                log, save = last or step % settings.logging_steps == 0, last or step % settings.save_steps == 0
                validate = (last or step % settings.eval_steps == 0) and bool(data.validation or self.probe)
                watch = log or save or validate or step % HEALTH_STEPS == 0
                loss, spread = self._accumulate(step, batches, watch)
                rate = settings.learning_rate * rate_factor(settings, step - 1)
                norm = self.engine.step(rate, head_only=step <= self.run.head_only_steps)
                bad_steps.add(step, norm)
                losses.append(loss.where(norm.isfinite(), torch.nan))
                progress.step()

                stop, diagnosis = self.interruption.requested(), None
                if watch or save or stop:
                    save &= bad_steps.check() or last
                validate &= not stop  # the job may be killed soon
                values, healthy = {}, False
                if watch:
                    with self.engine.evaluating() as model, progress.paused():
                        values = monitor.measure(model, self.accelerator.reduce(spread, "sum"))
                    diagnosis = monitor.diagnose(step, values)
                    healthy = all(values[name] >= getattr(settings, f"min_{name}") for name in values)
                if saved := save and validate:  # first, since validation may take long
                    self._save(step, healthy)
                if validate:
                    with self.engine.evaluating() as model, progress.paused():
                        values |= self._validate(model)
                if log or validate or diagnosis:
                    values |= {"learning_rate": rate, "grad_norm": float(norm)}
                    self.accelerator.log(progress.log(step, self._summary(losses, batches) | values), step)
                    losses = []
                if (save or stop or diagnosis) and not saved:
                    self._save(step, healthy)
                if diagnosis:
                    kept = self.folder.last_healthy
                    raise RunStopped(f"{diagnosis}. Its last healthy checkpoint is {kept}" if kept else diagnosis)
                if stop:
                    break
            steps.close()
            progress.bar.close()
            for tracker in self.accelerator.trackers:
                tracker.finish()

    @property
    def _parts(self) -> int:
        return self.accumulation * self.hardware.processes.count

    def _steps(self, dataset: Any, sampler: Any) -> Any:
        """This process's micro-batches, one list for each step."""
        loader = DataLoader(
            dataset,
            batch_size=None,
            sampler=sampler,
            collate_fn=Shielded(self.collator, self.interruption.is_open),
            num_workers=self.hardware.workers,
            pin_memory=not self.hardware.on_cpu,
        )
        batches = map(self._on_device, loader)
        while step := list(islice(batches, self.accumulation)):
            yield step

    def _on_device(self, batch: Batch) -> Batch:
        counts = TokenCounts.of(batch["bool_masked_pos"], self.data.inputs.count_tokens(batch)[0])
        moved = {name: x.to(self.hardware.device, non_blocking=True) for name, x in batch.items() if name != "labels"}
        return moved | {"token_counts": counts}

    def _count_masked(self, batches: list[Batch]) -> Tensor:
        return self.accelerator.reduce(sum(batch["bool_masked_pos"].sum() for batch in batches), "sum")

    def _accumulate(self, step: int, batches: list[Batch], watch: bool) -> tuple[Tensor, Any]:
        """Leaves the gradient of the whole step on the weights. Returns this process's share of its loss."""
        self.hardware.seed(step)
        masked, losses, spreads = self._count_masked(batches), [], []
        for batch in batches:
            output = self.engine.backward(batch | {"num_items_in_batch": masked}, last=batch is batches[-1])
            losses.append(output.loss.detach())
            if watch:
                spreads.append(moments(output.predictions, output.targets))
        return torch.stack(losses).sum(), sum(spreads)

    def _summary(self, losses: list[Tensor], batches: list[Batch]) -> dict[str, float]:
        """The mean loss of the steps taken since the last logged one, with this step's masking and teacher decay."""
        # An empty micro-batch of images holds a blank one, with no attention mask to say so. Nothing in it is masked.
        counts = [
            batch["token_counts"] for batch in batches if "attention_mask" in batch or batch["token_counts"].masked
        ]
        tokens = torch.tensor(sum(count.valid for count in counts), device=self.hardware.device)
        tokens = self.accelerator.reduce(tokens, "sum").clamp(min=1) * self.config.num_views
        return {
            "loss": float(self.accelerator.reduce(torch.stack(losses).nanmean(), "sum")),
            "masked_share": float(self._count_masked(batches) / tokens),
            "ema_decay": 1 - float(ema_rate(self.config, self.engine.model.teacher.num_updates.double())),
        }

    def _validate(self, model: Any) -> dict[str, float]:
        """The probe's scores, and the loss over the validation examples with the same crops and masks every time."""
        with self.hardware.autocast():
            values = self.probe(model.d2v) if self.probe else {}
            if self.data.validation:
                totals = torch.zeros(2, device=self.hardware.device)
                for batches in self._steps(*self.data.validation_batches(self._parts)):
                    for batch in batches:
                        totals[0] += model(**batch, num_items_in_batch=1).loss
                        totals[1] += batch["bool_masked_pos"].sum()
                loss, masked = self.accelerator.reduce(totals, "sum").tolist()
                values["eval_loss"] = loss / max(masked, 1)
        return values

    def _save(self, step: int, healthy: bool) -> None:
        path = self.folder.checkpoints.staged(step)
        self.engine.save(path)
        if self.hardware.processes.is_main:
            self.data.inputs.processor.save_pretrained(path)
            (path / STATE_FILE).write_text(json.dumps({"global_step": step, "stream": self.data.position(step)}))
        self.folder.commit(step, healthy=healthy)
