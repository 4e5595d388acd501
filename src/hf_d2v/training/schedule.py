"""The length of a run, and its start in the output folder."""

from dataclasses import dataclass
from typing import Any, Self

from ..data.splits.overlap import content_keys
from ..hub.training_keys import keep_training_keys, training_keys
from .adaptation import check_phases, count_head_only_steps, report_left_out
from .results import evaluation_of
from .run import Run
from .run_data import RunData
from .task import Task


@dataclass(frozen=True)
class Schedule:
    """What is known of a run once its data has been read."""

    settings: Any  # the run's, with every length in steps
    head_only_steps: int
    resumes_on_same_data: bool

    @classmethod
    def of(cls, run: Run, data: RunData) -> Self:
        """Refuses a new run whose phases do not fit into it."""
        settings, folder = run.settings.in_steps(data.plan.steps_per_epoch), run.folder
        if not run.recorded:
            check_phases(settings, has_model=run.start is not None)
        earlier = folder.record.get("head_only_steps")
        head_only_steps = count_head_only_steps(settings, folder.step, earlier) if run.start else 0
        same_data = bool(folder.step) and run.recorded["data"] == data.identity["data"]
        return cls(settings, head_only_steps, same_data)


def begin(run: Run, task: Task) -> Schedule | None:
    """Checks the run against what its folder holds, and records it there. None if it has finished already."""
    data, folder = task.data, run.folder
    schedule = Schedule.of(run, data)
    unchecked = (*data.identity, "data_weights") if run.settings.allow_data_change else ()
    folder.record["credit"] = run.credit  # for whoever takes a checkpoint from this run
    folder.record["head_only_steps"] = schedule.head_only_steps
    folder.identify(schedule.settings, unchecked, task=run.recipe.task, **data.identity, **_model_identity(run))
    if not folder.finished:
        data.screen()
    if not folder.begin(lambda: _write_first_files(run, data)):
        return None

    if run.start and not folder.step:
        report_left_out(run.start, run.recipe.head)
    if data.validation or run.recipe.task == "finetune":
        folder.describe_scores("eval" if data.validation else "eval_train", evaluation_of(run, task, {}))
    return schedule


def _model_identity(run: Run) -> dict[str, Any]:
    """The starting model and the config fields, which a resumed run must share with the recorded one."""
    identity = {"start": run.start and run.start.stored.fingerprint(), **run.config_as_given}
    if run.start_is_gone:
        inherited = identity.keys() - run.recipe.model.keys()
        identity |= {name: value for name, value in run.recorded.items() if name in inherited}
    return identity


def _write_first_files(run: Run, data: RunData) -> None:
    """Called on the main process, once the folder is its own."""
    folder = run.folder
    data.skips.start(resuming=bool(folder.step))
    if run.recipe.task == "finetune" and (not folder.step or training_keys(folder.path) is None):
        keep_training_keys(folder.path, content_keys(data.train.corpus), run.model_name)
