"""Turns the rows of a source into a `Corpus`."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tqdm.auto import tqdm

from ...errors import BadInput, UserError
from ..audio.waveforms import ARRAY_RATE, measure_audio
from ..cells import Measurement, cell_text, explained, file_name, open_cell
from ..columns import ROLES, plain
from ..corpus import Corpus, Item, Skip
from ..readers.listing import Listing
from ..segments.spans import Clips
from .checksums import file_checksum, text_checksum
from .measuring import Measure, Measurements, measure_chunk, measure_source

NOUNS = {"audio": "clip", "vision": "image", "text": "text"}
RATE_COLUMNS = {"sampling_rate", "sample_rate", "samplerate", "sr"}
MakeItem = Callable[[int, str, Any], Item]  # from a row's number, name and label


def make_corpus(
    name: str,
    listing: Listing,
    modality: str,
    transcribed: bool = False,
    channel: int | None = None,
    measure_recording: Measure = measure_audio,
) -> Corpus:
    """Measures the rows' files. `channel` is the one to take of every recording."""
    if channel is not None and modality != "audio":
        raise UserError(f"--channel is for recordings, and {name} is read as {NOUNS[modality]}s")
    inputs = listing.cells[ROLES[modality]]
    if modality == "text":
        return _text_corpus(name, listing)
    outline = inputs if isinstance(inputs, list) else inputs.outline(whole=modality == "vision")
    measure = measure_recording if modality == "audio" else _measure_image
    measurements = _measured(name, listing, inputs, outline, measure)
    if modality == "vision":
        checksums = measurements.column("checksum").tolist()  # an image that cannot be read is skipped when it is drawn

        def image(row: int, name: str, label: Any) -> Item:
            return Item(row, name, 1, label=label, checksum=checksums[row])

        return _corpus(name, listing, modality, inputs, outline, image)

    _refuse_arrays_at_other_rates(name, listing)
    clips = Clips(name, listing, outline, measurements, channel)
    corpus = _corpus(name, listing, modality, inputs, outline, clips.item)
    return corpus.without(lambda item: None if item.text.strip() else "no transcript") if transcribed else corpus


def _refuse_arrays_at_other_rates(name: str, listing: Listing) -> None:
    """A bare array has no rate of its own, and one that is in another column would be passed over."""
    cells = listing.cells["audio"]
    if not len(cells) or not isinstance(cells[0], list):
        return
    for header in [header for header in listing.whole_row(0) if plain(header) in RATE_COLUMNS]:
        if any(listing.whole_row(row)[header] != ARRAY_RATE for row in range(len(cells))):
            raise UserError(
                f"{name} has its samples in one column and their rate in {header!r}; give each recording as "
                '{"array": samples, "sampling_rate": rate}'
            )


def _text_corpus(name: str, listing: Listing) -> Corpus:
    columns = [listing.cells[role][:] for role in ("text", "text_pair") if role in listing.cells]
    rows = [tuple(map(cell_text, row)) for row in zip(*columns, strict=True)]

    def text(row: int, name: str, label: Any) -> Item:
        if not all(map(str.strip, rows[row])):
            raise BadInput("no text")
        return Item(row, name, 1, label=label, checksum=text_checksum(*rows[row]))

    inputs = rows if len(columns) > 1 else [text for (text,) in rows]
    return _corpus(name, listing, "text", inputs, rows, text)


def _measured(name: str, listing: Listing, cells: Any, outline: Sequence[Any], measure: Measure) -> Measurements:
    return measure_chunk(cells, measure) if listing.passing else measure_source(name, cells, outline, measure)


def _measure_image(cell: Any) -> Measurement:
    with explained(cell, "image"), open_cell(cell, "image") as file:
        return Measurement(file_checksum(file))


def _corpus(
    name: str, listing: Listing, modality: str, inputs: Any, outline: Sequence[Any], make_item: MakeItem
) -> Corpus:
    items, skipped, labels = [], list(listing.skipped), listing.cells.get("label")
    for row, cell in enumerate(tqdm(outline, "Listing", delay=5, leave=False, disable=None)):
        row_name = ", ".join(filter(None, [listing.place(row), file_name(cell)]))
        try:
            items.append(make_item(row, row_name, None if labels is None else labels[row]))
        except BadInput as error:
            skipped.append(Skip(row_name, error.reason))
    corpus = Corpus(name, inputs, items, skipped, NOUNS[modality], listing.classes, split=listing.split)
    return (
        corpus if modality == "audio" else replace(corpus, content=_cells_checksum([] if listing.passing else outline))
    )


def _cells_checksum(cells: Sequence[Any]) -> str:
    """Of texts, or of images' names, wherever their files are. It is a part of `Corpus.fingerprint`."""
    digest = hashlib.sha256()
    for cell in cells:
        if isinstance(cell, dict):
            cell = {name: value for name, value in cell.items() if name != "archive"}
        digest.update(repr(os.path.basename(cell) if isinstance(cell, str) else cell).encode())
    return digest.hexdigest()
