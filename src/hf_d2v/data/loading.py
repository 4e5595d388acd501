"""Turns the rows of a source into a `Corpus`."""

import hashlib
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from ..errors import BadInput, UserError
from . import audio, manifests
from .cells import file_name
from .columns import Columns
from .corpus import Corpus, Item, Skip
from .durations import durations, measure
from .listing import Listing, find_files
from .sources import Reader
from .splits import Split

logger = logging.getLogger(__name__)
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
        clips = _Clips(name, listing, seconds)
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


def find_inputs(words: Sequence[str], modality: str, columns: Columns) -> tuple[list[dict[str, str]], list[Any]]:
    """Where each input to predict comes from, and the input. A text may be given itself, or in a file."""
    origins, sources = [], []
    for word in words:
        if not os.path.exists(word):
            if modality != "text" or re.fullmatch(r"\S+\.(txt|csv|tsv|jsonl|parquet)", word, re.IGNORECASE):
                raise UserError(f"{word} does not exist")
            origins.append({"input": word})
            sources.append(word)
        elif modality == "text":
            for file in find_files(Path(word), manifests.SUFFIXES) if os.path.isdir(word) else [word]:
                corpus = load_corpus(file, modality="text", columns=columns).account(1)
                origins += [{"file": file, "row": item.name} for item in corpus.items]
                sources += map(corpus.input, corpus.items)
        else:
            files = find_files(Path(word), suffixes(modality)) if os.path.isdir(word) else [str(Path(word))]
            if not files:
                raise UserError(f"{word} holds no {PLURALS[modality]}")
            origins += [{"file": file} for file in files]
            sources += files
    if not sources:
        raise UserError(f"there is no text in {', '.join(words)}")
    return origins, sources


class _Clips:
    """Finds which part of its recording each row means."""

    def __init__(self, source: str, listing: Listing, seconds: list[Any]) -> None:
        self.source, self.seconds, self.start_is_named = source, seconds, listing.start_is_named
        self.warned = listing.passing and not listing.shards  # a stream warns with its first rows

    def measure(self, item: Item, cell: Any, other: dict[str, Any]) -> Item:
        is_file, recording = isinstance(cell, str), self.seconds[item.row]
        if isinstance(recording, BadInput) or not recording:
            raise BadInput(recording.reason if recording else "no samples")
        text, speaker = ("" if other.get(role) is None else str(other[role]) for role in ("text", "speaker"))
        item = item._replace(size=recording, text=text, speaker=speaker.strip().casefold())
        if "start" not in other and "end" not in other:
            return item
        try:
            span = _span(other, recording)
        except BadInput:
            if is_file or self.start_is_named:
                raise
            return item
        if span and not (is_file or self.start_is_named):
            if not self.warned:
                logger.warning("The audio of %s is embedded, so its times apply only with --start_column.", self.source)
            self.warned, span = True, None
        # The parts of one recording are as alike as the clips of one speaker.
        return item._replace(start=span[0], size=span[1], speaker=item.speaker or file_name(cell)) if span else item


def _span(cells: dict[str, Any], recording: float) -> tuple[float, float] | None:
    """Start and length, or None for all of the recording."""
    start, end = _seconds(cells.get("start")), _seconds(cells.get("end"))
    if end is None and start is not None and (length := _seconds(cells.get("duration"))):
        end = start + length
    start = start or 0.0
    if end is not None and end <= start:
        raise BadInput("its end is not after its start")
    # A file that is no longer than its span is cut already, and the times say where from.
    if not start if end is None else (end - start) / 2 <= recording <= end - start + 0.1:
        return None
    if start >= recording or (end or 0) > recording + 1:
        raise BadInput("its times lie beyond its recording; they must be in seconds")
    return start, min(end or recording, recording) - start


def _seconds(cell: Any) -> float | None:
    """From a number, or from hours, minutes and seconds with colons. A comma may be the decimal sign."""
    if not (text := "" if cell is None else str(cell).strip().replace(",", ".")):
        return None
    if not re.fullmatch(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
        raise BadInput("its start, end or duration is not a time")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))
