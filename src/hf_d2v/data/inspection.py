"""What is in a data set, and what is wrong with it. Every example is decoded."""

import hashlib
import os
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..errors import BadInput, MissingColumn, UserError
from .audio import stored_format, stream_audio
from .cells import file_name
from .columns import ROLES, Columns
from .corpus import Corpus, Item, Skip
from .images import load_image
from .indexing import make_corpus
from .label_cells import infer_problem, read_labels
from .listing import Listing
from .loading import list_rows, suffixes
from .vocabulary import TextRules

CHUNK = 1024


def check_data(source: Any, modality: str | None = None, **options: Any) -> dict[str, Any]:
    """Counts, lengths, formats, characters, labels, `duplicates` and `unusable` rows. `options` are `list_rows`'s."""
    modality = modality or _modality(source, options)
    name, listing = _fullest(source, modality, options)
    corpus = make_corpus(name, listing, modality, modality == "audio" and any(listing.cells.get("text", ())))
    found: dict[str, Any] = {"modality": modality}
    if "label" in listing.cells and corpus.items:
        corpus = read_labels(corpus, problem := infer_problem(corpus))
        found["task"] = problem
        if problem != "regression":
            found["labels"] = _counts(name for item in corpus.items for name in item.label)

    items, skipped, formats, same = [], list(corpus.skipped), [], defaultdict(list)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for first in tqdm(range(0, len(corpus), CHUNK), "Decoding", delay=2, leave=False, disable=None):
            chunk = corpus.items[first : first + CHUNK]
            for item, result in zip(chunk, threads.map(lambda item: _examine(corpus, item), chunk), strict=True):
                if isinstance(result, Skip):
                    skipped.append(result)
                else:
                    items.append(item._replace(size=result[0]))
                    formats.append(result[1])
                    same[result[2]].append(item.name)

    sizes = [item.size for item in items]
    found |= {"usable": len(items)} | ({"hours": sum(sizes) / 3600} if modality == "audio" else {})
    if sizes:
        unit = {"audio": "seconds", "vision": "shorter_side", "text": "characters_a_text"}[modality]
        found[unit] = dict(zip(("min", "median", "max"), np.quantile(sizes, [0, 0.5, 1]).tolist(), strict=True))
    if modality == "audio":
        found |= {"sampling_rates": _counts(rate for rate, _ in formats), "channels": _counts(n for _, n in formats)}
        found["speakers"] = len({item.speaker for item in items} - {""})
    texts = (" ".join(_texts(corpus, item)) if modality == "text" else item.text for item in items)
    if characters := _counts(character for text in map(TextRules(), texts) for character in text):
        found["characters"] = characters
    duplicates = [names for names in same.values() if names[1:]]
    return found | {"duplicates": duplicates, "unusable": [skip._asdict() for skip in skipped]}


def _counts(values: Any) -> dict[Any, int]:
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


def _fullest(source: Any, modality: str, options: dict[str, Any]) -> tuple[str, Listing]:
    """With its transcripts and labels, where it has them. Texts are in classes only if all of them are."""
    columns, needs = options.get("columns") or Columns(), dict[str, Any]()
    for need, role in [("transcribed", "text"), ("labelled", "label")][modality != "audio" :]:
        try:
            cells = list_rows(source, modality, **options | dict[str, Any]({need: True}))[1].cells
        except MissingColumn:
            if getattr(columns, role):
                raise
        else:
            filled = [cell not in (None, "") for cell in cells[role]]
            by_folder = role == "label" and os.path.isdir(str(source)) and modality == "text"
            needs[need] = all(filled) if by_folder else any(filled)
    return list_rows(source, modality, **options | needs)


def _texts(corpus: Corpus, item: Item) -> tuple[str, ...]:
    return (cell,) if isinstance(cell := corpus.input(item), str) else cell


def _examine(corpus: Corpus, item: Item) -> tuple[float, Any, bytes] | Skip:
    """Its size, its format and a checksum of what it decodes to."""
    cell, digest = corpus.input(item), hashlib.sha256()
    if corpus.noun == "text":
        return sum(map(len, _texts(corpus, item))), None, hashlib.sha256(repr(cell).encode()).digest()
    try:
        if corpus.noun == "image":
            image = load_image(cell)
            return min(image.size), None, hashlib.sha256(image.tobytes()).digest()
        (rate, channels), extremes = stored_format(corpus.inputs[item.row]), set()
        for block in filter(len, stream_audio(cell, rate)):
            digest.update(block.tobytes())
            extremes |= {block.min(), block.max()}
        return (
            (item.size, (rate, channels), digest.digest()) if len(extremes) > 1 else Skip(item.name, "digital silence")
        )
    except BadInput as error:
        return Skip(item.name, error.reason)
