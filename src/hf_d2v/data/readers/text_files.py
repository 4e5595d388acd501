"""Plain text files as rows: a line each, or a whole file each."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple, TextIO

from ...errors import BadInput
from ...files import open_text, read_text
from ..skips import Skip

BLOCK = 2**18  # characters read at once


def skip_for(file: str, error: BadInput | OSError) -> Skip:
    return Skip(file, error.reason if isinstance(error, BadInput) else str(error.strerror).lower())


def read_each(files: Sequence[str]) -> tuple[dict[str, str], list[Skip]]:
    """The text of each file that can be read, and what is wrong with the others."""
    texts, skipped = {}, []
    for file in files:
        try:
            texts[file] = read_text(file)
        except (BadInput, OSError) as error:
            skipped.append(skip_for(file, error))
    return texts, skipped


class _Block(NamedTuple):
    file: str
    position: int  # for `seek`
    first_line: int  # within the file, from 0


def _next_lines(file: TextIO) -> list[str]:
    text = file.read(BLOCK) + file.readline()
    return text.removesuffix("\n").split("\n") if text else []


class TextLines:
    """The lines of text files as one column. They stay on disk; only where each block of them starts is in memory."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._first_rows = [0]  # of each block, and then the count of all rows
        self._latest: tuple[int, list[str]] = (-1, [])

    def add(self, path: str) -> None:
        """Appends the lines of a file, or none of them if it cannot be read to its end."""
        blocks, ends, count = [], [], 0
        with open_text(path) as file:
            position = file.tell()
            while lines := _next_lines(file):
                blocks.append(_Block(path, position, count))
                position, count = file.tell(), count + len(lines)
                ends.append(len(self) + count)
        self._blocks += blocks
        self._first_rows += ends

    def __len__(self) -> int:
        return self._first_rows[-1]

    def _find(self, row: int) -> tuple[int, int]:
        """The block of a row, and its place in it."""
        block = bisect_right(self._first_rows, row) - 1
        return block, row - self._first_rows[block]

    def _read(self, block: int) -> list[str]:
        if self._latest[0] != block:
            with open_text(self._blocks[block].file) as file:
                file.seek(self._blocks[block].position)
                self._latest = block, _next_lines(file)
        return self._latest[1]

    def __getitem__(self, rows: int | slice) -> str | list[str]:
        if isinstance(rows, int):
            block, offset = self._find(rows)
            return self._read(block)[offset]
        start, stop, _ = rows.indices(len(self))
        lines: list[str] = []
        while start + len(lines) < stop:
            block, offset = self._find(start + len(lines))
            more = self._read(block)[offset : offset + stop - start - len(lines)]
            if not more:
                raise BadInput(f"{self._blocks[block].file} changed while it was being read")
            lines += more
        return lines

    def place(self, row: int) -> str:
        block, offset = self._find(row)
        file, _, first_line = self._blocks[block]
        line = f"line {first_line + offset + 1}"
        return line if self._blocks[0].file == self._blocks[-1].file else f"{file}, {line}"
