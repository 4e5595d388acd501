"""The sources of a run's training and validation data, and their rows."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from ..data.columns import Columns
from ..data.loading import list_rows, validation_split
from ..data.readers.listing import Listing
from ..errors import UserError
from ..recipes.applicability import Unread


@dataclass(frozen=True)
class RunSources:
    """Paths, Hub names or `datasets` objects, as the user gave them."""

    settings: Any
    training: list[Any]
    validation: list[Any]

    @classmethod
    def of(cls, data: Any, eval_data: Any, settings: Any, take_own_validation: bool = True) -> Self:
        """Where no validation data is named, a `DatasetDict` brings its own validation split."""
        training = list(data) if isinstance(data, list | tuple) else [data]
        if not training or len(settings.data_weights) not in (0, len(training)):
            raise UserError(f"--data_weights needs one number for each --data, of which there are {len(training)}")
        if settings.eval_fraction and (eval_data is not None or settings.eval_split):
            raise UserError("give either --eval_fraction or validation data, not both")

        if eval_data is not None:
            validation = [eval_data]
        elif settings.eval_split:
            validation = training
        elif take_own_validation and not settings.eval_fraction:
            validation = [source for source in training if _has_spare_validation(source, settings.split)]
        else:
            validation = []
        return cls(settings, training, validation)

    def list_rows(self, modality: str, **needs: bool) -> list[list[tuple[str, Listing]]]:
        """The name and the rows of each training source, and then of each validation source if there is one."""
        settings = self.settings
        columns = Columns.of(settings)
        if modality == "audio" and not needs.get("transcribed"):  # then the transcripts are only the probe's
            columns = replace(columns, text=None)
        options = settings.model_dump(include={"dataset_config", "dataset_revision", "data_dir"})
        options |= needs | {"columns": columns}

        parts = [[list_rows(source, modality, split=settings.split, **options) for source in self.training]]
        if self.validation:
            options |= {"split": settings.eval_split, "default_split": "validation"}
            parts.append([list_rows(source, modality, **options) for source in self.validation])
        return parts

    def unread_options(self, parts: list[list[tuple[str, Listing]]]) -> Iterator[Unread]:
        """The options for reading data that none of the listed sources had a use for."""
        read = {option for part in parts for _, listing in part for option in listing.options_read}
        if "dataset_config" not in read:
            yield Unread("dataset_config dataset_revision", "on local data: it is for a Hub dataset")
        if "data_dir" not in read:
            yield Unread("data_dir", "unless the data is a table that names files")
        if "columns" not in read and not getattr(self.settings, "probe_data", None):
            yield Unread(" ".join(f"{role.name}_column" for role in fields(Columns)), "on data that has no table")


def _has_spare_validation(source: Any, training_split: str | None) -> bool:
    """Whether `source` is a `DatasetDict` with a validation split that is not to be trained on."""
    split = validation_split(source)
    return split is not None and training_split not in (split, "all")
