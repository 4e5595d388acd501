"""What is in a data set, and what is wrong with it. Every example is decoded."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import xxhash
from tqdm.auto import tqdm

from ..errors import BadInput, MissingColumn, UserError
from .audio.waveforms import measure_audio, stream_audio
from .cells import Measurement, file_name
from .columns import ROLES, Columns
from .corpus import Corpus, Item, Skip
from .images.decoding import load_image
from .indexing.index import make_corpus
from .labels.cells import infer_problem, read_labels
from .loading import list_rows, suffixes
from .splits import selection
from .text.text_rules import TextRules

CHUNK = 1024
SIZE_NAMES = {"audio": "seconds", "vision": "shorter_side", "text": "characters_a_text"}


class Examined(NamedTuple):
    """An item that could be decoded."""

    item: Item
    size: float  # in the unit of `SIZE_NAMES`
    checksum: int  # of what it decodes to
    stored: Measurement = Measurement(0)  # of its recording


def check_data(source: Any, modality: str | None = None, channel: int | None = None, **options: Any) -> dict[str, Any]:
    """Decodes every example of a data set, and describes it.

    Args:
        source: Whatever `load_corpus` takes.
        modality: "audio", "vision" or "text". By default it is told from the files.
        channel: The one channel to take of every recording, counted from 0.
        **options: Those of `load_corpus`, such as `split` and `columns`.

    Returns:
        Counts, lengths, formats, every character, the labels, the `duplicates` and the `unusable` rows.
    """
    options = {"default_split": "any"} | options
    with _quietly():
        modality = modality or _modality(source, options)
        options |= _needs(source, modality, options)
    name, listing = list_rows(source, modality, **options)
    transcribed = modality == "audio" and any(listing.cells.get("text", ()))
    corpus = make_corpus(name, listing, modality, transcribed, channel)
    found: dict[str, Any] = {"modality": modality}
    if corpus.split:
        found["split"] = corpus.split
    if "label" in listing.cells and corpus.items:
        found["task"] = infer_problem(corpus)
        corpus = read_labels(corpus, found["task"])
        if found["task"] != "regression":
            found["labels"] = _counts(name for item in corpus.items for name in item.label)

    results = list(_examine_all(corpus))
    usable = [result for result in results if isinstance(result, Examined)]
    skipped = corpus.skipped + [result for result in results if isinstance(result, Skip)]
    found |= _describe(corpus, usable, modality)
    names_by_content = defaultdict(list)
    for result in usable:
        names_by_content[result.checksum].append(result.item.name)
    found["duplicates"] = [names for names in names_by_content.values() if len(names) > 1]
    found["unusable"] = [skip._asdict() for skip in skipped]
    return found


def _describe(corpus: Corpus, usable: list[Examined], modality: str) -> dict[str, Any]:
    sizes, items = [result.size for result in usable], [result.item for result in usable]
    found: dict[str, Any] = {"usable": len(usable)}
    if modality == "audio":
        found["hours"] = sum(sizes) / 3600
    if sizes:
        found[SIZE_NAMES[modality]] = {"min": min(sizes), "median": float(np.median(sizes)), "max": max(sizes)}
    if modality == "audio":
        found["sampling_rates"] = _counts(result.stored.rate for result in usable)
        found["channels"] = _counts(result.stored.channels for result in usable)
        found["speakers"] = len({item.speaker for item in items} - {""})
    texts = (" ".join(_texts(corpus, item)) if modality == "text" else item.text for item in items)
    characters = _counts(character for text in map(TextRules(), texts) for character in text)
    if characters:
        found["characters"] = characters
    return found


def _counts(values: Iterable[Hashable]) -> dict[Any, int]:
    return dict(Counter(values).most_common())


def _modality(source: Any, options: dict[str, Any]) -> str:
    """Files by their suffixes, since a column of paths may hold either kind; text if there are none."""
    errors, columns = [], options.get("columns") or Columns()
    if columns.audio or columns.image:
        return "audio" if columns.audio else "vision"
    for modality, role in ROLES.items():
        try:
            cells = list_rows(source, modality, **options)[1].cells[role]
        except UserError as error:
            errors.append(error)
            continue
        kinds = {os.path.splitext(file_name(cells[row]))[1].lower() for row in range(min(len(cells), 100))}
        if modality != "audio" or not kinds & suffixes("vision") or kinds & suffixes("audio"):
            return modality
    raise errors[0]


def _needs(source: Any, modality: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options of `list_rows` that give the transcripts and labels, where the source has them."""
    columns, needs = options.get("columns") or Columns(), {}
    roles = {"transcribed": "text", "labelled": "label"} if modality == "audio" else {"labelled": "label"}
    for need, role in roles.items():
        trial: dict[str, Any] = options | {need: True}
        try:
            cells = list_rows(source, modality, **trial)[1].cells[role]
        except MissingColumn:
            if getattr(columns, role):
                raise
            continue
        filled = [cell not in (None, "") for cell in cells]
        # A folder of texts is in classes only if all of them are.
        needs[need] = all(filled) if modality == "text" and os.path.isdir(str(source)) else any(filled)
    return needs


@contextmanager
def _quietly() -> Iterator[None]:
    """Each trial listing would say again which split it takes."""
    logger = logging.getLogger(selection.__name__)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _texts(corpus: Corpus, item: Item) -> tuple[str, ...]:
    cell = corpus.input(item)
    return (cell,) if isinstance(cell, str) else cell


def _examine_all(corpus: Corpus) -> Iterator[Examined | Skip]:
    recordings: dict[int, Measurement] = {}  # by checksum, since a long recording may have thousands of rows

    def examine(item: Item) -> Examined | Skip:
        try:
            if corpus.noun == "text":
                return Examined(item, sum(map(len, _texts(corpus, item))), item.checksum)
            if corpus.noun == "image":
                image = load_image(corpus.input(item))
                return Examined(item, min(image.size), xxhash.xxh3_64_intdigest(image.tobytes(), seed=image.width))
            if item.checksum not in recordings:
                recordings[item.checksum] = measure_audio(corpus.inputs[item.row])
            return _examine_clip(item, corpus.input(item), recordings[item.checksum])
        except BadInput as error:
            return Skip(item.name, error.reason)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for first in tqdm(range(0, len(corpus), CHUNK), "Decoding", delay=2, leave=False, disable=None):
            yield from threads.map(examine, corpus.items[first : first + CHUNK])


def _examine_clip(item: Item, clip: Any, stored: Measurement) -> Examined:
    digest, extremes = xxhash.xxh3_64(), set()
    for block in filter(len, stream_audio(clip, stored.rate)):
        digest.update(block.tobytes())
        extremes |= {block.min(), block.max()}
    if len(extremes) < 2:
        raise BadInput("digital silence")
    return Examined(item, item.size, digest.intdigest(), stored)
