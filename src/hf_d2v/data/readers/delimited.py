"""CSV and TSV tables, as people and spreadsheets save them. Every cell is read as text."""

import csv
import io
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import MissingColumn, UserError
from ..columns import plain

logger = logging.getLogger(__name__)
csv.field_size_limit(max(csv.field_size_limit(), 2**27))  # a cell may hold a whole document
# A whole cell in quotes. One with both tabs and line breaks is more likely two rows with a stray quote each.
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"(?:(?:[^"\t]|"")*+|(?:[^"\n]|"")*+)"(?![^\t\n])')
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|summe|gesamt|totale|totaal|итого|合计|合計|합계):?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+\d\s.,:'eE]*")


class Header(NamedTuple):
    top: int  # the lines above it
    delimiter: str
    names: list[str]
    width: int  # with the empty cells at its end


class Row(NamedTuple):
    line: int  # where it starts, from 1
    lines: int
    cells: tuple[str, ...]


def read_delimited(
    path: Path, text: str, known: set[str], check: Callable[[list[str]], Any]
) -> tuple[dict[str, list[Any]], list[int]]:
    """The columns, and the line that each row starts on. The header is found by `known` names, and given to `check`."""
    lines = list(io.StringIO(text))
    header = find_header(lines, known)
    try:
        check(header.names)
    except MissingColumn as error:
        if known.isdisjoint(map(plain, header.names)):
            raise MissingColumn(f"{error}, or add a first row with the columns' names if it has none") from None
        raise
    rows = list(_rows(path, lines, header))
    _refuse_joined_rows(path, lines, header, rows)
    _refuse_cut_cells(path, lines, header, rows)
    if len(rows) > 1 and _is_total(rows[-1].cells):
        total = rows.pop()
        logger.warning("Line %d of %s is a total, and is left out.", total.line, path)
    columns = {
        name: [row.cells[i] if i < len(row.cells) else "" for row in rows] for i, name in enumerate(header.names)
    }
    return columns, [row.line for row in rows]


def find_header(lines: Sequence[str], known: set[str]) -> Header:
    """The early line and separator that give the most known column names, or failing that the most cells."""
    candidates = []
    for index, line in islice(((i, line) for i, line in enumerate(lines) if line.strip()), 20):
        for delimiter in "\t,;|":  # a lone column has no separator, and then commas are part of its cells
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            names = [cell.strip() for cell in cells]
            while names and not names[-1]:
                names.pop()
            rank = len(known & set(map(plain, names))), len(names) > 1, -index, len(names)
            candidates.append((rank, Header(index, delimiter, names, len(cells))))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _rows(path: Path, lines: list[str], header: Header) -> Iterator[Row]:
    """Without empty rows, repeats of the header, and the end of a Markdown code fence."""
    body = lines[header.top + 1 :]
    # Spreadsheets quote tab-separated cells that hold quotes; corpora such as Common Voice leave them bare.
    is_quoted = header.delimiter != "\t" or '"' not in _QUOTED_CELL.sub("", "".join(body))
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    reader = csv.reader(body, delimiter=header.delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    line, names = header.top + 2, tuple(header.names)
    try:
        for written in reader:
            cells = tuple(map(str.strip, written))
            next_line = header.top + 2 + reader.line_num
            if any(cells) and cells[: len(names)] != names and cells != ("```",):
                yield Row(line, next_line - line, cells)
            line = next_line
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: {error}; put quotes around a whole cell, and double those within it"
        ) from None


def _has_spaced_header(lines: list[str], header: Header) -> bool:
    return f"{header.delimiter} " in lines[header.top]


def _refuse_joined_rows(path: Path, lines: list[str], header: Header, rows: list[Row]) -> None:
    """Two stray quotes make one cell of all that is between them. Each of its lines then looks like a whole row."""
    # In a text, a comma is followed by a space or ends the line.
    separator = re.escape(header.delimiter) + ("" if _has_spaced_header(lines, header) else r"(?=\S)")

    def is_joined(row: Row) -> bool:
        needed = max(1, sum(map(bool, row.cells)) - 1)
        own_lines = filter(str.strip, lines[row.line - 1 : row.line - 1 + row.lines])
        return all(len(re.findall(separator, line)) >= needed for line in own_lines)

    long_rows = [row for row in rows if row.lines > 1]
    joined = [row for row in long_rows if is_joined(row)]
    # A table in which most line breaks are plainly within cells was quoted by a program, and can be trusted.
    if joined and 2 * len(joined) >= len(long_rows):
        first = joined[0]
        raise UserError(
            f"{path}, line {first.line}: a quote opens here and closes on line {first.line + first.lines - 1}, which "
            "joins the rows between; put quotes around a whole cell, and double those within it"
        )


def _refuse_cut_cells(path: Path, lines: list[str], header: Header, rows: list[Row]) -> None:
    """A separator in a cell without quotes pushes the rest of the cell into the next column."""
    count = len(header.names)
    narrowest = min((len(row.cells) for row in rows), default=count)
    is_spaced = _has_spaced_header(lines, header)

    def is_cut(row: Row) -> bool:
        if any(row.cells[count:]):
            return True
        if len(row.cells) > max(header.width, narrowest) and row.cells[count - 1]:
            return True  # an empty last cell was pushed out of the table
        if len(row.cells) > narrowest and not is_spaced:  # other rows leave out their last cells
            line = lines[row.line - 1]
            return '"' not in line and f"{header.delimiter} {row.cells[-1]}" in line and bool(row.cells[-1])
        return False

    for row in filter(is_cut, rows):
        raise UserError(
            f"{path}, line {row.line}: more cells than the other rows or the header have; put quotes around a whole "
            f"cell that holds {header.delimiter!r}"
        )


def _is_total(cells: Sequence[str]) -> bool:
    first, *rest = filter(None, cells)
    return bool(_TOTAL.fullmatch(first)) and all(map(_FIGURE.fullmatch, rest))
