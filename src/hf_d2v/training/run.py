"""What a training command has before it reads any data."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelerate.tracking import get_available_trackers

from ..errors import UserError
from ..hub.loading import open_model
from ..hub.publishing import publish
from ..hub.saved import SavedModel
from ..hub.stored import Stored
from ..modalities import MODALITIES
from ..modalities.base import RunSetup
from ..recipes import Recipe, load_recipe, model_values
from ..recipes.applicability import Unread
from ..recipes.settings import MAY_CHANGE, Pretrain
from .adaptation import adapted_settings
from .hardware import Hardware
from .migration import measure_as_in_0_3, phases_as_in_0_3
from .run_folder import RunFolder

logger = logging.getLogger(__name__)


@contextmanager
def open_run(
    task: str, name: str | Path, output_dir: str | Path, model: str | Path | None, overrides: dict[str, Any]
) -> Iterator["Run"]:
    """Holds the output folder meanwhile, and publishes it afterwards if that is wanted."""
    recipe = load_recipe(name, task, **overrides)
    settings = recipe.settings
    if isinstance(settings, Pretrain) and settings.keep_objective and not model:
        raise UserError(f"{recipe.name} goes on from a pretrained encoder; name one with --model")
    _check_trackers(settings.report_to)
    hardware = Hardware(settings)
    with RunFolder(output_dir, task, hardware.processes) as folder:
        run = Run(recipe, hardware, folder, model)
        yield run
    if settings.push_to_hub and hardware.processes.is_main:
        url = publish(folder.path, run.repo, settings.hub_private_repo, overwrite=settings.hub_overwrite)
        logger.info("Pushed to %s.", url)


def _check_trackers(names: list[str]) -> None:
    """Accelerate only warns about a tracker that is missing, and the run's curves would be lost."""
    available = [str(tracker) for tracker in get_available_trackers()]
    for name in names:
        if name not in available:
            raise UserError(
                f"--report_to {name}: no such tracker is installed (installed: {', '.join(available) or 'none'})"
            )


class Run:
    """A recipe, the model that it starts from, the hardware and the output folder."""

    def __init__(self, recipe: Recipe, hardware: Hardware, folder: RunFolder, model: str | Path | None) -> None:
        self.recipe, self.hardware, self.folder, self.model_name = recipe, hardware, folder, model
        has_progress = folder.step or folder.record.get("finished_at")
        self.recorded: dict[str, Any] = folder.record["identity"] if has_progress else {}

        # What a run started from may have been pruned or moved since, and its checkpoint has all that is needed.
        self.start_is_gone = bool(model and folder.step and Stored(model).is_gone(self.recorded["start"]))
        self.start: SavedModel | None = None
        if self.start_is_gone:
            self.start = open_model(folder.checkpoints.path(folder.step))
        elif model:
            self.start = open_model(model, recipe.settings.model_revision)
        self.credit = self.start.credit if self.start else {}
        self.config = recipe.config_to_go_on(self.start.config) if self.start else recipe.config()
        self.config_as_given = model_values(self.config)  # before the data has set vocabulary and labels

        settings: Any = adapted_settings(recipe, self.start.config if self.start else None, self.recorded)
        if folder.began_in_0_3:
            settings = settings.model_copy(update=phases_as_in_0_3(recipe, self.recorded))
        flags = [name for name, choice in recipe.chosen.items() if choice.file is None]
        self.settings = folder.resumed_settings(settings, flags)
        self.repo = settings.hub_model_id or folder.path.resolve().name
        self.modality = MODALITIES[recipe.modality]

    @property
    def setup(self) -> RunSetup:
        """What the modality may know of this run."""
        index_options = self.modality.index_options(self.settings)
        if self.folder.began_in_0_3:
            index_options = replace(index_options, measure_recording=measure_as_in_0_3)
        return RunSetup(
            recipe=self.recipe,
            settings=self.settings,
            config=self.config,
            start=self.start,
            checkpoint=self.folder.checkpoint,
            read_checkpoint_processor=lambda: open_model(self.folder.checkpoints.path(self.folder.step)).processor,
            index_options=index_options,
            refuse=self.refuse,
        )

    def refuse(self, unread: Unread, flags_only: bool = False) -> None:
        """Raises if the user chose one of these options. Those that define a resumed run were settled at its start."""
        for name, choice in self.recipe.chosen.items():
            is_settled = bool(self.recorded) and name not in MAY_CHANGE
            if is_settled or (flags_only and choice.file):
                continue
            try:
                choice.refuse_if_in(unread)
            except UserError as refusal:
                if not self.folder.began_in_0_3:
                    raise
                logger.warning("%s.", refusal)  # that release accepted it, and its command must still resume
