"""Lists the rows of tables that are read into memory: CSV, TSV, JSON and fairseq manifests."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import MissingColumn, UserError
from ...files import read_text
from ..columns import Columns
from ..splits.selection import Split
from ..splits.split_names import TRAIN, kind_of, splits_in_columns, splits_of_files
from . import layouts, manifests
from .arrow_columns import file_cell
from .listing import Listing
from .manifests import Table
from .paths import SAMPLE, Locator

TIMES = ("start", "end", "duration")


def is_metadata(path: Path) -> bool:
    """Whether it is the table that describes all of its folder."""
    return path.stem.lower() == "metadata" and path.suffix.lower() in {".parquet", *manifests.SUFFIXES}


def _below_shared_folder(paths: list[str]) -> list[str]:
    given = [path for path in paths if path]
    shared = given[0][: given[0].rfind("/") + 1] if given else ""
    while not all(path.startswith(shared) for path in given):
        shared = shared[: shared.rfind("/", 0, -1) + 1]
    return [path[len(shared) :] for path in paths]


@dataclass(frozen=True)
class TableReader:
    """What is wanted of a source. The first `required` role is the model's input; `suffixes` are its files'."""

    required: Sequence[str]
    optional: Sequence[str]
    suffixes: set[str]
    split: Split
    columns: Columns
    in_files: bool  # an input's cell names a file. Otherwise it is the input itself
    is_spoken: bool  # the layouts of speech corpora apply
    dataset_config: str | None = None
    dataset_revision: str | None = None
    data_dir: str | None = None
    streaming: bool = False

    @property
    def role(self) -> str:
        return self.required[0]

    @property
    def train_may_be_class(self) -> bool:
        """Whether to read a folder called `train` among others that are no splits. Scoring needs a reason to."""
        return self.split.kind == TRAIN or "label" in self.required

    def headers(self, names: Iterable[str], source: object) -> dict[str, str]:
        return self.columns.resolve(names, source, self.required, self.optional)

    def table_listing(self, cells: dict[str, Any], place: Callable[[int], str], **fields: Any) -> Listing:
        options = frozenset(["columns", "data_dir"] if self.in_files else ["columns"])
        return Listing(cells, place, start_is_named=self.columns.start is not None, options_read=options, **fields)

    def folders(self, table: Path | None, root: str | None = None) -> list[str]:
        """Where the paths in a table may count from. Common Voice has its files in `clips`."""
        if not self.in_files:
            return []
        if self.data_dir:
            return [os.path.expanduser(self.data_dir)]
        if table is None:
            return [""]
        folders = [table.parent, table.with_suffix(""), table.parent / "clips"]
        if root:
            folders = [table.parent / root, Path(root), *folders]
        return ["" if folder == Path() else str(folder) for folder in folders]

    def row_splits(self, table: Mapping[str, Sequence[Any]], files: Sequence[Any], path: Path | None) -> list[str]:
        """Each row's split, by a column that names it or else by the folders of its file. Empty if neither does."""
        splits = splits_in_columns(table)
        if splits is not None:
            return splits
        # A table that is named for a split, or made in Python, may take its files from anywhere.
        if not self.in_files or path is None or kind_of(path.stem):
            return []
        names = [file.replace("\\", "/") if isinstance(file, str) else "" for file in files]
        if not is_metadata(path) or any(map(os.path.isabs, names[:1])):
            names = _below_shared_folder(names)  # which is the table's choice, whatever it is called
        return splits_of_files(names, self.train_may_be_class)

    def manifests(self, paths: Sequence[Path], source: object) -> Listing:
        cells: dict[str, list[Any]] = {}
        first_headers: dict[str, str] = {}
        tables: list[Table] = []
        first_rows: list[int] = []  # of each table
        row_names: list[str] = []
        splits: list[str] = []
        for path in paths:
            table, lines, root = self._read(path)
            headers = self.headers(table, path)
            first_headers = first_headers or headers
            if headers.keys() != first_headers.keys() or any(headers.get(x) != first_headers.get(x) for x in TIMES):
                raise UserError(f"{path} has other columns than {paths[0]}")
            names = list(map(file_cell, table[headers[self.role]]))
            own = {role: table[header] for role, header in headers.items()}
            own[self.role] = self._located(names, path, root) if self.in_files else names
            for role, column in own.items():
                cells.setdefault(role, []).extend(column)
            splits += self.row_splits(table, names, path) or [""] * len(lines)
            tables.append(table)
            first_rows.append(len(row_names))
            name = path if is_metadata(path) else path.name
            row_names += [f"{name}, line {line}" if paths[1:] else f"line {line}" for line in lines]

        rows, split = self.split.select(splits, source, row_names.__getitem__)

        def whole_row(row: int) -> dict[str, Any]:
            part = bisect_right(first_rows, rows[row]) - 1
            return {header: column[rows[row] - first_rows[part]] for header, column in tables[part].items()}

        return self.table_listing(
            {role: [column[row] for row in rows] for role, column in cells.items()},
            lambda row: row_names[rows[row]],
            split=split.confirm(source),
            headers=first_headers,
            whole_row=whole_row,
        )

    def _read(self, path: Path) -> tuple[Table, list[int], str | None]:
        """The columns, the line of each row, and the root folder if it is a fairseq manifest."""
        text = read_text(path)
        fairseq = layouts.fairseq_manifest(path, text) if self.is_spoken else None
        if fairseq is None:
            known = self.columns.known_names()
            return *manifests.read_manifest(path, text, known, lambda names: self.headers(names, path)), None
        if "text" in self.required and "text" not in fairseq[0]:
            raise MissingColumn(f"{path} is a fairseq manifest with no {path.stem}.wrd or .ltr of transcripts")
        return fairseq

    def _located(self, names: list[Any], table: Path, root: str | None) -> list[Any]:
        folders = self.folders(table, root)
        sample = [name for name in names[:SAMPLE] if isinstance(name, str) and name]
        own_folder = Path(os.path.relpath(table.parent)) if table.absolute().is_relative_to(Path.cwd()) else None
        if own_folder and not self.data_dir and all(Path(name).is_relative_to(own_folder) for name in sample):
            folders.append("")  # `data/train.csv` may list `data/clips/1.wav`
        files = Locator.for_table(names, folders).all(names)
        if sample and not any(os.path.exists(file) for file in files if isinstance(file, str)):
            raise UserError(
                f"none of the files that {table} lists exists, such as {Locator(folders[0])(sample[0])}; name the "
                "folder that its paths count from with --data_dir"
            )
        return files
