"""Opens whatever a user names as data."""

import os
from typing import Any

from ..errors import UserError
from ..modalities import MODALITIES
from ..modalities.base import IndexOptions
from .columns import Columns
from .corpus import Corpus
from .readers.listing import Listing
from .readers.sources import Reader
from .splits.selection import Split
from .splits.split_names import kind_of


def list_rows(
    source: Any,
    modality: str,
    *,
    transcribed: bool = False,
    labelled: bool = False,
    split: str | None = None,
    default_split: str = "train",
    columns: Columns | None = None,
    dataset_config: str | None = None,
    dataset_revision: str | None = None,
    data_dir: str | None = None,
    streaming: bool = False,
) -> tuple[str, Listing]:
    """What to call `source`, and its rows.

    It is a path, a Hub dataset's name, or a `Dataset` or `DatasetDict`. If it has splits, it gives the one called
    `split` ("all" for every row), or else the one of the kind `default_split`: "train", "validation" or "test".
    A lone validation split stands in for a test split and the reverse; "any" takes a lone split of any kind.
    """
    kind = MODALITIES[modality]
    required = [kind.role]
    if transcribed:
        required.append("text")
    if labelled:
        required.append("label")
    reader = Reader(
        required,
        kind.optional_roles,
        kind.suffixes,
        Split(split, default_split),
        columns or Columns(),
        in_files=kind.in_files,
        is_spoken=kind.is_spoken,
        dataset_config=dataset_config,
        dataset_revision=dataset_revision,
        data_dir=data_dir,
        streaming=streaming,
    )
    listing = reader(source)
    name = str(source) if isinstance(source, str | os.PathLike) else "the data set"
    if not len(listing.cells[required[0]]):
        if listing.skipped:
            raise UserError("nothing in {} can be read, such as {}: {}".format(name, *listing.skipped[0]))
        raise UserError(f"{name} holds no {kind.plural}")
    return name, listing


def validation_split(source: Any) -> str | None:
    """The name of a `DatasetDict`'s validation split. None for any other source, or if it has no such split."""
    if not isinstance(source, dict):
        return None
    names = [name for name in source if kind_of(name) == "validation"]
    if len(names) > 1:
        raise UserError(f"the data set has the validation splits {names}; choose one with eval_split")
    return names[0] if names else None


def load_corpus(source: Any, *, modality: str = "audio", channel: int | None = None, **options: Any) -> Corpus:
    """Lists the examples of `source` and measures its recordings. `options` are those of `list_rows`."""
    name, listing = list_rows(source, modality, **options)
    return MODALITIES[modality].index(name, listing, IndexOptions(options.get("transcribed", False), channel))
