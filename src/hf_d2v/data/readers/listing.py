"""The rows of a source, before any of their files is opened."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..skips import Skip


class Listing(NamedTuple):
    cells: dict[str, Any]  # a column for each role that was found
    place: Callable[[int], str]  # where a user finds a row; empty if its file's name is enough
    classes: Sequence[str] = ()
    shards: Sequence[Callable[[], Iterator[Any]]] = ()  # if it is streamed. `cells` then has only its first rows
    passing: bool = False  # these rows are a chunk of a stream, and nothing about them is worth keeping
    start_is_named: bool = False  # by the user, so that times apply to embedded audio too
    split: str | None = None  # the name of the split that the rows came from
    skipped: Sequence[Skip] = ()  # files and folders that could not be read, and so have no row
    headers: Mapping[str, str] = {}  # the table's own name for the column of each role
    whole_row: Callable[[int], Mapping[str, Any]] = lambda row: {}  # the cells of a row by header, read or not
    options_read: frozenset[str] = frozenset()  # of "dataset_config", "dataset_revision", "data_dir" and "columns"
