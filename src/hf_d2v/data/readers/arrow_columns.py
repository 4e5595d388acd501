"""The columns of a `datasets.Dataset` as they are stored, so that `datasets` decodes nothing."""

from collections.abc import Callable, Sequence
from typing import Any

from .paths import SAMPLE, Locator


def file_cell(cell: Any) -> Any:
    """The path in a cell such as `{"path": ..., "bytes": None}`, which holds nothing else. Any other cell as it is."""
    if isinstance(cell, dict) and not cell.get("bytes") and cell.get("array") is None and "archive" not in cell:
        return cell.get("path")
    return cell


def values(dataset: Any, column: str) -> list[Any]:
    """A whole column in memory, with the names of a `ClassLabel` in place of its ids."""
    cells = ArrowColumn(dataset, column)[:]
    classes = declared_classes(dataset, column)

    def named(cell: Any) -> Any:
        if isinstance(cell, list):
            return [classes[i] for i in cell if i is not None and i >= 0]
        return None if cell is None or cell < 0 else classes[cell]

    return list(map(named, cells)) if classes else cells


def row_reader(dataset: Any, without: str) -> Callable[[int], dict[str, Any]]:
    """A function that gives a row's cells by their headers, but for one column."""
    others = dataset.remove_columns(without).with_format("arrow")
    return lambda row: others[row].to_pylist()[0] if others.column_names else {}


def declared_classes(dataset: Any, column: str | None) -> Sequence[str]:
    feature = dataset.features.get(column)
    return getattr(getattr(feature, "feature", feature), "names", ())


class ArrowColumn:
    """A memory-mapped column. If it names files, their paths count from one of `folders`."""

    def __init__(self, dataset: Any, column: str, folders: Sequence[str] = ()) -> None:
        self.version = f"{dataset._fingerprint} {column}"
        self.table = dataset.select_columns([column]).with_format("arrow")
        self.locate = None
        if folders:
            rows = range(0, len(self), len(self) // SAMPLE + 1) if folders[1:] else ()
            self.locate = Locator.for_table([self[row] for row in rows], folders)

    def __len__(self) -> int:
        return len(self.table)

    def _located(self, cell: Any) -> Any:
        return self.locate(cell) if self.locate else cell

    def outline(self, whole: bool) -> list[Any]:
        """Each file's path or, if it is embedded, its name and size. With `whole`, any other cell as it is."""
        import pyarrow
        import pyarrow.compute as arrow

        column = self.table[:].column(0)
        if pyarrow.types.is_string(column.type) or pyarrow.types.is_large_string(column.type):
            return list(map(self._located, column.to_pylist()))
        fields = set()
        if pyarrow.types.is_struct(column.type):
            fields = {field.name for field in column.type if field.type != pyarrow.null()}
        if "path" in fields and not {"bytes", "array"} & fields:
            return list(map(self._located, arrow.struct_field(column, "path").to_pylist()))
        if not ("bytes" in fields and "path" in column.type.names):
            return [self[row] for row in range(len(self))] if whole else [None] * len(self)
        paths = arrow.struct_field(column, "path").to_pylist()
        sizes = arrow.binary_length(arrow.struct_field(column, "bytes")).to_pylist()
        return [
            {"path": path, "size": size} if size or whole else self._located(path)
            for path, size in zip(paths, sizes, strict=True)
        ]

    def __getitem__(self, rows: int | slice) -> Any:
        cells = self.table[rows].column(0).to_pylist()
        return cells if isinstance(rows, slice) else self._located(file_cell(cells[0]))
