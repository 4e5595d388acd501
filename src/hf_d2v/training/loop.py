"""The training loop of every command. Between two logged steps, nothing in it waits for a GPU."""

import json
import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import PreTrainedModel

from ..errors import RunStopped
from .accumulation import choose_accumulation
from .best import BestCheckpoint
from .checkpoints import STATE_FILE
from .engine import Engine
from .interruption import Interruption, Shielded
from .optimization import BadSteps, rate_factor
from .progress import Progress
from .run import Run
from .schedule import Schedule
from .task import Batch, Health, Task

logger = logging.getLogger(__name__)
CHECK_STEPS = 100  # the task checks its model this often, and whenever a step is logged or saved


class MicroBatch(NamedTuple):
    inputs: Batch  # on the device
    items: int  # its share of what the loss is divided by


class Due(NamedTuple):
    """What is to be done after a step."""

    log: bool
    evaluate: bool
    save: bool
    check: bool


class Loop:
    """Trains a task's model from the run's last checkpoint to its last step."""

    def __init__(self, model: PreTrainedModel, run: Run, task: Task, schedule: Schedule) -> None:
        self.run, self.task, self.data = run, task, task.data
        self.settings, self.hardware, self.folder = schedule.settings, run.hardware, run.folder
        self.head_only_steps = schedule.head_only_steps
        self.processes = run.hardware.processes
        model.to(self.hardware.device)
        self.accumulation = choose_accumulation(model, run, task, schedule.resumes_on_same_data)
        self.hardware.prepare(model)
        self.parts = self.accumulation * self.processes.count  # the micro-batches of a step, over all processes
        self._announce()
        task.before_training(model)
        self.engine = Engine(model.train(), run, schedule)

        checkpoint = self.folder.checkpoint
        state = json.loads((checkpoint / STATE_FILE).read_bytes()) if checkpoint else {}
        self.stream_position = state.get("stream")
        self.best = BestCheckpoint(state.get("log_history", []))
        self.interruption = Interruption(self.processes)
        self.bad_steps = BadSteps(self.settings)
        self.progress = Progress(self.folder, task.data, task.title)
        self.losses: list[Tensor] = []  # this process's share of each loss since the last logged step

    def _announce(self) -> None:
        step = self.data.train.describe_size(self.data.step_size)
        split = f", in {self.parts} micro-batches" if self.parts > 1 else ""
        logger.info("%s on %s, on %s: %s a step%s.", self.task.title, self.data, self.hardware, step, split)

    def train(self) -> None:
        accelerator, steps = self.engine.accelerator, self._micro_batches()
        accelerator.init_trackers("hf-d2v", {name: str(value) for name, value in self.settings})
        with self.interruption:
            for step in range(self.folder.step + 1, self.settings.max_steps + 1):
                batches, due = next(steps), self._due(step)
                norm = self._step(step, batches, due.check)
                self.progress.step()
                stop = self.interruption.requested()
                if due.check or stop:
                    self._after_step(step, batches, norm, due, stop)
                if stop:
                    break
            del steps  # the loader's workers end while signals are still held back
            self.progress.bar.close()
            for tracker in accelerator.trackers:
                tracker.finish()

    def _step(self, step: int, batches: list[MicroBatch], observe: bool) -> Tensor:
        """One optimizer step. Returns the norm of its gradient."""
        self.hardware.seed(step)
        self.engine.train_only_head(step <= self.head_only_steps)
        items = self.processes.all_reduce_sum(sum(batch.items for batch in batches))
        losses = []
        for batch in batches:
            output = self.engine.backward(batch.inputs | {"num_items_in_batch": items}, last=batch is batches[-1])
            losses.append(output.loss.detach())
            if observe:
                self.task.observe(output)

        norm = self.engine.step(rate_factor(self.settings, step - 1))
        skipped = ~norm.isfinite()
        self.task.after_step(self.engine.model, skipped)  # pretraining moves its teacher here
        self.bad_steps.add(step, norm)
        self.losses.append(torch.stack(losses).sum().masked_fill(skipped, torch.nan))
        return norm

    def _due(self, step: int) -> Due:
        settings, is_last = self.settings, step == self.settings.max_steps
        evaluate = self.task.evaluates and (is_last or step % settings.eval_steps == 0)
        log = is_last or evaluate or step % settings.logging_steps == 0
        # The best checkpoint can be kept only if each score has its checkpoint.
        save = is_last or step % settings.save_steps == 0 or (evaluate and self.task.keeps_best)
        return Due(log, evaluate, save, check=log or save or step % CHECK_STEPS == 0)

    def _after_step(self, step: int, batches: list[MicroBatch], norm: Tensor, due: Due, stop: bool) -> None:
        """Checks, evaluates, logs and saves. With `stop`, a signal has come and the job may be killed soon."""
        is_last = step == self.settings.max_steps
        is_sound = self.bad_steps.check()
        health = Health()
        if due.check:
            with self.engine.evaluating() as model, self.progress.paused():
                health = self.task.check(model, step)
        save = (due.save and (is_sound or is_last)) or stop or health.diagnosis is not None
        evaluate = due.evaluate and (is_last or (is_sound and not stop))

        values = dict(health.values)
        if save and evaluate and not self.task.keeps_best:  # it needs no score, and evaluation may take long
            self._save(step, health)
            save = False
        if evaluate:
            values |= self._evaluate(step)
        if due.log or health.diagnosis:
            self._log(step, batches, values | {"learning_rate": self.engine.rate, "grad_norm": float(norm)})
        if save:
            self._save(step, health)
        if health.diagnosis:
            kept = self.folder.last_healthy
            raise RunStopped(f"{health.diagnosis}. Its last healthy checkpoint is {kept}" if kept else health.diagnosis)

    def _micro_batches(self) -> Iterator[list[MicroBatch]]:
        """This process's, a list for each step."""
        dataset, sampler = self.data.training_batches(
            self.folder.step, self.parts, self.stream_position, self.task.mixing
        )
        batches = self._load(dataset, sampler=sampler, batch_size=None)
        while True:
            yield list(islice(batches, self.accumulation))

    def _load(self, dataset: Any, **sampling: Any) -> Iterator[MicroBatch]:
        loader = DataLoader(
            dataset,
            **sampling,
            collate_fn=Shielded(self.task.collator, self.interruption.is_open),
            num_workers=self.hardware.workers,
            pin_memory=not self.hardware.on_cpu,
        )
        for batch in loader:
            inputs = {
                name: value.to(self.hardware.device, non_blocking=True) if isinstance(value, Tensor) else value
                for name, value in self.task.prepare(batch).items()
            }
            yield MicroBatch(inputs, self.task.count(batch))

    def _evaluate(self, step: int) -> dict[str, Any]:
        """The loss and the task's scores. Crops and masks are the same every time."""
        task = self.task
        with self.engine.evaluating() as model, self.hardware.autocast(), self.progress.paused():
            values: dict[str, Any] = {}
            results: list[Any] = []
            if task.evaluated is not None:
                values[f"{task.score_prefix}_loss"], results = self._run_evaluated(model)
            scores = task.score(model, step, results)
        values |= scores.values
        if task.keeps_best and scores.rank is not None:
            self.best.add(step, scores.rank, values)
        if scores.findings and self.best.step in (None, step):
            self.folder.keep_findings(dict(scores.findings))
        return values

    def _run_evaluated(self, model: PreTrainedModel) -> tuple[float, list[Any]]:
        """The mean loss of the task's evaluated examples, and its result for each. The processes share the work."""
        examples: Any = self.task.evaluated
        indices = self.data.evaluation_batches(examples, self.parts)
        total, items = torch.zeros((), device=self.hardware.device), 0
        results: dict[int, Any] = {}
        for own, batch in zip(indices, self._load(examples, batch_sampler=indices), strict=True):
            output = model(**batch.inputs, num_items_in_batch=1)
            total += output.loss
            items += batch.items
            results.update(zip(own, self.task.read_outputs(output, batch.inputs), strict=False))
        results = {index: result for part in self.processes.gather(results) for index, result in part.items()}
        loss = float(self.engine.accelerator.reduce(total, "sum")) / max(1, self.processes.all_reduce_sum(items))
        return loss, [results[index] for index in sorted(results)]

    def _log(self, step: int, batches: list[MicroBatch], values: dict[str, Any]) -> None:
        """The loss is the mean of the steps taken since the last logged one."""
        accelerator = self.engine.accelerator
        loss = float(accelerator.reduce(torch.stack(self.losses).nanmean(), "sum"))
        self.losses = []
        of_step = self.task.describe_step(self.engine.model, [batch.inputs for batch in batches])
        record = self.progress.log(step, {"loss": loss, **of_step, **values})
        accelerator.log({name: value for name, value in record.items() if isinstance(value, int | float)}, step)

    def _save(self, step: int, health: Health) -> None:
        path = self.folder.checkpoints.staged(step)
        self.engine.save(path)
        if self.processes.is_main:
            if self.task.processor is not None:
                self.task.processor.save_pretrained(path)
            state = {"global_step": step, "stream": self.data.position(step), "log_history": self.best.history}
            (path / STATE_FILE).write_text(json.dumps(state))
        self.folder.commit(step, self.best.step, health.is_healthy)
