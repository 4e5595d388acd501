"""The sources of a run's training and validation data, and their rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..data.columns import COLUMN_FLAGS, Columns
from ..data.corpus import Corpus
from ..data.loading import list_rows, validation_split
from ..data.readers.listing import Listing
from ..errors import UserError
from ..hub.destination import check_access
from ..recipes.applicability import Command, Unread
from ..recipes.settings import Pretrain
from .run import Run


class RunSources:
    """Paths, Hub names or `datasets` objects, as the user gave them. Making it checks the whole command.

    Where no validation data is named, a `DatasetDict` brings its own validation split.
    """

    def __init__(self, run: Run, data: Any, eval_data: Any) -> None:
        self.run = run
        settings = run.settings
        self.training = list(data) if isinstance(data, list | tuple) else [data]
        count = len(self.training)
        if not count or len(settings.data_weights) not in (0, count):
            raise UserError(f"--data_weights needs one number for each --data, of which there are {count}")
        if settings.eval_fraction and (eval_data is not None or settings.eval_split):
            raise UserError("give either --eval_fraction or validation data, not both")

        began_unvalidated = bool(run.recorded) and not run.recorded.get("validation data")
        if eval_data is not None:
            self.validation = [eval_data]
        elif settings.eval_split:
            self.validation = self.training
        elif began_unvalidated or settings.eval_fraction:
            self.validation = []
        else:
            self.validation = [source for source in self.training if _has_spare_validation(source, settings.split)]

        self._check_options()
        if settings.push_to_hub:
            access = run.repo, run.folder.path, settings.hub_private_repo, settings.hub_overwrite
            run.hardware.processes.on_main(lambda: check_access(*access))

    def _check_options(self) -> None:
        run, start = self.run, self.run.start
        needs_tokenizer = run.modality.inputs_class.needs_processor
        command = Command(
            sources=len(self.training),
            has_model=start is not None,
            has_tokenizer=start is not None and needs_tokenizer and start.processor is not None,
            has_validation=bool(self.validation or run.settings.eval_fraction),
            processes=run.hardware.processes.count,
        )
        for unread in run.settings.unread_in_run(run.config, command):
            run.refuse(unread)
        for unread in run.settings.unread_by_start(command):
            run.refuse(unread, flags_only=True)
        if run.recipe.task == "finetune" and not run.folder.began_in_0_3:
            run.refuse(Unread("allow_data_change", "in fine-tuning; start a new run from a checkpoint with --model"))

    def list_rows(self, **needs: bool) -> list[list[tuple[str, Listing]]]:
        """The name and the rows of each training source, and then of each validation source if there is one."""
        settings, modality = self.run.settings, self.run.recipe.modality
        columns = Columns.of(settings.model_dump(include=set(COLUMN_FLAGS)))
        if self.run.modality.is_spoken and not needs.get("transcribed"):  # then the transcripts are only the probe's
            columns = replace(columns, text=None)
        options = settings.model_dump(include={"dataset_config", "dataset_revision", "data_dir"})
        options |= needs | {"columns": columns}

        parts = [[list_rows(source, modality, split=settings.split, **options) for source in self.training]]
        if self.validation:
            options |= {"split": settings.eval_split, "default_split": "validation"}
            parts.append([list_rows(source, modality, **options) for source in self.validation])
        for unread in self._unread_options(parts):
            self.run.refuse(unread)
        return parts

    def corpora(self, *, transcribed: bool = False, labelled: bool = False) -> list[Corpus]:
        """The training data and, if there is any, the validation data."""
        options = replace(self.run.setup.index_options, transcribed=transcribed)
        return [
            Corpus.joined([self.run.modality.index(name, listing, options) for name, listing in part])
            for part in self.list_rows(transcribed=transcribed, labelled=labelled)
        ]

    def _unread_options(self, parts: list[list[tuple[str, Listing]]]) -> Iterator[Unread]:
        """The options for reading data that none of the listed sources had a use for."""
        read = {option for part in parts for _, listing in part for option in listing.options_read}
        if "dataset_config" not in read:
            yield Unread("dataset_config dataset_revision", "on local data: it is for a Hub dataset")
        if "data_dir" not in read:
            yield Unread("data_dir", "unless the data is a table that names files")
        has_probe = isinstance(self.run.settings, Pretrain) and self.run.settings.probe_data
        if "columns" not in read and not has_probe:
            yield Unread(" ".join(COLUMN_FLAGS), "on data that has no table")


def _has_spare_validation(source: Any, training_split: str | None) -> bool:
    """Whether `source` is a `DatasetDict` with a validation split that is not to be trained on."""
    split = validation_split(source)
    return split is not None and training_split not in (split, "all")
