"""The inputs that the words of a `predict` command stand for."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..data import manifests
from ..data.columns import Columns
from ..data.listing import find_files
from ..data.loading import PLURALS, load_corpus, suffixes
from ..errors import UserError

_TEXT_SUFFIX = re.compile(r"\w\.(txt|text|csv|tsv|jsonl?|parquet|md|rtf|docx?|xlsx?|odt|pdf|srt|vtt|lab|gz)$", re.I)
_ANY_SUFFIX = re.compile(r"\w\.[A-Za-z][A-Za-z0-9]{1,4}$")
_PATH_START = re.compile(r"(\.{0,2}|~|[A-Za-z]:)[/\\]\S")


def is_typed_text(word: str) -> bool:
    """Whether a command's argument is a text itself, and not the path of a file or folder that exists.

    One that looks like a path and does not exist is refused, so that a slip in a name is never read as text.
    """
    if os.path.exists(word):
        return False
    if _looks_like_path(word):
        raise UserError(f"{word} does not exist; if it is meant as a text, put it in a file and name that")
    return True


def _looks_like_path(word: str) -> bool:
    if "\n" in word or "://" in word:
        return False
    if os.path.lexists(word) or _TEXT_SUFFIX.search(word) or _PATH_START.match(word) or word.endswith(("/", "\\")):
        return True
    if os.path.isdir(os.path.dirname(word)):
        return True
    if " " in word or re.fullmatch(r"[\d./]+", word):  # a sentence, or a mark such as 10/10
        return False
    return "/" in word or "\\" in word or bool(_ANY_SUFFIX.search(word))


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
