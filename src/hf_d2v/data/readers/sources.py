"""Finds the rows of whatever a user names as data, and opens none of their recordings or images."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import MissingColumn, UserError
from ..skips import Skip
from ..splits.selection import ALL, Split
from ..splits.split_names import (
    is_held_out,
    is_unmistakable,
    kind_of,
    splits_among,
    splits_of_files,
    splits_of_listed,
    splits_of_tables,
)
from . import layouts, manifests
from .arrow_sources import ArrowReader
from .hub_datasets import Download, HubDataset
from .listing import Listing
from .paths import find_files, is_run_folder, relative_to, suffix_of
from .table_sources import is_metadata
from .text_files import read_each

logger = logging.getLogger(__name__)
MANIFESTS = manifests.SUFFIXES - {".txt"}
TABLES = {".parquet", ".tar", *MANIFESTS}


class Reader(ArrowReader):
    """Adds folders and the Hub, and chooses among all the kinds of source."""

    def __call__(self, source: Any) -> Listing:
        if isinstance(source, dict):
            return self.dataset_dict(source, "the data set")
        if not isinstance(source, str | os.PathLike):
            return self.dataset(source, "the data set")
        path = Path(source).expanduser()
        if path.is_dir():
            name = Path(os.path.abspath(path)).name
            return self._in(self.split.starting_in(name) if is_unmistakable(name) else self.split).folder(path)
        if path.exists():
            return self._in(self.split.starting_in(path.stem) if kind_of(path.stem) else self.split).file(path)
        is_file_name = path.suffix.lower() in {".json", ".txt", *TABLES, *self.suffixes}
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(source)) and not is_file_name and not path.parent.exists():
            return self.hub(str(source))
        raise UserError(f"{path} does not exist; give a folder, a Parquet file, a manifest or a Hub dataset")

    def _in(self, split: Split) -> "Reader":
        return replace(self, split=split)

    def hub(self, name: str) -> Listing:
        dataset = HubDataset(name, self.dataset_config, self.dataset_revision)
        with dataset.explained():
            names = dataset.splits()
            takes_all = self.split.name == ALL and ALL not in names
            chosen, split = (ALL, self.split) if takes_all else self.split.choose(names, name)
            if not dataset.may_have_split_column():
                split.confirm(name)  # before the download
            rows = dataset.stream(chosen) if self.streaming else dataset.fetch(chosen)
        reader = self._in(split)
        listing = reader.dataset(rows, name) if self.streaming else reader._downloaded(rows, name)
        return listing._replace(options_read=listing.options_read | {"dataset_config", "dataset_revision"})

    def _downloaded(self, download: Download, name: str) -> Listing:
        import datasets

        if download.layout == "arrow":
            parts = list(map(datasets.Dataset.from_file, download.files))
            return self.dataset(datasets.concatenate_datasets(parts), name) if parts else self.empty()
        if download.layout == "webdataset":
            return self.webdataset(download.files, name)
        files = [file for file in download.files if suffix_of(file) != ".zip"]
        for archive in sorted(set(download.files) - set(files)):
            files += find_files(Path(datasets.DownloadManager().extract(archive)), self.suffixes | TABLES)[0]
        tables = [file for file in files if is_metadata(Path(file))]
        if tables:
            return self._tables_of_one_split(tables, name)
        return self._examples([file for file in files if suffix_of(file) in self.suffixes], Path(download.root))

    def file(self, path: Path) -> Listing:
        suffix = path.suffix.lower()
        if suffix in {".json", *TABLES}:
            return self._tables_of_one_split([str(path)], path)
        if not self.in_files and "label" not in self.required:
            return self.lines([str(path)], path)
        if suffix == ".txt":
            return self.manifests([path], path)
        if suffix in self.suffixes:
            return self._examples([str(path)], path)
        raise UserError(f"{path} is not a Parquet, CSV, TSV, JSON Lines or {self.role} file")

    def folder(self, folder: Path) -> Listing:
        entries = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
        for metadata in filter(is_metadata, entries):
            # It may list everything, and the tables beside it each split's share.
            tables = _named_for_splits([str(path) for path in entries if path.suffix.lower() in TABLES])
            if self.split.name != ALL and any(is_held_out(Path(table).stem) for table in tables):
                return self._tables(tables, folder)
            return self.file(metadata)
        if self.is_spoken and (folder / "clips").is_dir() and (folder / "train.tsv").exists():  # Common Voice
            name, split = self.split.choose([path.stem for path in entries if path.suffix == ".tsv"], folder)
            return self._in(split).manifests([folder / f"{name}.tsv"], folder)

        subfolders = [path.name for path in entries if _may_hold_data(path)]
        has_own_data = self._has_data(entries)
        names = self._split_folders(subfolders, has_own_data)
        if names:
            name, split = self.split.choose(names, folder)
            return self._in(split).folder(folder / name)
        if len(subfolders) == 1 and not has_own_data and not (folder / subfolders[0]).is_symlink():
            return self.folder(folder / subfolders[0])  # as an archive unpacks

        found, unreadable = find_files(folder, {".txt", ".json", *TABLES, *self.suffixes})
        listing = self._contents(found, folder)
        return listing._replace(skipped=[*unreadable, *listing.skipped])

    def _has_data(self, entries: list[Path]) -> bool:
        """Whether a folder holds inputs, tables or lists of splits itself."""
        if any(path.suffix.lower() in TABLES or path.suffix.lower() in self.suffixes for path in entries):
            return True
        return bool(_named_for_splits([str(path) for path in entries if path.suffix.lower() in (".txt", ".json")]))

    def _split_folders(self, subfolders: list[str], has_own_data: bool) -> list[str]:
        """The subfolders to choose one of. Empty if it takes a look at the files to tell the splits apart."""
        if self.split.name in subfolders and not self.split.is_named:
            return subfolders
        names = sorted(splits_among(subfolders))
        librispeech_parts = [name for name in names if re.fullmatch(r"train-(clean|other)-\d+", name)]
        if self.split.name == ALL or (len(librispeech_parts) > 1 and self.split.kind == "train"):
            return []
        if len(names) == 1:
            return names if names == subfolders and not has_own_data else []
        return subfolders if self.split.kind in map(kind_of, names) or names == subfolders else []

    def _contents(self, found: list[str], folder: Path) -> Listing:
        by_suffix = defaultdict(list)
        for file in found:
            by_suffix[suffix_of(file)].append(file)
        files = sorted(file for suffix in self.suffixes for file in by_suffix[suffix])
        parquet = by_suffix[".parquet"]
        text_tables = sorted(file for suffix in MANIFESTS for file in by_suffix[suffix])
        text_tables += _named_for_splits(by_suffix[".json"])  # other JSON files are seldom tables
        tables = parquet or text_tables

        if not files:
            tables = parquet or by_suffix[".tar"] or text_tables
            return self._tables(tables, folder) if tables else self.empty()
        if not self.in_files and tables:
            logger.warning("%s has tables, so its %d .txt file(s) are not read.", folder, len(files))
            return self._tables(tables, folder)

        are_examples = self.in_files or "label" in self.required
        paths = relative_to(folder, files)
        splits = splits_of_files(paths, self.train_may_be_class, are_examples)
        if not any(splits) and self.in_files and (self.split.name != ALL or self.required[1:]):
            split_tables = self._split_tables(text_tables or parquet)
            if split_tables:
                return self._tables(split_tables, folder)
            splits = splits_of_listed(paths, _lists_of_splits(by_suffix[".txt"], files))
        elif not are_examples and self.split.name and self.split.name not in splits:
            splits = splits_of_tables(paths, self.split.name)
        rows, split = self.split.select(splits, folder, files.__getitem__)
        files = [files[row] for row in rows]
        reader = self._in(split)
        if not are_examples:
            return reader.lines(files, folder)
        metadata = [table for table in (*text_tables, *parquet) if is_metadata(Path(table))]
        return reader._by_metadata(files, metadata, folder) or reader._examples(files, folder)

    def _by_metadata(self, files: list[str], metadata: list[str], folder: Path) -> Listing | None:
        """By tables in subfolders, such as `en/train/metadata.csv`. None if they do not describe `files`."""
        if not metadata or not self.required[1:]:  # without transcripts or labels, the files are enough
            return None
        table_in = {Path(table).parent: table for table in metadata}
        nearest = {}  # the table of each folder that has files
        for parent in set(map(os.path.dirname, files)):
            above = (Path(parent), *Path(parent).parents)
            nearest[parent] = next((table_in[each] for each in above if each in table_in), "")
        tables = sorted(set(nearest.values()) - {""})
        undescribed = [file for file in files if not nearest[os.path.dirname(file)]]
        if not tables:
            return None
        try:
            listing = self._tables_of_one_split(tables, folder)
        except MissingColumn:
            return None
        return listing._replace(skipped=[Skip(file, "its folder has no metadata table") for file in undescribed])

    def _split_tables(self, tables: list[str]) -> list[str]:
        """Those of the tables among recordings or images that say which split each file is in."""
        named = _named_for_splits(tables)
        if named:
            return named
        known = self.columns.known_names()
        return [table for table in tables if suffix_of(table) in MANIFESTS and manifests.has_splits(Path(table), known)]

    def _tables(self, files: list[str], folder: Path) -> Listing:
        splits = splits_of_tables(relative_to(folder, files), self.split.name)
        rows, split = self.split.select(splits, folder, files.__getitem__)
        return self._in(split)._tables_of_one_split([files[row] for row in rows], folder)

    def _tables_of_one_split(self, files: list[str], source: object) -> Listing:
        if suffix_of(files[0]) == ".parquet":
            return self.parquet(files, source)
        if suffix_of(files[0]) == ".tar":
            return self.webdataset(files, source)
        return self.manifests(list(map(Path, files)), source)

    def _examples(self, files: list[str], source: Path) -> Listing:
        """One example a file. A transcript lies beside its recording, and a label is the name of a folder."""
        split = self.split.confirm(source)
        cells: dict[str, list[Any]] = {self.role: files}
        skipped: Sequence[Skip] = []
        if self.is_spoken:
            cells["speaker"] = layouts.speakers(files)
        if files and "label" in self.required:
            cells["label"] = layouts.folder_labels(files, source)
        texts: dict[str, Any] = {}
        if not self.in_files:
            texts, skipped = read_each(files)
        elif files and "text" in self.required:
            texts, skipped = layouts.transcripts(files)
            if not any(texts.values()) and not skipped:
                raise MissingColumn(
                    f"{source} has no transcripts; give a manifest, or add a metadata.csv with file_name and text "
                    "columns, or a .txt file beside each recording"
                )
        if "text" in self.required:
            rows = [row for row, file in enumerate(files) if file in texts]
            cells = {role: [column[row] for row in rows] for role, column in cells.items()}
            files = [files[row] for row in rows]
            cells["text"] = [texts[file] for file in files]
        place = (lambda row: "") if self.in_files else files.__getitem__
        return Listing(cells, place, split=split, skipped=skipped)


def _named_for_splits(files: list[str]) -> list[str]:
    stems = [os.path.splitext(os.path.basename(file))[0] for file in files]
    splits = splits_among(set(stems), train_may_be_class=False)
    return [file for file, stem in zip(files, stems, strict=True) if stem in splits]


def _may_hold_data(path: Path) -> bool:
    if not path.is_dir() or path.name == "__MACOSX":
        return False
    return not os.path.exists(path / "run.json") or not is_run_folder(os.listdir(path))


def _lists_of_splits(texts: list[str], files: list[str]) -> dict[str, list[str]]:
    """The lines of each of `texts` that is named for a split, and is not the transcript of one of `files`."""
    named = _named_for_splits(texts)
    recordings = {os.path.splitext(file)[0] for file in files} if named else set()
    lists: dict[str, list[str]] = defaultdict(list)
    for path, text in read_each([text for text in named if os.path.splitext(text)[0] not in recordings])[0].items():
        lists[Path(path).stem] += text.splitlines()
    return lists
