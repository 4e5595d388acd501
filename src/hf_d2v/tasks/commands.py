"""`pretrain` and `finetune`: each finds its recipe's task, and gives it to the loop."""

import logging
from importlib import import_module
from pathlib import Path
from typing import Any

from transformers import set_seed

from ..hub.loading import open_model
from ..training.loop import Loop
from ..training.results import finish
from ..training.run import Run, open_run
from ..training.schedule import begin
from ..training.task import Task

logger = logging.getLogger(__name__)
# By a recipe's `head`. They are imported on first use, since pretraining works without the metrics' libraries.
TASKS = {
    "pretraining": (".pretraining", "PretrainingTask"),
    "ctc": (".ctc", "CTCTask"),
    "seq2seq": (".ctc", "CTCTask"),
    "classifier": (".classification", "ClassificationTask"),
}


def pretrain(
    recipe: str | Path,
    data: Any,
    output_dir: str | Path,
    model: str | Path | None = None,
    eval_data: Any = None,
    **overrides: Any,
) -> None:
    """Pretrains an encoder on unlabelled data. The same call again resumes.

    Args:
        recipe: A name from `hf-d2v recipes`, or a YAML file.
        data: A path, a Hub dataset's name or a `datasets` object, or a list of those.
        output_dir: For the checkpoints, the log and the finished model.
        model: A model to start from, which keeps its architecture.
        eval_data: Validation data.
        **overrides: Settings and config fields that replace the recipe's.
    """
    with open_run("pretrain", recipe, output_dir, model, overrides) as run:
        _train(run, data, eval_data)


def finetune(
    recipe: str | Path,
    data: Any,
    output_dir: str | Path,
    model: str | Path | None = None,
    eval_data: Any = None,
    **overrides: Any,
) -> None:
    """Trains a recogniser or a classifier. The same call again resumes.

    Args:
        recipe: A name from `hf-d2v recipes`, or a YAML file.
        data: Transcribed or labelled data: a path, a Hub dataset's name or a `datasets` object, or a list of those.
        output_dir: For the checkpoints, the log and the finished model.
        model: A model to start from. Without one, training starts from random weights.
        eval_data: Validation data. With any, the result is the checkpoint that scores best; without, the last one.
        **overrides: Settings and config fields that replace the recipe's.
    """
    with open_run("finetune", recipe, output_dir, model, overrides) as run:
        _train(run, data, eval_data)


def _train(run: Run, data: Any, eval_data: Any) -> None:
    module, name = TASKS[run.recipe.head]
    task: Task = getattr(import_module(module, __package__), name)(run, data, eval_data)
    schedule = begin(run, task)
    if schedule is None:
        return
    set_seed(run.settings.seed)
    model = task.build_model()
    loop = Loop(model, run, task, schedule)
    loop.train()

    processes, checkpoints = run.hardware.processes, run.folder.checkpoints
    step, scores = schedule.settings.max_steps, None
    if loop.best.history:
        step, scores = processes.on_main(lambda: loop.best.best_whole(checkpoints))
        logger.info("Keeping step %d, which has the best validation score.", step)
    if processes.is_main and (run.hardware.sharded or step != schedule.settings.max_steps):
        model = open_model(checkpoints.path(step)).load()
    finish(run, task, model, scores)
