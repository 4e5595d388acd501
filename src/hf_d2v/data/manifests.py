"""Tables that list recordings: CSV, TSV and JSON Lines. Every cell is read as text."""

import csv
import io
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..files import read_text

SUFFIXES = {".csv", ".tsv", ".jsonl", ".txt"}
USUAL_NAMES = {
    "audio": ["audio", "path", "file_name", "filename", "file", "audio_path", "audio_filepath", "wav", "wav_filename"],
    "text": ["text", "sentence", "transcription", "transcript", "normalized_text"],
    "speaker": ["speaker", "speaker_id", "client_id"],
}
# A whole cell in quotes. One with both tabs and line breaks is more likely two rows with a stray quote each.
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"(?:(?:[^"\t]|"")*+|(?:[^"\n]|"")*+)"(?![^\t\n])')
Table = dict[str, list[Any]]


@dataclass(frozen=True)
class Columns:
    """The user's names for the columns. Any that is not given is looked for under its usual names."""

    audio: str | None = None
    text: str | None = None
    speaker: str | None = None

    def find(self, role: str, names: Iterable[str]) -> str | None:
        wanted, names = getattr(self, role), list(names)
        for candidate in [wanted] if wanted else USUAL_NAMES[role]:
            if found := [name for name in names if _plain(name) == _plain(candidate)]:
                if len(found) > 1:
                    raise UserError(f"more than one column is called {candidate}; rename all but the {role} column")
                return found[0]
        return None

    def resolve(self, names: Iterable[str], source: Any, transcribed: bool) -> dict[str, str]:
        """The column of each role that the table has."""
        names = list(names)
        found = {role: name for role in USUAL_NAMES if (name := self.find(role, names))}
        for role in USUAL_NAMES:
            wanted = getattr(self, role)
            if role not in found and (wanted or role == "audio" or (role == "text" and transcribed)):
                missing = f"column {wanted!r}" if wanted else f"{role} column"
                raise UserError(f"{source} has no {missing}, only {names}; name one with --{role}_column")
        return found


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def read_manifest(path: Path, columns: Columns) -> tuple[Table, list[int]]:
    """The columns, and the line that each row starts on."""
    text = read_text(path)
    if not text.strip():
        raise UserError(f"{path} is empty")
    return _json_lines(path, text) if path.suffix.lower() == ".jsonl" else _delimited(path, text, columns)


def _json_lines(path: Path, text: str) -> tuple[Table, list[int]]:
    rows = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                rows[number] = {**json.loads(line, parse_int=str, parse_float=str)}
            except (ValueError, TypeError):
                raise UserError(f"{path}, line {number}: each line must be one JSON object") from None
    names = dict.fromkeys(name for row in rows.values() for name in row)
    return {name: [row.get(name) for row in rows.values()] for name in names}, list(rows)


def _delimited(path: Path, text: str, columns: Columns) -> tuple[Table, list[int]]:
    lines = list(io.StringIO(text))
    top, delimiter, header = _header(lines, columns)
    columns.resolve(header, path, transcribed=False)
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


def _header(lines: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The early line and separator that give the most known column names, or failing that the most cells."""
    candidates = []
    for top, line in islice(((i, line) for i, line in enumerate(lines) if line.strip()), 20):
        for delimiter in ",\t;|":
            cells = [
                cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            ]
            while cells and not cells[-1]:
                cells.pop()
            known = sum(columns.find(role, set(map(_plain, cells))) is not None for role in USUAL_NAMES)
            candidates.append(((known, len(cells) > 1, -top, len(cells)), (top, delimiter, cells)))
    return max(candidates, key=lambda candidate: candidate[0])[1]
