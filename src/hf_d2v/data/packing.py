"""Unlabelled text as full rows of tokens, which stay on disk."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from huggingface_hub import cached_assets_path
from tqdm.auto import tqdm

from ..errors import UserError
from .corpus import Corpus, Item

CHUNK = 2000  # texts tokenised at once


def chunks(*columns: Sequence[Any]) -> Iterator[list[str]]:
    """The texts that are not blank, row by row."""
    for start in range(0, len(columns[0]), CHUNK):
        rows = zip(*(column[start : start + CHUNK] for column in columns), strict=True)
        if chunk := [text for row in rows for cell in row if cell is not None and (text := str(cell).strip())]:
            yield chunk


class PackedRows:
    """Each row is the start token and the next stretch of the stream, in which an end token follows each text."""

    def __init__(self, path: Path, first: list[int], length: int) -> None:
        self.path, self.first, self.stretch = path, np.array(first, np.int32), length - len(first)

    def __getitem__(self, row: int) -> np.ndarray:
        return np.concatenate(
            [self.first, np.fromfile(self.path, np.int32, self.stretch, offset=4 * row * self.stretch)]
        )


def pack(source: str, columns: list[Any], tokenizer: Any, config: Any, length: int) -> Corpus:
    """The same text and tokenizer are tokenised only once, whatever the run or the process."""
    first, last = ([] if token is None else [token] for token in (config.bos_token_id, config.eos_token_id))
    backend = tokenizer.backend_tokenizer
    backend.no_truncation()
    backend.no_padding()
    digest = hashlib.sha256(f"{backend.to_str()}{last}".encode())
    for text in chain.from_iterable(chunks(*columns)):
        digest.update(text.encode() + b"\0")
    path = cached_assets_path("hf-d2v", subfolder="tokens") / digest.hexdigest()
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with path.with_suffix(".partial").open("wb") as file:
                for chunk in tqdm(
                    chunks(*columns), "Tokenising", -(-len(columns[0]) // CHUNK), delay=5, leave=False, disable=None
                ):
                    encoded = backend.encode_batch_fast(chunk, add_special_tokens=False)
                    file.write(np.fromiter(chain.from_iterable(e.ids + last for e in encoded), np.int32).tobytes())
            path.with_suffix(".partial").replace(path)
    rows, total = PackedRows(path, first, length), path.stat().st_size // 4
    if not total:
        raise UserError(f"{source} holds no text")
    sizes = (len(first) + min(rows.stretch, total - start) for start in range(0, total, rows.stretch))
    items = [Item(row, "", size) for row, size in enumerate(sizes)]
    return Corpus(source, rows, items, noun="row", content=path.name)
