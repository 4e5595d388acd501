"""Unlabelled text as full rows of tokens, which stay on disk."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm
from transformers import PreTrainedTokenizerBase

from ...errors import BadInput, UserError
from ...files import cache_folder
from ...locks import locked
from ...models.configuration import D2VConfig
from ..cells import cell_text
from ..corpus import Corpus
from ..items import Item

CHUNK = 2000  # texts tokenised at once
CHUNK_CHARACTERS = 2_000_000  # or fewer texts, if they are long
MAX_CHARACTERS = 10_000_000  # of one text


def check_length(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"the text {text[:30]!r}... has more than {MAX_CHARACTERS:,} characters; break it into lines")
    return text


def shortened(text: str, tokenizer: PreTrainedTokenizerBase, tokens: int) -> str:
    """Enough of `text` that truncating it to `tokens` gives what the whole would, and still cuts something off.

    A tokenizer needs some hundred bytes for each character that it is given, however few tokens it keeps.
    """
    characters = 32 * tokens
    while characters < len(text):
        part = text[-characters:] if tokenizer.truncation_side == "left" else text[:characters]
        # Twice the tokens, since those near the cut may differ from the whole text's.
        if len(tokenizer(part, verbose=False)["input_ids"]) > 2 * tokens:
            return part
        characters *= 4
    return text


def chunks(*columns: Sequence[Any]) -> Iterator[list[str]]:
    """The texts that are not blank, row by row."""
    for start in range(0, len(columns[0]), CHUNK):
        rows = zip(*(column[start : start + CHUNK] for column in columns), strict=True)
        chunk, characters = [], 0
        for text in filter(None, (cell_text(cell).strip() for row in rows for cell in row)):
            chunk.append(check_length(text))
            characters += len(text)
            if characters >= CHUNK_CHARACTERS:
                yield chunk
                chunk, characters = [], 0
        if chunk:
            yield chunk


class PackedRows:
    """Each row is the start token and the next stretch of the stream, in which an end token follows each text."""

    def __init__(self, tokens: Path | np.ndarray, first: list[int], length: int) -> None:
        self.tokens, self.first, self.stretch = tokens, np.array(first, np.int32), length - len(first)
        self.total = tokens.stat().st_size // 4 if isinstance(tokens, Path) else len(tokens)

    def __len__(self) -> int:
        return -(-self.total // self.stretch)

    def __getitem__(self, row: int) -> np.ndarray:
        if isinstance(self.tokens, Path):
            return np.r_[self.first, np.fromfile(self.tokens, np.int32, self.stretch, offset=4 * row * self.stretch)]
        return np.r_[self.first, self.tokens[row * self.stretch :][: self.stretch]]


def pack(
    source: str,
    columns: list[Any],
    tokenizer: PreTrainedTokenizerBase,
    config: D2VConfig,
    length: int,
    passing: bool = False,
) -> Corpus:
    """The same text and tokenizer are tokenised only once, whatever the run or the process, unless it is `passing`."""
    first, last = ([] if token is None else [token] for token in (config.bos_token_id, config.eos_token_id))
    backend = tokenizer.backend_tokenizer
    backend.no_truncation()
    backend.no_padding()

    def tokens(texts: list[str]) -> np.ndarray:
        encoded = backend.encode_batch_fast(texts, add_special_tokens=False)
        return np.fromiter(chain.from_iterable(each.ids + last for each in encoded), np.int32)

    if passing:
        rows, content = PackedRows(tokens(list(chain.from_iterable(chunks(*columns)))), first, length), ""
    else:
        digest = hashlib.sha256(f"{backend.to_str()}{last}".encode())
        for text in chain.from_iterable(chunks(*columns)):
            digest.update(text.encode() + b"\0")
        path = cache_folder("tokens") / (content := digest.hexdigest())
        with locked(path.with_suffix(".lock")):
            if not path.exists():
                count = -(-len(columns[0]) // CHUNK)
                with path.with_suffix(".partial").open("wb") as file:
                    for chunk in tqdm(chunks(*columns), "Tokenising", count, delay=5, leave=False, disable=None):
                        file.write(tokens(chunk).tobytes())
                path.with_suffix(".partial").replace(path)
        if not (rows := PackedRows(path, first, length)):
            raise UserError(f"{source} holds no text")
    sizes = (len(first) + min(rows.stretch, rows.total - start) for start in range(0, rows.total, rows.stretch))
    items = [Item(row, "", size) for row, size in enumerate(sizes)]
    return Corpus(source, rows, items, noun="row", content=content, has_checksums=False)
