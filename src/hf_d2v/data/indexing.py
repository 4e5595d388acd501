"""Turns the rows of a source into a `Corpus`."""

import hashlib
import os
from typing import Any

from tqdm.auto import tqdm

from ..errors import BadInput
from .cells import file_name
from .columns import ROLES
from .corpus import Corpus, Item, Skip
from .durations import durations, measure
from .listing import Listing
from .spans import Clips

NOUNS = {"audio": "clip", "vision": "image", "text": "text"}


def make_corpus(
    name: str, listing: Listing, modality: str, transcribed: bool = False, channel: int | None = None
) -> Corpus:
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
        item = Item(
            row,
            ", ".join(filter(None, [listing.place(row), file_name(cell)])),
            1,
            label=other.get("label"),
            channel=channel,
        )
        try:
            if modality == "text" and not all(map(str.strip, cell)):
                raise BadInput("no text")
            items.append(clips.measure(item, cell, other) if modality == "audio" else item)
        except BadInput as error:
            skipped.append(Skip(item.name, error.reason))
        if modality != "audio" and not listing.passing:
            content.update(repr(_wherever(cell)).encode())
    checksum = "" if modality == "audio" else content.hexdigest()
    corpus = Corpus(
        name, inputs, items, skipped, NOUNS[modality], listing.classes, checksum, split=getattr(listing, "split", None)
    )
    return corpus.without(lambda item: None if item.text.strip() else "no transcript") if transcribed else corpus


def _wherever(cell: Any) -> Any:
    """What stays the same of a cell when its files move."""
    if isinstance(cell, dict):
        return {name: value for name, value in cell.items() if name != "archive"}
    return os.path.basename(cell) if isinstance(cell, str) else cell
