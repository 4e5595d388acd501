"""The rows of a source, and where the files are that they name."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .corpus import Skip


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


def find_files(folder: Path, suffixes: Iterable[str]) -> list[str]:
    """At any depth, leaving out hidden files and folders."""
    names = glob.glob("**/*", root_dir=folder, recursive=True)
    return sorted(str(folder / name) for name in names if os.path.splitext(name)[1].lower() in suffixes)


def locate(name: Any, folders: Sequence[str]) -> Any:
    """A relative path counts from the first of `folders` that has the file. The working folder is the last resort."""
    if not isinstance(name, str) or not name:
        return name
    if os.path.exists(usual := os.path.join(folders[0], name.removeprefix("./"))):
        return usual
    choices = [str(Path(folder, spelling)) for folder in folders for spelling in (name, name.replace("\\", "/"))]
    # Some lists, such as FSD50K's, leave the suffix out.
    return next(filter(os.path.exists, [*choices, name, *(f"{choice}.wav" for choice in choices)]), choices[0])
