"""Opens whatever a user names as data."""

import os
from typing import Any

from ..errors import UserError
from . import audio
from .columns import OPTIONAL_ROLES, ROLES, Columns
from .corpus import Corpus
from .indexing import make_corpus
from .listing import Listing
from .sources import Reader
from .splits import Split, kind_of

PLURALS = {"audio": "recordings", "vision": "images", "text": "text"}


def suffixes(modality: str) -> set[str]:
    if modality == "vision":
        from .images import SUFFIXES

        return SUFFIXES
    return audio.SUFFIXES if modality == "audio" else {".txt"}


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

    It is a path, a Hub dataset's name or a `datasets.Dataset`. If it has splits, it gives `split`, or else
    `default_split`, or else its only one.
    """
    required = [ROLES[modality], *["text"] * transcribed, *["label"] * labelled]
    optional = OPTIONAL_ROLES[modality]
    chosen = Split(split, default_split), columns or Columns(), dataset_config, data_dir, streaming, dataset_revision
    listing = Reader(required, optional, suffixes(modality), *chosen)(source)
    name = str(source) if isinstance(source, str | os.PathLike) else "the data set"
    if not len(listing.cells[required[0]]):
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
