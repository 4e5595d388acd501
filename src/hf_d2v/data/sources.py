"""Finds the rows of a Hub dataset, a Parquet file, a manifest or a folder, and reads none of their files."""

import glob
import logging
import os
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import MissingColumn, UserError
from ..files import read_text
from . import layouts, manifests
from .columns import Columns
from .corpus import Skip
from .splits import Split

logger = logging.getLogger(__name__)


class Listing(NamedTuple):
    cells: dict[str, Any]  # a column for each role that was found
    place: Callable[[int], str]  # where a user finds a row; empty if its file's name is enough
    classes: Sequence[str] = ()
    shards: Sequence[Callable[[], Iterator[Any]]] = ()  # if it is streamed. `cells` then has only its first rows
    passing: bool = False  # these rows are a chunk of a stream, and nothing about them is worth keeping
    start_is_named: bool = False  # by the user, so that times apply to embedded audio too


def find_files(folder: Path, suffixes: Iterable[str]) -> list[str]:
    """At any depth, leaving out hidden files and folders."""
    names = glob.glob("**/*", root_dir=folder, recursive=True)
    return sorted(str(folder / name) for name in names if os.path.splitext(name)[1].lower() in suffixes)


def _patterns(files: Iterable[str]) -> list[str]:
    """`datasets` takes a path for a pattern."""
    return [glob.escape(os.path.abspath(file)) for file in files]


def _locate(name: Any, folders: Sequence[str]) -> Any:
    """A relative path counts from the first of `folders` that has the file. The working folder is the last resort."""
    if not isinstance(name, str) or not name:
        return name
    if os.path.exists(usual := os.path.join(folders[0], name.removeprefix("./"))):
        return usual
    choices = [str(Path(folder, spelling)) for folder in folders for spelling in (name, name.replace("\\", "/"))]
    # Some lists, such as FSD50K's, leave the suffix out.
    return next(filter(os.path.exists, [*choices, name, *(f"{choice}.wav" for choice in choices)]), choices[0])


def _cell(cell: Any, folders: Sequence[str]) -> Any:
    if isinstance(cell, dict) and not cell.get("bytes") and cell.get("array") is None:
        cell = cell.get("path")
    return _locate(cell, folders) if folders else cell


class _ArrowColumn:
    """The cells of a memory-mapped column as they are stored, so that `datasets` decodes nothing."""

    def __init__(self, dataset: Any, column: str, folders: Sequence[str] = ()) -> None:
        self.version = dataset._fingerprint
        self.table, self.folders = dataset.select_columns([column]).with_format("arrow"), folders

    def __len__(self) -> int:
        return len(self.table)

    def outline(self, whole: bool) -> list[Any]:
        """Each file's path or, if it is embedded, its name and size. With `whole`, any other cell as it is."""
        import pyarrow
        import pyarrow.compute as arrow

        column = self.table[:].column(0)
        if pyarrow.types.is_string(column.type) or pyarrow.types.is_large_string(column.type):
            return [_locate(name, self.folders) for name in column.to_pylist()]
        if not (pyarrow.types.is_struct(column.type) and {"path", "bytes"} <= set(column.type.names)):
            return [self[row] for row in range(len(self))] if whole else [None] * len(self)
        paths, sizes = arrow.struct_field(column, "path"), arrow.binary_length(arrow.struct_field(column, "bytes"))
        pairs = zip(paths.to_pylist(), sizes.to_pylist(), strict=True)
        return [{"path": path, "size": size} if size or whole else _locate(path, self.folders) for path, size in pairs]

    def __getitem__(self, rows: int | slice) -> Any:
        cells = self.table[rows].column(0).to_pylist()
        return cells if isinstance(rows, slice) else _cell(cells[0], self.folders)


class Reader(NamedTuple):
    """The first of the `required` roles is the model's input, and `suffixes` are those of its files."""

    required: Sequence[str]
    optional: Sequence[str]
    suffixes: set[str]
    split: Split
    columns: Columns
    dataset_config: str | None = None
    data_dir: str | None = None
    streaming: bool = False

    @property
    def role(self) -> str:
        return self.required[0]

    def __call__(self, source: Any) -> Listing:
        if not isinstance(source, str | os.PathLike):
            return self.dataset(source, "the data set", Path("data"))
        path = Path(source).expanduser()
        is_file_name = path.suffix.lower() in {".parquet", ".tar", ".json", *manifests.SUFFIXES, *self.suffixes}
        is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(source)) and not is_file_name and not path.parent.exists()
        return self.hub(str(source)) if is_hub_name else self.local(path)

    def hub(self, name: str) -> Listing:
        import datasets

        try:
            config = self.dataset_config
            split = self.split.name or self.split.choose(datasets.get_dataset_split_names(name, config), name)
            dataset = datasets.load_dataset(name, config, split=split, streaming=self.streaming)
        except UserError:
            raise
        except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
            raise UserError(
                f"{name} is not a local path, and as a Hub dataset: {' '.join(str(error).split())}"
            ) from None
        return self.dataset(dataset, name, Path("data"))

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
        if part := self.split.subfolder(folder):
            return self._replace(split=self.split._replace(name=None)).folder(part)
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
        cells: dict[str, Any] = {self.role: files}
        if files and "text" in self.required[1:]:
            cells["text"], cells["speaker"] = layouts.transcripts(files)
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

    def _folders(self, table: Path, root: str | None = None) -> list[str]:
        """Where the files that a table lists may be. Common Voice has them in `clips`."""
        if self.role == "text":
            return []
        if self.data_dir:
            return [os.path.expanduser(self.data_dir)]
        folders = [table.parent, table.with_suffix(""), table.parent / "clips"]
        folders = [table.parent / root, Path(root), *folders] if root else folders
        return ["" if folder == Path() else str(folder) for folder in folders]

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
            own = {role: table[name] for role, name in resolve(table).items()}
            if cells and own.keys() != cells.keys():
                raise UserError(f"{path} has other columns than {paths[0]}")
            if self.role != "text":
                own[self.role] = [_locate(name, folders) for name in own[self.role]]
            for role, column in own.items():
                cells.setdefault(role, []).extend(column)
            places += [f"{path.name}, line {line}" if paths[1:] else f"line {line}" for line in lines]
        return Listing(cells, places.__getitem__)

    def lines(self, files: list[str], source: Path) -> Listing:
        import datasets

        if not (patterns := _patterns(filter(os.path.getsize, files))):
            return Listing({"text": []}, str)
        try:
            if self.streaming:
                return self.dataset(datasets.IterableDataset.from_text(patterns, encoding="utf-8-sig"), source, source)
            texts = _ArrowColumn(datasets.Dataset.from_text(patterns, encoding="utf-8-sig"), "text")
        except (ValueError, datasets.exceptions.DatasetsError):
            raise UserError(f"{source} is not UTF-8 text; save it as UTF-8") from None
        return Listing({"text": texts}, lambda row: f"line {row + 1}")

    def parquet(self, files: list[str], source: Path) -> Listing:
        import datasets
        import pyarrow.parquet

        try:
            if not any(pyarrow.parquet.read_metadata(file).num_rows for file in files):
                return Listing({self.role: []}, str)
            dataset = (datasets.IterableDataset if self.streaming else datasets.Dataset).from_parquet(_patterns(files))
        except (ValueError, datasets.exceptions.DatasetsError) as error:
            raise UserError(
                f"cannot read {source} as Parquet: {str(error.__cause__ or error).splitlines()[0]}"
            ) from None
        return self.dataset(dataset, source, Path(files[0]))

    def webdataset(self, files: list[str], source: Path) -> Listing:
        import datasets

        try:
            dataset = datasets.load_dataset("webdataset", data_files=_patterns(files), split="train", streaming=True)
            if not self.streaming:  # its own copy would need torchcodec
                versions = tuple((os.path.abspath(file), *os.stat(file)[6:9:2]) for file in files)
                shards, role, suffixes = dataset, self.role, tuple(sorted(self.suffixes))
                dataset = datasets.Dataset.from_generator(
                    lambda versions: layouts.webdataset_rows(shards, role, set(suffixes)),
                    gen_kwargs={"versions": versions},
                )
        except (ValueError, IndexError, tarfile.TarError, datasets.exceptions.DatasetsError) as error:
            raise UserError(f"cannot read {source} as WebDataset: {error.__cause__ or error}") from None
        return self.dataset(dataset, source, Path(files[0]))

    def _chunks(self, dataset: Any, index: int, source: Any, folders: Sequence[str]) -> Iterator[Listing | Skip]:
        """One shard of a stream. If it is damaged, what comes before the damage is used."""
        shard, size, first = dataset.shard(dataset.num_shards, index), 1000 if self.role == "text" else 32, 0
        if "__key__" in (dataset.column_names or ()):
            rows = layouts.webdataset_rows(shard, self.role, self.suffixes)
            tables: Any = (manifests.as_table(part) for part in iter(lambda: list(islice(rows, size)), []))
        else:
            tables = (table.to_pydict() for table in shard.with_format("arrow").iter(size))
        try:
            for table in tables:
                names = self.columns.resolve(table, source, self.required, self.optional)
                cells = {role: table[name] for role, name in names.items()}
                cells[self.role] = [_cell(cell, folders) for cell in cells[self.role]]
                place = partial(lambda first, row: f"shard {index}, row {first + row}", first)
                yield Listing(cells, place, passing=True, start_is_named=self.columns.start is not None)
                first += size
        except UserError:
            raise
        except (ValueError, tarfile.TarError):
            yield Skip(f"shard {index} of {source}, from row {first}", "the shard is damaged")

    def dataset(self, dataset: Any, source: Any, table: Path) -> Listing:
        if isinstance(dataset, dict):
            dataset = dataset[self.split.choose(list(dataset), source)]
        if hasattr(dataset, "num_shards"):
            if not self.streaming:
                raise UserError(f"{source} is streamed, which only pretraining takes, with streaming=True")
            folders = self._folders(table)
            shards = [partial(self._chunks, dataset, index, source, folders) for index in range(dataset.num_shards)]
            chunks = (chunk for shard in shards for chunk in shard() if isinstance(chunk, Listing))
            return next(chunks, Listing({self.role: []}, str))._replace(shards=shards)
        names = self.columns.resolve(dataset.column_names, source, self.required, self.optional)
        cells: dict[str, Any] = {
            role: _ArrowColumn(dataset, name)[:] for role, name in names.items() if role != self.role
        }
        cells[self.role] = _ArrowColumn(dataset, names[self.role], self._folders(table))
        feature = dataset.features.get(names.get("label"))
        classes = getattr(getattr(feature, "feature", feature), "names", ())

        def named(cell: Any) -> Any:
            if isinstance(cell, list):
                return [classes[i] for i in cell if i is not None and i >= 0]
            return None if cell is None or cell < 0 else classes[cell]

        if classes:
            cells["label"] = list(map(named, cells["label"]))
        return Listing(cells, "row {}".format, classes, start_is_named=self.columns.start is not None)
