"""Turns the rows of a source into a `Corpus`."""

import hashlib
import os
from collections.abc import Callable, Sequence
from typing import Any

from tqdm.auto import tqdm

from ...errors import BadInput
from ..cells import file_name
from ..corpus import Corpus
from ..items import Item
from ..readers.listing import Listing
from ..skips import Skip
from .measuring import Measure, Measurements, measure_chunk, measure_source

MakeItem = Callable[[int, str, Any], Item]  # from a row's number, name and label


def measure_files(name: str, listing: Listing, cells: Any, outline: Sequence[Any], measure: Measure) -> Measurements:
    """Of the files in `cells`. They are kept in the user's cache, unless the listing is a chunk of a stream."""
    return measure_chunk(cells, measure) if listing.passing else measure_source(name, cells, outline, measure)


def make_corpus(
    name: str, listing: Listing, noun: str, inputs: Any, outline: Sequence[Any], make_item: MakeItem
) -> Corpus:
    """A row for which `make_item` raises `BadInput` is skipped. `outline` is `inputs` without any files' bytes."""
    items, skipped, labels = [], list(listing.skipped), listing.cells.get("label")
    for row, cell in enumerate(tqdm(outline, "Listing", delay=5, leave=False, disable=None)):
        row_name = ", ".join(filter(None, [listing.place(row), file_name(cell)]))
        try:
            items.append(make_item(row, row_name, None if labels is None else labels[row]))
        except BadInput as error:
            skipped.append(Skip(row_name, error.reason))
    return Corpus(name, inputs, items, skipped, noun, listing.classes, split=listing.split)


def cells_checksum(listing: Listing, outline: Sequence[Any]) -> str:
    """Of texts, or of files' names, wherever those are. It is a part of `Corpus.fingerprint`."""
    digest = hashlib.sha256()
    for cell in [] if listing.passing else outline:
        if isinstance(cell, dict):
            cell = {name: value for name, value in cell.items() if name != "archive"}
        digest.update(repr(os.path.basename(cell) if isinstance(cell, str) else cell).encode())
    return digest.hexdigest()
