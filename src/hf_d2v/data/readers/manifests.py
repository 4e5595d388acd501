"""Tables as text files: CSV, TSV and JSON Lines. Every cell is read as text."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...files import open_text, read_text
from ..splits.split_names import kind_of, splits_in_columns
from .delimited import read_delimited

SUFFIXES = {".csv", ".tsv", ".jsonl", ".txt"}  # and `.json`, if it is named: in a folder, that is seldom a table
Table = dict[str, list[Any]]


def read_manifest(path: Path, text: str, known: set[str], check: Callable[[list[str]], Any]) -> tuple[Table, list[int]]:
    """The columns, and the line that each row starts on. The header is found by `known` names, and given to `check`."""
    if not text.strip():
        raise UserError(f"{path} is empty")
    if path.suffix.lower() not in (".json", ".jsonl"):
        return read_delimited(path, text, known, check)
    return _json_list(path, text) if text.lstrip().startswith("[") else _json_lines(path, text)


def _json_lines(path: Path, text: str) -> tuple[Table, list[int]]:
    rows = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                rows[number] = {**json.loads(line, parse_int=str, parse_float=str)}
            except (ValueError, TypeError):
                raise UserError(f"{path}, line {number}: each line must be one JSON object") from None
    return as_table(list(rows.values())), list(rows)


def _json_list(path: Path, text: str) -> tuple[Table, list[int]]:
    """One list of objects, as ClovaCall has it."""
    decoder, rows, line, position = json.JSONDecoder(parse_int=str, parse_float=str), [], 1, 0
    try:
        count, end = len(json.loads(text)), 0
        for _ in range(count):  # one by one, to know their lines
            start = text.index("{", end)
            line, position = line + text.count("\n", position, start), start
            row, end = decoder.raw_decode(text, start)
            rows.append((line, row))
    except ValueError as error:
        raise UserError(f"{path} must hold one JSON list of objects ({error})") from None
    return as_table([row for _, row in rows]), [line for line, _ in rows]


def as_table(rows: Sequence[Mapping[str, Any]]) -> Table:
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}


def has_splits(path: Path, known: set[str]) -> bool:
    """Whether the table has a column that says which split each row is in. One that cannot be read has none."""
    try:
        with open_text(path) as file:
            start = file.read(10_000)
        if not any(map(kind_of, set(re.findall(r"\w+", start)))) and "split" not in start.lower():
            return False
        return splits_in_columns(read_manifest(path, read_text(path), known, list)[0]) is not None
    except (UserError, OSError):
        return False
