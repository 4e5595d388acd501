"""Turns the rows of a source into a `Corpus`."""

import hashlib
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from ..errors import BadInput, UserError
from . import audio, manifests
from .cells import file_name
from .columns import Columns
from .corpus import Corpus, Item, Skip
from .sources import TIMES, Listing, Reader, find_files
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
) -> tuple[str, Listing]:
    """What to call `source`, and its rows.

    It is a path, a Hub dataset's name or a `datasets.Dataset`. If it has splits, it gives `split`, or else
    `default_split`, or else its only one.
    """
    required = [ROLES[modality], *["text"] * transcribed, *["label"] * labelled]
    optional = {"audio": ["text", "speaker", *TIMES], "vision": [], "text": ["text_pair"]}[modality]
    chosen = Split(split, default_split), columns or Columns(), dataset_config, data_dir
    listing = Reader(required, optional, suffixes(modality), *chosen)(source)
    name = str(source) if isinstance(source, str | os.PathLike) else "the data set"
    if not len(listing.cells[required[0]]):
        raise UserError(f"{name} holds no {PLURALS[modality]}")
    return name, listing


def load_corpus(source: Any, *, modality: str = "audio", **options: Any) -> Corpus:
    """Lists the examples of `source` and measures its recordings. `options` are those of `list_rows`."""
    name, listing = list_rows(source, modality, **options)
    cells, inputs = listing.cells, listing.cells[ROLES[modality]]
    if modality == "text":
        texts = [
            ["" if text is None else str(text) for text in cells[role][:]]
            for role in ("text", "text_pair")
            if role in cells
        ]
        inputs = list(zip(*texts, strict=True)) if len(texts) > 1 else texts[0]
    measure = cache(audio.duration)  # many rows may point into one file
    items, skipped, content = [], [], hashlib.sha256()
    for row in tqdm(range(len(inputs)), "Listing", delay=5, leave=False, disable=None):
        cell, other = inputs[row], {role: column[row] for role, column in cells.items() if role != ROLES[modality]}
        file = "" if modality == "text" else file_name(cell)
        item = Item(row, ", ".join(filter(None, [listing.place(row), file])), 1, label=other.get("label"))
        try:
            if modality == "audio":
                item = _clip(item, other, (measure if isinstance(cell, str) else audio.duration)(cell))
            elif modality == "text" and not all(text.strip() for text in ([cell] if isinstance(cell, str) else cell)):
                raise BadInput("no text")
            else:
                content.update(
                    repr(os.path.basename(cell) if isinstance(cell, str) and file else _brief(cell)).encode()
                )
            items.append(item)
        except BadInput as error:
            skipped.append(Skip(item.name, error.reason))
    corpus = Corpus(
        name,
        inputs,
        items,
        skipped,
        NOUNS[modality],
        listing.classes,
        "" if modality == "audio" else content.hexdigest(),
    )
    return corpus.without(
        lambda item: "no transcript" if options.get("transcribed") and not item.text.strip() else None
    )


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
                corpus = load_corpus(file, modality="text", columns=columns)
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


def _brief(cell: Any) -> Any:
    """Enough of a cell to tell it from another."""
    data = cell.get("bytes") if isinstance(cell, dict) else cell
    return len(data) if isinstance(data, bytes) else data


def _clip(item: Item, cells: dict[str, Any], recording: float) -> Item:
    text, speaker = ("" if cells.get(role) is None else str(cells[role]) for role in ("text", "speaker"))
    item = item._replace(size=recording, text=text, speaker=speaker.strip().casefold())
    if not recording:
        raise BadInput("no samples")
    start, end = _seconds(cells.get("start")), _seconds(cells.get("end"))
    if end is None and start is not None and (length := _seconds(cells.get("duration"))):
        end = start + length
    if not start and end is None:
        return item
    start, end = start or 0.0, recording if end is None else end
    if end <= start:
        raise BadInput("its end is not after its start")
    if start >= recording or end > recording + 1:
        raise BadInput("its times lie beyond its recording; give seconds, or drop them if the file is cut already")
    return item._replace(start=start, size=min(end, recording) - start)


def _seconds(cell: Any) -> float | None:
    """From a number, or from hours, minutes and seconds with colons. A comma may be the decimal sign."""
    if not (text := "" if cell is None else str(cell).strip().replace(",", ".")):
        return None
    if not re.fullmatch(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
        raise BadInput("its start, end or duration is not a time")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))
