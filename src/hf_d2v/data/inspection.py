"""What is in a data set, and what is wrong with it. Every example is decoded."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from tqdm.auto import tqdm

from ..errors import BadInput, MissingColumn, UserError
from ..modalities import MODALITIES
from ..modalities.base import Examined, IndexOptions, Modality
from .cells import file_name
from .columns import Columns
from .corpus import Corpus
from .items import Item
from .labels.cells import infer_problem, read_labels
from .loading import list_rows
from .skips import Skip
from .splits import selection
from .text.text_rules import TextRules

CHUNK = 1024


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
    kind = MODALITIES[modality]
    transcribed = kind.is_spoken and any(listing.cells.get("text", ()))
    corpus = kind.index(name, listing, IndexOptions(transcribed, channel))
    found: dict[str, Any] = {"modality": modality}
    if corpus.split:
        found["split"] = corpus.split
    if "label" in listing.cells and corpus.items:
        found["task"] = infer_problem(corpus)
        corpus = read_labels(corpus, found["task"])
        if found["task"] != "regression":
            found["labels"] = _counts(name for item in corpus.items for name in item.label)

    results = list(_examine_all(corpus, kind))
    usable = [result for result in results if isinstance(result, Examined)]
    skipped = corpus.skipped + [result for result in results if isinstance(result, Skip)]
    found |= _describe(corpus, usable, kind)
    names_by_content = defaultdict(list)
    for result in usable:
        names_by_content[result.checksum].append(result.item.name)
    found["duplicates"] = [names for names in names_by_content.values() if len(names) > 1]
    found["unusable"] = [skip._asdict() for skip in skipped]
    return found


def _describe(corpus: Corpus, usable: list[Examined], modality: Modality) -> dict[str, Any]:
    found = {"usable": len(usable)} | modality.describe(usable)
    texts = (modality.text_of(corpus, result.item) for result in usable)
    characters = _counts(character for text in map(TextRules(), texts) for character in text)
    if characters:
        found["characters"] = characters
    return found


def _counts(values: Iterable[Hashable]) -> dict[Any, int]:
    return dict(Counter(values).most_common())


def _modality(source: Any, options: dict[str, Any]) -> str:
    """Files by their suffixes, since a column of paths may hold either kind; text if there are none."""
    errors, columns = [], options.get("columns") or Columns()
    for name, modality in MODALITIES.items():
        if modality.in_files and columns.name_for(modality.role):
            return name
    modalities = list(MODALITIES.values())
    for position, (name, modality) in enumerate(MODALITIES.items()):
        try:
            cells = list_rows(source, name, **options)[1].cells[modality.role]
        except UserError as error:
            errors.append(error)
            continue
        suffixes = {os.path.splitext(file_name(cells[row]))[1].lower() for row in range(min(len(cells), 100))}
        suits_another = any(other.in_files and suffixes & other.suffixes for other in modalities[position + 1 :])
        if suffixes & modality.suffixes or not suits_another:
            return name
    raise errors[0]


def _needs(source: Any, modality: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options of `list_rows` that give the transcripts and labels, where the source has them."""
    columns, needs = options.get("columns") or Columns(), {}
    kind = MODALITIES[modality]
    roles = {"transcribed": "text", "labelled": "label"} if kind.is_spoken else {"labelled": "label"}
    for need, role in roles.items():
        trial: dict[str, Any] = options | {need: True}
        try:
            cells = list_rows(source, modality, **trial)[1].cells[role]
        except MissingColumn:
            if columns.name_for(role):
                raise
            continue
        filled = [cell not in (None, "") for cell in cells]
        # A folder of texts is in classes only if all of them are.
        needs[need] = all(filled) if not kind.in_files and os.path.isdir(str(source)) else any(filled)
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


def _examine_all(corpus: Corpus, modality: Modality) -> Iterator[Examined | Skip]:
    examiner = modality.examiner(corpus)

    def examine(item: Item) -> Examined | Skip:
        try:
            return examiner(item)
        except BadInput as error:
            return Skip(item.name, error.reason)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for first in tqdm(range(0, len(corpus), CHUNK), "Decoding", delay=2, leave=False, disable=None):
            yield from threads.map(examine, corpus.items[first : first + CHUNK])
