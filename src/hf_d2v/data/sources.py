"""Finds the rows of whatever a user names as data, and reads none of their files."""

import logging
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import MissingColumn, UserError
from ..files import read_text
from . import layouts, manifests
from .arrow_sources import ArrowReader
from .listing import Listing, find_files, locate

logger = logging.getLogger(__name__)


class Reader(ArrowReader):
    """Adds folders and manifests, and chooses among all the kinds."""

    def __call__(self, source: Any) -> Listing:
        if not isinstance(source, str | os.PathLike):
            return self.dataset(source, "the data set", Path("data"))
        path = Path(source).expanduser()
        is_file_name = path.suffix.lower() in {".parquet", ".tar", ".json", *manifests.SUFFIXES, *self.suffixes}
        is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(source)) and not is_file_name and not path.parent.exists()
        return self.hub(str(source)) if is_hub_name else self.local(path)

    def local(self, path: Path) -> Listing:
        if not path.exists():
            raise UserError(f"{path} does not exist; give a folder, a Parquet file, a manifest or a Hub dataset")
        if path.is_dir():
            return self.folder(path)
        if self.split.name:
            raise UserError(f"{path} is one file, so it has no split {self.split.name!r}; name the file of that split")
        suffix = path.suffix.lower()
        if suffix == ".parquet":
            return self.parquet([str(path)], path)
        if suffix == ".tar":
            return self.webdataset([str(path)], path)
        if suffix == ".json":
            return self.manifests([path])
        if self.role == "text" and suffix not in manifests.SUFFIXES - {".txt"} and "label" not in self.required:
            return self.lines([str(path)], path)
        if suffix in manifests.SUFFIXES:
            return self.manifests([path])
        if suffix in self.suffixes:
            return self.files([str(path)], path)
        raise UserError(f"{path} is not a Parquet, CSV, TSV, JSON Lines or {self.role} file")

    def folder(self, folder: Path) -> Listing:
        for manifest in sorted(folder.iterdir()):
            if manifest.stem.lower() == "metadata" and manifest.suffix.lower() in manifests.SUFFIXES:
                return self.local(manifest)
        if self.role == "audio" and (folder / "clips").is_dir() and (folder / "train.tsv").exists():  # Common Voice
            split = self.split.choose(sorted(path.stem for path in folder.glob("[!.]*.tsv")), folder)
            return self.manifests([folder / f"{split}.tsv"])
        inner = [path for path in sorted(folder.glob("[!.]*")) if path.is_dir()]
        parts = [path for path in inner if re.fullmatch(r"train-(clean|other)-\d+", path.name)]  # LibriSpeech's
        if self.role == "audio" and parts[1:] and (self.split.name or self.split.default) == "train":
            return self.files([file for part in parts for file in find_files(part, self.suffixes)], folder)
        if part := self.split.subfolder(folder):
            return replace(self, split=self.split._replace(name=None)).folder(part)
        kinds = {".parquet", ".tar", *self.suffixes, *manifests.SUFFIXES - {".txt"}}
        if len(inner) == 1 and not any(path.suffix.lower() in kinds for path in folder.glob("[!.]*")):
            return self.folder(inner[0])  # as an archive unpacks, perhaps with splits inside
        if self.role == "text":
            return self.text_folder(folder)
        files = find_files(folder, self.suffixes)
        for kinds in () if files else ({".parquet"}, {".tar"}, manifests.SUFFIXES - {".txt"}):
            if tables := find_files(folder, kinds):
                return self.tables(tables, folder)
        if self.split.name:
            raise UserError(f"{folder} has no folder for the split {self.split.name!r}")
        return self.files(files, folder)

    def tables(self, files: list[str], folder: Path) -> Listing:
        files = self.split.shards(files, folder)
        read = {".parquet": self.parquet, ".tar": self.webdataset}.get(Path(files[0]).suffix.lower())
        return read(files, folder) if read else self.manifests(list(map(Path, files)))

    def text_folder(self, folder: Path) -> Listing:
        files, tables = find_files(folder, self.suffixes), find_files(folder, {".parquet"})
        if tables := tables or find_files(folder, manifests.SUFFIXES - self.suffixes):
            if files:
                logger.warning("%s has tables, so its %d .txt file(s) are not read.", folder, len(files))
            return self.tables(tables, folder)
        if not files and (tables := find_files(folder, {".tar"})):
            return self.tables(tables, folder)
        if files and "label" not in self.required:
            return self.lines(self.split.shards(files, folder, documents=True), folder)
        cells = self.files(files, folder).cells | {"text": [read_text(Path(file)) for file in files]}
        return Listing(cells, files.__getitem__)

    def files(self, files: list[str], source: Path) -> Listing:
        """A transcript lies beside its recording, and a label is the name of a folder."""
        cells: dict[str, Any] = {self.role: files} | (
            {"speaker": layouts.speakers(files)} if self.role == "audio" else {}
        )
        if files and "text" in self.required[1:]:
            cells["text"] = layouts.transcripts(files)
            if not any(cells["text"]):
                raise MissingColumn(
                    f"{source} has no transcripts; give a manifest, or add a metadata.csv with file_name and text "
                    "columns, or a .txt file beside each recording"
                )
        if files and "label" in self.required:
            folders = [Path(file).absolute().parent.parts for file in files]
            inner = {Path(*parts) for parts in folders} - {source.absolute()}
            depth = len(Path(os.path.commonpath(inner)).parts) if inner else 0
            cells["label"] = [parts[depth] if 0 < depth < len(parts) else None for parts in folders]
            if not any(cells["label"]):
                raise MissingColumn(
                    f"{source} has no labels; give a table with a label column, or put the files in a folder for "
                    "each class, of which there must be two or more"
                )
        return Listing(cells, lambda row: "")

    def manifests(self, paths: list[Path]) -> Listing:
        cells: dict[str, list[Any]] = {}
        places: list[str] = []
        for path in paths:

            def resolve(names: Iterable[str], path: Path = path) -> dict[str, str]:
                return self.columns.resolve(names, path, self.required, self.optional)

            text = read_text(path)
            fairseq = layouts.fairseq_manifest(path, text) if self.role == "audio" else None
            table, lines = fairseq or manifests.read_manifest(path, text, self.columns.known_names(), resolve)
            folders = self._folders(path, table.pop("root")[0] if fairseq else None)
            if fairseq and "text" in self.required and "text" not in table:
                raise MissingColumn(f"{path} is a fairseq manifest with no {path.stem}.wrd or .ltr of transcripts")
            headers = resolve(table)
            own = {role: table[name] for role, name in headers.items()}
            if cells and own.keys() != cells.keys():
                raise UserError(f"{path} has other columns than {paths[0]}")
            if self.role != "text":
                own[self.role] = [locate(name, folders) for name in own[self.role]]
            for role, column in own.items():
                cells.setdefault(role, []).extend(column)
            places += [f"{path.name}, line {line}" if paths[1:] else f"line {line}" for line in lines]
        return Listing(cells, places.__getitem__, headers=headers)
