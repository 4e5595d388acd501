"""The inputs that the words of a `predict` command stand for."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..data.columns import Columns
from ..data.loading import load_corpus
from ..data.readers import manifests
from ..data.readers.paths import find_files, suffix_of
from ..data.splits.selection import ALL
from ..errors import BadInput, UserError
from ..files import read_text
from ..modalities import MODALITIES, Modality

logger = logging.getLogger(__name__)
Origin = dict[str, str]
OnError = Callable[[str], None]

_MISSING_TEXT = "{} does not exist; if it is meant as a text, put it in a file and name that"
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
        raise UserError(_MISSING_TEXT.format(word))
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


def find_inputs(
    words: Sequence[str], modality: str, columns: Columns, on_error: OnError = logger.warning
) -> tuple[list[Origin], list[Any]]:
    """Where each input to predict comes from, and the input. A text may be given itself, or in a file.

    `on_error` is told of each file or folder that cannot be read while others can.
    """
    kind = MODALITIES[modality]
    found: list[tuple[Origin, Any]] = []
    errors: list[str] = []
    for word in words:
        if not os.path.exists(word):
            if not kind.in_files and not _looks_like_path(word):
                found.append(({"input": word}, word))
            else:
                errors.append(f"{word} does not exist" if kind.in_files else _MISSING_TEXT.format(word))
            continue
        is_folder = os.path.isdir(word)
        files = _files_in(word, kind, errors.append) if is_folder else [str(Path(word))]
        if kind.in_files:
            found += [({"file": file}, file) for file in files]
            continue
        for file in files:
            try:
                found += _texts(file, modality, columns, is_folder)
            except (UserError, OSError) as error:
                errors.append(str(error))
    if not found:
        raise UserError(errors[0] if errors else f"there is no text in {', '.join(words)}")
    for message in errors:
        on_error(message)
    return [origin for origin, _ in found], [source for _, source in found]


def _files_in(folder: str, modality: Modality, on_error: OnError) -> list[str]:
    wanted = modality.suffixes if modality.in_files else {".parquet", *manifests.SUFFIXES}
    files, unreadable = find_files(Path(folder), wanted)
    for name, reason in unreadable:
        on_error(f"{name}: {reason}")
    if not files and not unreadable:
        raise UserError(f"{folder} holds no {modality.plural}")
    return files


def _texts(file: str, modality: str, columns: Columns, is_in_folder: bool) -> Iterator[tuple[Origin, Any]]:
    """In a folder, a `.txt` file is one document, as in training. Any other file has a text in each row or line."""
    if is_in_folder and suffix_of(file) == ".txt":
        text = read_text(file)
        if not text.strip():
            raise BadInput(f"{file}: no text")
        yield {"file": file}, text
        return
    corpus = load_corpus(file, modality=modality, columns=columns, split=ALL).account(1)
    for item in corpus.items:
        yield {"file": file, "row": item.name}, corpus.input(item)
