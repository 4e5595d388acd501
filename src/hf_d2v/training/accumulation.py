"""Into how many micro-batches a step is split."""

import math

from transformers import PreTrainedModel

from .memory import examples_that_fit
from .run import Run
from .task import Task


def choose_accumulation(model: PreTrainedModel, run: Run, task: Task, resumes_on_same_data: bool) -> int:
    """How many micro-batches each process takes for a step. `model` is on its device.

    On the same hardware a resumed run keeps that number, on which its dropout and rounding depend.
    """
    settings, processes = run.settings, run.hardware.processes
    setup = processes.on_main(lambda: f"{run.hardware}, checkpointing {settings.gradient_checkpointing}")
    earlier = run.folder.record.get("micro_batches", {}) if resumes_on_same_data else {}
    accumulation = settings.gradient_accumulation_steps or (not settings.micro_batch and earlier.get(setup))
    if not accumulation:
        needed = _micro_batches_needed(model, run, task)
        accumulation = processes.all_reduce_max(math.ceil(needed / processes.count))
    run.folder.update_record(micro_batches={setup: accumulation})
    return accumulation


def _micro_batches_needed(model: PreTrainedModel, run: Run, task: Task) -> int:
    """For a step, over all processes: by the size that the user gave, or else by the memory."""
    data = task.data
    if run.settings.micro_batch:
        return math.ceil(data.step_size / run.settings.micro_batch)
    largest, limit = data.largest(), math.ceil(data.step_size / data.largest_size)
    fitting = examples_that_fit(model, run.hardware, lambda count: task.collator([largest] * count), limit)
    return data.micro_batches_needed(fitting)
