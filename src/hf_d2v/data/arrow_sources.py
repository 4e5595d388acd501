"""The sources that come in shards: the Hub, Parquet, WebDataset and lines of text, listed or as a stream."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

from ..errors import UserError
from . import manifests, shards
from .columns import Columns
from .corpus import Skip
from .listing import Listing, locate
from .splits import Split


def _patterns(files: Iterable[str]) -> list[str]:
    """`datasets` takes a path for a pattern."""
    return [glob.escape(os.path.abspath(file)) for file in files]


def _cell(cell: Any, folders: Sequence[str]) -> Any:
    if isinstance(cell, dict) and not cell.get("bytes") and cell.get("array") is None and "archive" not in cell:
        cell = cell.get("path")
    return locate(cell, folders) if folders else cell


class _ArrowColumn:
    """The cells of a memory-mapped column as they are stored, so that `datasets` decodes nothing."""

    def __init__(self, dataset: Any, column: str, folders: Sequence[str] = ()) -> None:
        self.version = f"{dataset._fingerprint} {column}"
        self.table, self.folders = dataset.select_columns([column]).with_format("arrow"), folders

    def __len__(self) -> int:
        return len(self.table)

    def outline(self, whole: bool) -> list[Any]:
        """Each file's path or, if it is embedded, its name and size. With `whole`, any other cell as it is."""
        import pyarrow
        import pyarrow.compute as arrow

        column = self.table[:].column(0)
        if pyarrow.types.is_string(column.type) or pyarrow.types.is_large_string(column.type):
            return [locate(name, self.folders) for name in column.to_pylist()]
        fields = (
            {x.name for x in column.type if x.type != pyarrow.null()} if pyarrow.types.is_struct(column.type) else ()
        )
        if "path" in fields and not {"bytes", "array"} & {*fields}:
            return [locate(name, self.folders) for name in arrow.struct_field(column, "path").to_pylist()]
        if not ("bytes" in fields and "path" in column.type.names):
            return [self[row] for row in range(len(self))] if whole else [None] * len(self)
        paths, sizes = arrow.struct_field(column, "path"), arrow.binary_length(arrow.struct_field(column, "bytes"))
        pairs = zip(paths.to_pylist(), sizes.to_pylist(), strict=True)
        return [{"path": path, "size": size} if size or whole else locate(path, self.folders) for path, size in pairs]

    def __getitem__(self, rows: int | slice) -> Any:
        cells = self.table[rows].column(0).to_pylist()
        return cells if isinstance(rows, slice) else _cell(cells[0], self.folders)


@dataclass(frozen=True)
class ArrowReader:
    """The first of the `required` roles is the model's input, and `suffixes` are those of its files."""

    required: Sequence[str]
    optional: Sequence[str]
    suffixes: set[str]
    split: Split
    columns: Columns
    dataset_config: str | None = None
    data_dir: str | None = None
    streaming: bool = False
    dataset_revision: str | None = None

    @property
    def role(self) -> str:
        return self.required[0]

    def _folders(self, table: Path, root: str | None = None) -> list[str]:
        """Where the files that a table lists may be. Common Voice has them in `clips`."""
        if self.role == "text":
            return []
        if self.data_dir:
            return [os.path.expanduser(self.data_dir)]
        folders = [table.parent, table.with_suffix(""), table.parent / "clips"]
        folders = [table.parent / root, Path(root), *folders] if root else folders
        return ["" if folder == Path() else str(folder) for folder in folders]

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

    def lines(self, files: list[str], source: Path) -> Listing:
        import datasets

        if self.streaming:
            return self._stream({file: partial(shards.text_rows, file) for file in files}, source)
        if not (patterns := _patterns(filter(os.path.getsize, files))):
            return Listing({"text": []}, str)
        try:
            texts = _ArrowColumn(datasets.Dataset.from_text(patterns, encoding="utf-8-sig"), "text")
        except (ValueError, datasets.exceptions.DatasetsError):
            raise UserError(f"{source} is not UTF-8 text; save it as UTF-8") from None
        return Listing({"text": texts}, lambda row: f"line {row + 1}")

    def parquet(self, files: list[str], source: Path) -> Listing:
        import datasets
        import pyarrow.parquet

        if self.streaming:
            return self._stream({file: partial(shards.parquet_rows, file) for file in files}, Path(files[0]))
        try:
            if not any(pyarrow.parquet.read_metadata(file).num_rows for file in files):
                return Listing({self.role: []}, str)
            dataset = datasets.Dataset.from_parquet(_patterns(files))
        except (ValueError, datasets.exceptions.DatasetsError) as error:
            raise UserError(
                f"cannot read {source} as Parquet: {str(error.__cause__ or error).splitlines()[0]}"
            ) from None
        return self.dataset(dataset, source, Path(files[0]))

    def webdataset(self, files: list[str], source: Path) -> Listing:
        readers = {x: partial(shards.webdataset_rows, x, self.role, self.suffixes, self.streaming) for x in files}
        if self.streaming:
            return self._stream(readers, source)
        rows, names = list[dict[str, Any]](), list[str]()
        for file, read in readers.items():
            try:
                rows += read()
            except shards.DamagedShard:
                raise UserError(f"{file} is damaged, or is not an uncompressed tar file") from None
            names += [os.path.basename(file)] * (len(rows) - len(names))
        return self._of_rows(rows, names.__getitem__, source) if rows else Listing({self.role: []}, str)

    def dataset(self, dataset: Any, source: Any, table: Path) -> Listing:
        if isinstance(dataset, dict):
            dataset = dataset[self.split.choose(list(dataset), source)]
        if hasattr(dataset, "num_shards"):
            if not self.streaming:
                raise UserError(f"{source} is streamed, which only pretraining takes, with streaming=True")
            read = partial(shards.dataset_rows, dataset, role=self.role, suffixes=self.suffixes)
            return self._stream({f"shard {i} of {source}": partial(read, i) for i in range(dataset.num_shards)}, table)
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
        return Listing(cells, "row {}".format, classes, start_is_named=self.columns.start is not None, headers=names)

    def _of_rows(self, rows: list[dict[str, Any]], place: Callable[[int], str], table: Path) -> Listing:
        columns, folders = manifests.as_table(rows), self._folders(table)
        names = self.columns.resolve(columns, place(0), self.required, self.optional)
        cells = {role: columns[name] for role, name in names.items()}
        cells[self.role] = [_cell(cell, folders) for cell in cells[self.role]]
        return Listing(cells, place, start_is_named=self.columns.start is not None, headers=names)

    def _stream(self, readers: Mapping[str, Callable[[], shards.Rows]], table: Path) -> Listing:
        """Its first rows, and a reader for each shard."""
        chunked, damaged = [partial(self._chunks, name, read, table) for name, read in readers.items()], []
        for chunk in (chunk for shard in chunked for chunk in shard()):
            if isinstance(chunk, Listing):
                return chunk._replace(shards=chunked)
            damaged.append(chunk)
        if damaged:
            raise UserError("no shard can be read, such as {}: {}".format(*damaged[0]))
        return Listing({self.role: []}, str)

    def _chunks(self, name: str, read: Callable[[], shards.Rows], table: Path) -> Iterator[Listing | Skip]:
        """If the shard is damaged, what comes before the damage is used."""
        rows, size, damage = read(), 1000 if self.role == "text" else 32, None
        for first in count(0, size):
            chunk: list[dict[str, Any]] = []
            try:
                chunk.extend(islice(rows, size))
            except shards.DamagedShard as error:
                damage = Skip(f"{name}, from row {first + len(chunk)}", str(error))
            if chunk:
                place = partial(lambda first, row: f"{name}, row {first + row}", first)
                yield self._of_rows(chunk, place, table)._replace(passing=True)
            if len(chunk) < size:
                break
        yield from filter(None, [damage])
