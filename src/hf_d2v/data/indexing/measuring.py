"""The length and checksum of every file of a source, measured once and kept in the user's cache."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from threading import Event
from typing import Any, BinaryIO

import numpy as np
import xxhash
from tqdm.auto import tqdm

from ...errors import BadInput
from ...files import cache_folder
from ...locks import locked
from ..cells import Measurement, file_name, file_version

# The fields of a `Measurement`.
FIELDS = [("checksum", "<u8"), ("seconds", "<f8"), ("rate", "<u4"), ("channels", "<u2"), ("seekable", "?")]
RECORD = np.dtype([("key", "<u8"), ("found", FIELDS)])
VERSION = 1  # raise it when those fields change, or the way in which they are measured
THREADS = 16  # a network disk answers many requests in the time of one
CHUNK = 32 * THREADS  # files measured between two writes to the index
RECENT_PATHS = 2**14  # whose keys are remembered, since a long recording has many rows
Measure = Callable[[Any], Measurement]


class Measurements:
    """The `Measurement` of each row's file. Asking for one that could not be read raises the `BadInput`."""

    def __init__(self, found: np.ndarray, reasons: dict[int, str], files: np.ndarray) -> None:
        self.found, self.reasons = found, reasons  # of each file
        self.files = files  # which file each row has, since many rows may point into one

    def __getitem__(self, row: int) -> Measurement:
        file = self.files.item(row)
        if file in self.reasons:
            raise BadInput(self.reasons[file])
        return Measurement(*self.found.item(file))

    def column(self, field: str) -> np.ndarray:
        """That field for every row, with 0 where the file could not be read."""
        return self.found[field][self.files]


def measure_chunk(cells: Sequence[Any], measure: Measure) -> Measurements:
    """For the passing rows of a stream, which are not worth keeping."""
    found, reasons = np.zeros(len(cells), FIELDS), {}
    for row, cell in enumerate(cells):
        try:
            found[row] = measure(cell)
        except BadInput as error:
            reasons[row] = error.reason
    return Measurements(found, reasons, np.arange(len(cells)))


def measure_source(source: str, cells: Sequence[Any], outline: Sequence[Any], measure: Measure) -> Measurements:
    """Measures the files that the index does not have yet. `outline` is `cells` without the bytes of embedded files."""
    table = getattr(cells, "version", "")  # a checksum of the data set, if the cells are one of its columns
    row_keys = np.fromiter(_keys(cells, outline, table), np.uint64, len(cells))
    keys, first_rows, files = np.unique(row_keys, return_index=True, return_inverse=True)
    found, reasons = np.zeros(len(keys), FIELDS), {}
    stopping = Event()

    def measure_files(share: np.ndarray) -> None:
        for file in share.tolist():
            try:
                if not stopping.is_set():
                    found[file] = measure(cells[first_rows.item(file)])
            except BadInput as error:
                reasons[file] = error.reason

    name = f"{table or os.path.abspath(source)} {measure.__name__} {VERSION}"
    with _open_index(name) as (known, index), ThreadPoolExecutor(THREADS) as threads:
        _, ours, theirs = np.intersect1d(keys, known["key"], return_indices=True)
        found[ours] = known["found"][theirs]
        new = np.setdiff1d(np.arange(len(keys)), ours)
        new = new[first_rows[new].argsort()]  # in the source's order, which is that of the disk
        try:
            for first in tqdm(range(0, len(new), CHUNK), "Measuring", delay=5, leave=False, disable=None):
                chunk = new[first : first + CHUNK]
                list(threads.map(measure_files, np.array_split(chunk, THREADS)))
                records = [(keys[file], found[file]) for file in chunk if file not in reasons]
                index.write(np.array(records, RECORD).tobytes())
        finally:
            stopping.set()  # after Ctrl-C, each thread only finishes the file that it is reading
    return Measurements(found, reasons, files)


def _keys(cells: Sequence[Any], outline: Sequence[Any], table: str) -> Iterator[int]:
    key_of_path = lru_cache(RECENT_PATHS)(_file_key)
    for row, cell in enumerate(outline):
        yield key_of_path(cell, 0) if isinstance(cell, str) and cell else _key(cells, outline, row, table)


def _key(cells: Sequence[Any], outline: Sequence[Any], row: int, table: str) -> int:
    """A file counts as the same while its path, size and times stay. An embedded one goes by its data set and row."""
    cell = outline[row]
    if isinstance(cell, Mapping) and "archive" in cell:
        path, offset = cell["archive"]
        return _file_key(path, offset)
    if table and isinstance(cell, Mapping):
        if cell.get("size"):
            return xxhash.xxh3_64_intdigest(f"{table} {row}".encode())
        cell = cells[row]  # the outline does not say where its file is
    is_embedded = isinstance(cell, Mapping) and (cell.get("bytes") or cell.get("array") is not None)
    if file_name(cell) and not is_embedded:
        return _file_key(file_name(cell), 0)
    return xxhash.xxh3_64_intdigest(f"{table} {row}".encode() if table else repr(cell).encode(errors="replace"))


def _file_key(path: str, offset: int) -> int:
    try:
        name = f"{os.path.abspath(path)} {offset} {file_version(path)}"
    except (OSError, ValueError):
        name = path
    return xxhash.xxh3_64_intdigest(name.encode(errors="surrogatepass"))


@contextmanager
def _open_index(name: str) -> Iterator[tuple[np.ndarray, BinaryIO]]:
    """The records so far, and the file to append more to.

    The index only grows, so an interrupted measurement goes on, and the other processes of a run wait for the first.
    """
    path = cache_folder("measurements") / hashlib.sha256(os.fsencode(name)).hexdigest()
    with locked(path.with_suffix(".lock")), path.open("ab") as file:
        known = np.fromfile(path, RECORD, file.tell() // RECORD.itemsize)
        file.truncate(known.nbytes)  # a kill may have left half a record
        yield known, file
