"""Opens whatever a user names as data."""

import os
from typing import Any

from ..errors import UserError
from .audio import waveforms
from .columns import OPTIONAL_ROLES, ROLES, Columns
from .corpus import Corpus
from .indexing.index import make_corpus
from .readers.listing import Listing
from .readers.sources import Reader
from .splits.selection import Split
from .splits.split_names import kind_of

PLURALS = {"audio": "recordings", "vision": "images", "text": "text"}


def suffixes(modality: str) -> set[str]:
    if modality == "vision":
        from .images.decoding import SUFFIXES

        return SUFFIXES
    return waveforms.SUFFIXES if modality == "audio" else {".txt"}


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
    required = [ROLES[modality]]
    if transcribed:
        required.append("text")
    if labelled:
        required.append("label")
    reader = Reader(
        required,
        OPTIONAL_ROLES[modality],
        suffixes(modality),
        Split(split, default_split),
        columns or Columns(),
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
        raise UserError(f"{name} holds no {PLURALS[modality]}")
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
    return make_corpus(*list_rows(source, modality, **options), modality, options.get("transcribed", False), channel)
