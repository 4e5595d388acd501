"""Turns the rows of a source into a `Corpus`."""

import hashlib
import os
from typing import Any

from tqdm.auto import tqdm

from ..errors import BadInput, UserError
from . import audio
from .cells import file_name
from .columns import Columns
from .corpus import Corpus, Item, Skip
from .durations import durations, measure
from .listing import Listing
from .sources import Reader
from .spans import Clips
from .splits import Split

ROLES = {"audio": "audio", "vision": "image", "text": "text"}
NOUNS = {"audio": "clip", "vision": "image", "text": "text"}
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
    data_dir: str | None = None,
    streaming: bool = False,
) -> tuple[str, Listing]:
    """What to call `source`, and its rows.

    It is a path, a Hub dataset's name or a `datasets.Dataset`. If it has splits, it gives `split`, or else
    `default_split`, or else its only one.
    """
    required = [ROLES[modality], *["text"] * transcribed, *["label"] * labelled]
    optional = {"audio": ["text", "speaker", "start", "end", "duration"], "vision": [], "text": ["text_pair"]}[modality]
    chosen = Split(split, default_split), columns or Columns(), dataset_config, data_dir, streaming
    listing = Reader(required, optional, suffixes(modality), *chosen)(source)
    name = str(source) if isinstance(source, str | os.PathLike) else "the data set"
    if not len(listing.cells[required[0]]):
        raise UserError(f"{name} holds no {PLURALS[modality]}")
    return name, listing


def load_corpus(source: Any, *, modality: str = "audio", **options: Any) -> Corpus:
    """Lists the examples of `source` and measures its recordings. `options` are those of `list_rows`."""
    return make_corpus(*list_rows(source, modality, **options), modality, options.get("transcribed", False))


def make_corpus(name: str, listing: Listing, modality: str, transcribed: bool = False) -> Corpus:
    cells = dict(listing.cells)
    inputs = listed = cells.pop(ROLES[modality])
    if modality == "text":
        columns = [inputs[:], *([cells["text_pair"]] if "text_pair" in cells else [])]
        listed = [tuple("" if text is None else str(text) for text in row) for row in zip(*columns, strict=True)]
        inputs = listed if columns[1:] else [text for (text,) in listed]
    elif not isinstance(inputs, list):
        listed = inputs.outline(whole=modality == "vision")
    if modality == "audio":
        if listing.passing:
            seconds = list(map(measure, inputs))
        else:
            seconds = durations(name, inputs, listed, getattr(inputs, "version", ""))
        clips = Clips(name, listing, seconds)
    items, skipped, content = [], [], hashlib.sha256()
    for row in tqdm(range(len(inputs)), "Listing", delay=5, leave=False, disable=None):
        cell, other = listed[row], {role: column[row] for role, column in cells.items()}
        item = Item(row, ", ".join(filter(None, [listing.place(row), file_name(cell)])), 1, label=other.get("label"))
        try:
            if modality == "text" and not all(map(str.strip, cell)):
                raise BadInput("no text")
            items.append(clips.measure(item, cell, other) if modality == "audio" else item)
        except BadInput as error:
            skipped.append(Skip(item.name, error.reason))
        if modality != "audio" and not listing.passing:
            content.update(repr(_wherever(cell)).encode())
    checksum = "" if modality == "audio" else content.hexdigest()
    corpus = Corpus(name, inputs, items, skipped, NOUNS[modality], listing.classes, checksum)
    return corpus.without(lambda item: None if item.text.strip() else "no transcript") if transcribed else corpus


def _wherever(cell: Any) -> Any:
    """What stays the same of a cell when its files move."""
    if isinstance(cell, dict):
        return {name: value for name, value in cell.items() if name != "archive"}
    return os.path.basename(cell) if isinstance(cell, str) else cell
