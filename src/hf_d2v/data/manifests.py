"""Tables as text files: CSV, TSV and JSON Lines. Every cell is read as text."""

import csv
import io
import json
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import UserError
from .columns import plain

SUFFIXES = {".csv", ".tsv", ".jsonl", ".txt"}  # and `.json`, if it is named: in a folder, that is seldom a table
csv.field_size_limit(max(csv.field_size_limit(), 2**27))  # a cell may hold a whole document
# A whole cell in quotes. One with both tabs and line breaks is more likely two rows with a stray quote each.
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"(?:(?:[^"\t]|"")*+|(?:[^"\n]|"")*+)"(?![^\t\n])')
Table = dict[str, list[Any]]


def read_manifest(path: Path, text: str, known: set[str], check: Callable[[list[str]], Any]) -> tuple[Table, list[int]]:
    """The columns, and the line that each row starts on. The header is found by `known` names, and given to `check`."""
    if not text.strip():
        raise UserError(f"{path} is empty")
    if path.suffix.lower() == ".json" and text.lstrip().startswith("["):
        return _json_list(path, text)
    return _json_lines(path, text) if ".json" in path.suffix.lower() else _delimited(path, text, known, check)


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


def as_table(rows: list[dict[str, Any]]) -> Table:
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}


def _delimited(path: Path, text: str, known: set[str], check: Callable[[list[str]], Any]) -> tuple[Table, list[int]]:
    lines = list(io.StringIO(text))
    top, delimiter, header = _header(lines, known)
    check(header)
    body = lines[top + 1 :]
    # Spreadsheets quote tab-separated cells that hold quotes; corpora such as Common Voice leave them bare.
    quoted = delimiter != "\t" or '"' not in _QUOTED_CELL.sub("", "".join(body))
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(body, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    rows, number = {}, top + 2
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells[len(header) :]):
                raise csv.Error("more cells than the header has")
            if any(cells) and cells[: len(header)] != header:
                rows[number] = cells + [""] * len(header)
            number = top + 2 + reader.line_num
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: {error}; put quotes around a whole cell that holds {delimiter!r}"
        ) from None
    return {name: [row[i] for row in rows.values()] for i, name in enumerate(header)}, list(rows)


def _header(lines: list[str], known: set[str]) -> tuple[int, str, list[str]]:
    """The early line and separator that give the most known column names, or failing that the most cells."""
    candidates = []
    for top, line in islice(((i, line) for i, line in enumerate(lines) if line.strip()), 20):
        for delimiter in ",\t;|":
            cells = [
                cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            ]
            while cells and not cells[-1]:
                cells.pop()
            rank = len(known & set(map(plain, cells))), len(cells) > 1, -top, len(cells)
            candidates.append((rank, (top, delimiter, cells)))
    return max(candidates, key=lambda candidate: candidate[0])[1]
