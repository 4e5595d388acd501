"""The length of every recording of a source, measured once and kept in the user's cache."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from filelock import FileLock
from huggingface_hub import cached_assets_path
from tqdm.auto import tqdm

from ..errors import BadInput
from .audio import duration

RECORD = np.dtype([("key", "<u8"), ("seconds", "<f8")])
CHUNK, THREADS = 4096, 16  # a network disk answers many requests in the time of one


def measure(cell: Any) -> float | BadInput:
    try:
        return duration(cell)
    except BadInput as error:
        return BadInput(error.reason)  # without the traceback, which holds the file's bytes


def _key(cell: Any, row: int, version: str) -> int:
    """A file counts as the same while its path, size and time stay. Embedded audio goes by its table and row."""
    name = f"{version} {row}"
    path, offset = cell["archive"] if isinstance(cell, dict) and "archive" in cell else (cell, 0)
    if isinstance(path, str):
        try:
            status = os.stat(path)
            name = f"{os.path.abspath(path)} {offset} {status.st_size} {status.st_mtime_ns}"
        except (OSError, ValueError):
            name = path
    return int.from_bytes(hashlib.blake2b(os.fsencode(name), digest_size=8).digest())


def durations(source: str, cells: Sequence[Any], outline: Sequence[Any], version: str) -> list[Any]:
    """Seconds, or what is wrong, for each of `cells`. `outline` has the paths of those that are files."""
    keys = np.array([_key(cell, row, version) for row, cell in enumerate(outline)], np.uint64)
    keys, rows, places = np.unique(keys, return_index=True, return_inverse=True)  # many rows may point into one file
    name = hashlib.sha256(os.fsencode(version or os.path.abspath(source))).hexdigest()
    try:
        (path := cached_assets_path("hf-d2v", subfolder="durations") / name).touch()
    except OSError:  # containers often mount the cache read-only
        return np.array([measure(cells[row]) for row in rows.tolist()], object)[places].tolist()
    found = np.empty(len(keys), object)
    # The index only grows, so an interrupted measurement goes on, and the other processes of a run wait for the first.
    with FileLock(path.with_suffix(".lock")), path.open("ab") as index, ThreadPoolExecutor(THREADS) as threads:
        known = np.fromfile(
            path, RECORD, index.truncate(index.tell() - index.tell() % RECORD.itemsize) // RECORD.itemsize
        )
        _, ours, theirs = np.intersect1d(keys, known["key"], return_indices=True)
        found[ours] = known["seconds"][theirs].tolist()
        new = np.setdiff1d(np.arange(len(keys)), ours)
        new = new[rows[new].argsort()]  # in the source's order, which is that of the disk
        for first in tqdm(range(0, len(new), CHUNK), "Measuring", delay=5, leave=False, disable=None):
            chunk = new[first : first + CHUNK]
            shares = np.array_split(chunk, THREADS)
            results = threads.map(lambda share: [measure(cells[row]) for row in rows[share].tolist()], shares)
            found[chunk] = [result for share in results for result in share]
            index.write(np.array([(keys[i], found[i]) for i in chunk if isinstance(found[i], float)], RECORD).tobytes())
    return found[places].tolist()
