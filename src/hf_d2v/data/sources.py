"""Finds the clips in a Hub dataset, a Parquet file, a manifest or a folder."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from ..errors import UserError
from ..files import read_text
from . import audio, manifests
from .corpus import Clip, Corpus, Skip
from .manifests import Columns
from .splits import Split


class _Listing(NamedTuple):
    audio: Any
    places: Sequence[str]  # where a user finds each row; empty if its file's name is enough
    text: Sequence[Any] = ()
    speaker: Sequence[Any] = ()


def load_corpus(
    source: Any,
    *,
    transcribed: bool = False,
    split: str | None = None,
    default_split: str = "train",
    dataset_config: str | None = None,
    columns: Columns | None = None,
) -> Corpus:
    """Lists and measures the clips of `source`: a path, a Hub dataset's name or a `datasets.Dataset`.

    A source that has splits gives `split`, or else `default_split`, or else its only one.
    """
    reader = _Reader(transcribed, Split(split, default_split), columns or Columns())
    if isinstance(source, str | os.PathLike):
        label = str(source)
        listing = reader.hub(label, dataset_config) if _is_hub_name(label) else reader.local(Path(source).expanduser())
    else:
        label = "the data set"
        listing = reader.dataset(source, label, Path())
    if not listing.places:
        raise UserError(f"{label} holds no recordings")

    clips, skipped = [], []
    for row, place in enumerate(tqdm(listing.places, "Measuring clips", delay=5, leave=False, disable=None)):
        sound = listing.audio[row]
        file = sound.get("path") if isinstance(sound, dict) else sound
        name = ", ".join(filter(None, [place, file if isinstance(file, str) else ""]))
        text, speaker = ("" if not cells or cells[row] is None else str(cells[row]) for cells in listing[2:])
        try:
            clips.append(Clip(row, name, audio.duration(sound), text, speaker.strip().casefold()))
        except audio.BadAudio as error:
            skipped.append(Skip(name, error.reason))
    corpus = Corpus(label, listing.audio, clips, skipped).without(lambda clip: None if clip.seconds else "no samples")
    return corpus.without(lambda clip: "no transcript" if transcribed and not clip.text.strip() else None)


def find_files(folder: Path, suffixes: Iterable[str]) -> list[str]:
    """At any depth, leaving out hidden files and folders."""
    names = glob.glob("**/*", root_dir=folder, recursive=True)
    return sorted(str(folder / name) for name in names if os.path.splitext(name)[1].lower() in suffixes)


def _is_hub_name(source: str) -> bool:
    is_file_name = Path(source).suffix.lower() in {".parquet", *manifests.SUFFIXES, *audio.SUFFIXES}
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)) and not is_file_name and not Path(source).parent.exists()


def _locate(name: Any, folder: Path) -> Any:
    """A relative path counts from its table's folder, or from the working one if only that has the file."""
    if not isinstance(name, str) or not name:
        return name
    choices = [str(folder / name), str(folder / name.replace("\\", "/")), name]
    return next(filter(os.path.exists, choices), choices[0])


def _refuse_segments(table: manifests.Table, path: Path) -> None:
    """Rows that point into a longer recording would each be given all of it."""
    for name, cells in table.items():
        is_start = re.fullmatch(r"offset|(start|begin)([_ ]time)?", name, re.IGNORECASE)
        if is_start and any(re.search("[1-9]", str(cell or "")) for cell in cells):
            raise UserError(f"{path} has a column {name!r}, but only whole files are read; cut the clips out first")


class _ArrowAudio:
    """The cells of a memory-mapped audio column as they are stored, so that `datasets` decodes nothing."""

    def __init__(self, dataset: Any, column: str, folder: Path) -> None:
        self.table, self.folder = dataset.select_columns([column]).with_format("arrow"), folder

    def __getitem__(self, row: int) -> Any:
        cell = self.table[row].column(0)[0].as_py()
        if isinstance(cell, dict) and not cell.get("bytes") and cell.get("array") is None:
            cell = cell.get("path")
        return _locate(cell, self.folder)


class _Reader(NamedTuple):
    transcribed: bool
    split: Split
    columns: Columns

    def hub(self, name: str, config: str | None) -> _Listing:
        import datasets

        try:
            split = self.split.name or self.split.choose(datasets.get_dataset_split_names(name, config), name)
            dataset = datasets.load_dataset(name, config, split=split)
        except UserError:
            raise
        except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
            raise UserError(
                f"{name} is not a local path, and as a Hub dataset: {' '.join(str(error).split())}"
            ) from None
        return self.dataset(dataset, name, Path())

    def local(self, path: Path) -> _Listing:
        if not path.exists():
            raise UserError(f"{path} does not exist; give a folder, a Parquet file, a manifest or a Hub dataset")
        if path.is_dir():
            return self.folder(path)
        if self.split.name:
            raise UserError(f"{path} is one file, so it has no split {self.split.name!r}; name the file of that split")
        if path.suffix.lower() == ".parquet":
            return self.parquet([str(path)], path)
        if path.suffix.lower() in manifests.SUFFIXES:
            return self.manifest(path)
        if path.suffix.lower() in audio.SUFFIXES:
            return self.recordings([str(path)], path)
        raise UserError(f"{path} is not a Parquet, CSV, TSV, JSON Lines or audio file")

    def folder(self, folder: Path) -> _Listing:
        for manifest in sorted(folder.iterdir()):
            if manifest.stem.lower() == "metadata" and manifest.suffix.lower() in manifests.SUFFIXES:
                return self.local(manifest)
        if part := self.split.subfolder(folder):
            return self._replace(split=self.split._replace(name=None)).folder(part)
        files = find_files(folder, {".parquet", *audio.SUFFIXES})
        recordings = [file for file in files if not file.lower().endswith(".parquet")]
        if files and not recordings:
            return self.parquet(self.split.shards(files, folder), folder)
        if self.split.name:
            raise UserError(f"{folder} has no folder for the split {self.split.name!r}")
        return self.recordings(recordings, folder)

    def recordings(self, files: list[str], source: Path) -> _Listing:
        notes = [Path(file).with_suffix(".txt") for file in files] if self.transcribed else []
        texts = [read_text(note) if note.exists() else None for note in notes]
        if texts and not any(texts):
            raise UserError(
                f"{source} has no transcripts; give a manifest, or add a metadata.csv with file_name and text "
                "columns, or a .txt file beside each recording"
            )
        return _Listing(files, [""] * len(files), texts)

    def manifest(self, path: Path) -> _Listing:
        table, lines = manifests.read_manifest(path, self.columns)
        cells = {role: table[name] for role, name in self.columns.resolve(table, path, self.transcribed).items()}
        _refuse_segments(table, path)
        files = [_locate(name, path.parent) for name in cells.pop("audio")]
        return _Listing(files, [f"line {line}" for line in lines], **cells)

    def parquet(self, files: list[str], source: Path) -> _Listing:
        import datasets
        import pyarrow.parquet

        try:
            if not sum(pyarrow.parquet.read_metadata(file).num_rows for file in files):
                return _Listing([], [])
            dataset = datasets.Dataset.from_parquet([glob.escape(os.path.abspath(file)) for file in files])
        except (ValueError, datasets.exceptions.DatasetsError) as error:
            raise UserError(
                f"cannot read {source} as Parquet: {str(error.__cause__ or error).splitlines()[0]}"
            ) from None
        return self.dataset(dataset, source, Path(files[0]).parent)

    def dataset(self, dataset: Any, source: Any, folder: Path) -> _Listing:
        if isinstance(dataset, dict):
            dataset = dataset[self.split.choose(list(dataset), source)]
        names = self.columns.resolve(dataset.column_names, source, self.transcribed)
        sounds = _ArrowAudio(dataset, names.pop("audio"), folder)
        table = dataset.select_columns(list(names.values())).with_format("arrow")[:] if names else {}
        cells = {role: table[name].to_pylist() for role, name in names.items()}
        return _Listing(sounds, [f"row {row}" for row in range(len(dataset))], **cells)
