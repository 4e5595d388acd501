"""The sources that come in shards: `datasets`, Parquet, WebDataset and lines of text, listed or as a stream."""

import glob
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import xxhash

from ...errors import BadInput, UserError
from ...files import cache_folder
from ..cells import file_version
from ..skips import Skip
from ..splits.selection import ALL
from ..splits.split_names import split_columns, splits_in_columns
from . import manifests, shards
from .arrow_columns import ArrowColumn, declared_classes, file_cell, row_reader, values
from .listing import Listing
from .paths import Locator
from .table_sources import TableReader
from .text_files import TextLines, skip_for

Row = dict[str, Any]


class ArrowReader(TableReader):
    def empty(self) -> Listing:
        return Listing({self.role: []}, str)

    def lines(self, files: Sequence[str], source: Path) -> Listing:
        if self.streaming:
            return self.stream({file: partial(shards.text_rows, file) for file in files}, source, None)
        lines, skipped = TextLines(), []
        for file in files:
            try:
                lines.add(file)
            except (BadInput, OSError) as error:
                if len(files) == 1:
                    raise
                skipped.append(skip_for(file, error))
        return Listing({self.role: lines}, lines.place, split=self.split.confirm(source), skipped=skipped)

    def parquet(self, files: Sequence[str], source: object) -> Listing:
        import datasets
        import pyarrow.parquet

        if self.streaming:
            return self.stream({file: partial(shards.parquet_rows, file) for file in files}, source, Path(files[0]))
        rows = 0
        for file in files:
            try:
                rows += pyarrow.parquet.read_metadata(file).num_rows
            except ValueError as error:
                raise UserError(f"cannot read {file} as Parquet: {str(error).splitlines()[0]}") from None
        if not rows:
            return self.empty()
        patterns = [glob.escape(os.path.abspath(file)) for file in files]  # `datasets` takes a path for a pattern
        # `datasets` would give its cached copy for any file with the same path and time of modification.
        version = xxhash.xxh3_64_hexdigest(" ".join(map(file_version, files)).encode())
        try:
            dataset = datasets.Dataset.from_parquet(
                patterns, cache_dir=str(cache_folder("tables")), config_name=version
            )
        except (ValueError, datasets.exceptions.DatasetsError) as error:
            reason = str(error.__cause__ or error).splitlines()[0]
            raise UserError(f"cannot read {source} as Parquet: {reason}") from None
        return self.dataset(dataset, source, Path(files[0]))

    def webdataset(self, files: Sequence[str], source: object) -> Listing:
        read = partial(shards.webdataset_rows, role=self.role, suffixes=self.suffixes, embed=self.streaming)
        if self.streaming:
            return self.stream({file: partial(read, file) for file in files}, source, None)
        rows: list[Row] = []
        row_names: list[str] = []
        for file in files:
            try:
                rows += read(file)
            except shards.DamagedShard:
                raise UserError(f"{file} is damaged, or is not an uncompressed tar file") from None
            row_names += [os.path.basename(file)] * (len(rows) - len(row_names))
        splits = splits_in_columns(manifests.as_table(rows)) or [""] * len(rows)
        kept, split = self.split.select(splits, source, row_names.__getitem__)
        if not kept:
            return self.empty()
        listing = self._of_rows([rows[row] for row in kept], lambda row: row_names[kept[row]], None)
        return listing._replace(split=split.confirm(source))

    def dataset_dict(self, splits: Mapping[str, Any], source: object) -> Listing:
        import datasets

        if self.split.name == ALL and ALL not in splits:
            for dataset in splits.values():
                _refuse_transform(dataset, source)
            return self.dataset(datasets.concatenate_datasets(list(splits.values())), source)
        name, split = self.split.choose(list(splits), source)
        return replace(self, split=split).dataset(splits[name], source)

    def dataset(self, dataset: Any, source: object, table: Path | None = None) -> Listing:
        """Of a `datasets.Dataset` or `IterableDataset`. `table` is the file that it was read from."""
        if not hasattr(dataset, "column_names"):
            raise UserError(
                f"a {type(dataset).__name__} is not data; give a path, a Hub dataset's name or a datasets.Dataset"
            )
        if hasattr(dataset, "num_shards"):
            if not self.streaming:
                raise UserError(f"{source} is streamed, which only pretraining takes, with streaming=True")
            read = partial(shards.dataset_rows, dataset, role=self.role, suffixes=self.suffixes)
            readers = {f"shard {i} of {source}": partial(read, i) for i in range(dataset.num_shards)}
            return self.stream(readers, source, table)

        _refuse_transform(dataset, source)
        headers = self.headers(dataset.column_names, source)
        splits = self._dataset_splits(dataset, headers[self.role], table)
        rows, split = self.split.select(splits, source, "row {}".format)
        numbers: Sequence[int] = range(len(dataset))
        if splits and len(rows) < len(dataset):
            dataset, numbers = dataset.select(rows, keep_in_memory=True), rows

        cells: dict[str, Any] = {}
        for role, header in headers.items():
            if role != self.role:
                cells[role] = values(dataset, header) if role == "label" else ArrowColumn(dataset, header)[:]
        cells[self.role] = ArrowColumn(dataset, headers[self.role], self.folders(table))
        return self.table_listing(
            cells,
            lambda row: f"row {numbers[row]}",
            classes=declared_classes(dataset, headers.get("label")),
            split=split.confirm(source),
            headers=headers,
            whole_row=row_reader(dataset, headers[self.role]),
        )

    def _dataset_splits(self, dataset: Any, input_column: str, table: Path | None) -> list[str]:
        first_row = row_reader(dataset, input_column)(0) if len(dataset) else {}
        columns = {header: values(dataset, header) for header in split_columns(first_row)}
        has_paths = self.in_files and "string" in str(getattr(dataset.features[input_column], "dtype", ""))
        by_paths = has_paths and self.split.current is None
        return self.row_splits(columns, values(dataset, input_column) if by_paths else (), table)

    def _of_rows(self, rows: list[Row], place: Callable[[int], str], table: Path | None) -> Listing:
        columns = manifests.as_table(rows)
        headers = self.headers(columns, place(0))
        cells = {role: columns[header] for role, header in headers.items()}
        if self.in_files:
            files = list(map(file_cell, cells[self.role]))
            cells[self.role] = Locator.for_table(files, self.folders(table)).all(files)
        return self.table_listing(cells, place, headers=headers, whole_row=rows.__getitem__)

    def stream(self, readers: Mapping[str, Callable[[], shards.Rows]], source: object, table: Path | None) -> Listing:
        """Its first rows, and a reader for each shard."""
        chunked = [partial(self._chunks, name, read, table) for name, read in readers.items()]
        damaged = []
        for chunk in (chunk for shard in chunked for chunk in shard()):
            if isinstance(chunk, Skip):
                damaged.append(chunk)
                continue
            splits = splits_in_columns(manifests.as_table([chunk.whole_row(0)])) or []
            split = self.split.select(splits, source, chunk.place)[1]
            return chunk._replace(shards=chunked, split=split.confirm(source))
        if damaged:
            raise UserError("no shard can be read, such as {}: {}".format(*damaged[0]))
        return self.empty()

    def _chunks(self, name: str, read: Callable[[], shards.Rows], table: Path | None) -> Iterator[Listing | Skip]:
        """If the shard is damaged, what comes before the damage is used."""
        rows, size, damage = read(), 32 if self.in_files else 1000, None
        for first in count(0, size):
            chunk: list[Row] = []
            try:
                chunk.extend(islice(rows, size))
            except shards.DamagedShard as error:
                damage = Skip(f"{name}, from row {first + len(chunk)}", str(error))
            splits = splits_in_columns(manifests.as_table(chunk))
            kept = [row for row in range(len(chunk)) if not splits or self.split.keeps(splits[row])]
            if kept:
                place = partial(_place_in_shard, name, [first + row for row in kept])
                yield self._of_rows([chunk[row] for row in kept], place, table)._replace(passing=True)
            if len(chunk) < size:
                break
        if damage:
            yield damage


def _place_in_shard(shard: str, numbers: Sequence[int], row: int) -> str:
    return f"{shard}, row {numbers[row]}"


def _refuse_transform(dataset: Any, source: object) -> None:
    if getattr(dataset, "format", {}).get("type") == "custom":
        raise UserError(
            f"{source} has a transform, but its cells are read as they are stored; apply the transform with "
            "Dataset.map, or drop it with with_format(None)"
        )
