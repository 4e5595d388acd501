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
