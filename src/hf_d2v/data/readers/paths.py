"""Finds the files in a folder, and the files that a table names."""

import os
import unicodedata
from collections import deque
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ..skips import Skip

SAMPLE = 100  # rows of a table that show which folder its paths count from


def is_run_folder(names: Collection[str]) -> bool:
    """Whether a folder with these entries is the output of one of our runs, which may lie among its own data."""
    return "run.json" in names and any(name in names for name in ("log.jsonl", ".lock", "config.json"))


def find_files(folder: Path, suffixes: Collection[str]) -> tuple[list[str], list[Skip]]:
    """The files with those suffixes at any depth, and the subfolders that cannot be read.

    Hidden entries and run folders are left out. Links are followed, but no folder is read twice.
    """
    files, skipped = [], []
    # A link to a folder above would lead to what lies beside this one, such as the test split.
    seen = {os.path.realpath(parent) for parent in (*folder.resolve().parents, *Path(os.path.abspath(folder)).parents)}
    waiting = deque([(str(folder), os.path.realpath(folder))])
    seen.discard(waiting[0][1])
    while waiting:
        path, real_path = waiting.popleft()
        if real_path in seen:
            continue
        seen.add(real_path)
        try:
            with os.scandir(path) as scan:
                entries = {entry.name: entry for entry in scan}
        except OSError as error:
            if path == str(folder):
                raise
            skipped.append(Skip(path, f"the folder cannot be read: {str(error.strerror).lower()}"))
            continue
        if is_run_folder(entries) and path != str(folder):
            continue
        for name, entry in sorted(entries.items()):
            if name.startswith("."):
                continue
            child = name if path == "." else entry.path
            if entry.is_dir(follow_symlinks=False):
                waiting.appendleft((child, os.path.join(real_path, name)))
            elif entry.is_symlink() and os.path.isdir(child):
                waiting.append((child, os.path.realpath(child)))  # last, so that a folder goes by its own name
            elif suffix_of(name) in suffixes:
                files.append(child)
    return sorted(files), sorted(skipped)


def suffix_of(file: str) -> str:
    return os.path.splitext(file)[1].lower()


def relative_to(folder: Path, files: Sequence[str]) -> list[str]:
    """Of files that `find_files` found in `folder`, with forward slashes."""
    start = 0 if folder == Path() else len(os.path.join(folder, ""))
    return [file[start:].replace(os.sep, "/") for file in files]


class Locator:
    """Turns the names in a table into paths. They all count from one folder, so that no file stands in for another."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._entries: dict[str, dict[str, str]] = {}

    @classmethod
    def for_table(cls, names: Sequence[Any], folders: Sequence[str]) -> "Locator":
        """The one of `folders` that has most of a sample of the files."""
        sample = [name for name in names[:: len(names) // SAMPLE + 1] if isinstance(name, str) and name]
        return max(map(cls, folders), key=lambda locator: sum(os.path.exists(locator(name)) for name in sample))

    def __call__(self, name: Any) -> Any:
        """A missing file gets the path at which it was expected. A cell that is no name stays as it is."""
        if not isinstance(name, str) or not name:
            return name
        path = os.path.join(self.folder, name.removeprefix("./"))
        if os.path.exists(path):
            return path
        written = str(Path(self.folder, name.replace("\\", "/")))
        # Some lists, such as FSD50K's, leave the suffix out.
        return self.as_stored(written) or self.as_stored(f"{written}.wav") or path

    def all(self, names: Sequence[Any]) -> list[Any]:
        """The path of each name. A long recording has many rows, and is looked for once."""
        paths = {name: self(name) for name in {name for name in names if isinstance(name, str)}}
        return [paths[name] if isinstance(name, str) else name for name in names]

    def as_stored(self, path: str) -> str | None:
        """The file at `path`, however its accents are encoded: macOS stores them apart from their letters."""
        if os.path.exists(path or "."):
            return path
        parent, name = os.path.split(path)
        if path.isascii() or not name or (folder := self.as_stored(parent)) is None:
            return None
        if folder not in self._entries:
            entries = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
            self._entries[folder] = {unicodedata.normalize("NFC", entry): entry for entry in entries}
        stored = self._entries[folder].get(unicodedata.normalize("NFC", name))
        return os.path.join(folder, stored) if stored else None
