"""The ways in which well-known corpora and tools list their files: fairseq and LibriSpeech."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..files import read_text

_FAIRSEQ_ROW = re.compile(r'"?([^\t"]+\.[A-Za-z]\w*)"?\s*[\t,;]\s*"?\d[\d.,Ee+\s]*"?[\s,;]*')
_LIBRISPEECH = re.compile(r"[/\\](\d+)[/\\](\d+)[/\\]\1-\2-\d+\.\w+$")


def fairseq_manifest(path: Path, text: str) -> tuple[dict[str, list[Any]], list[int]] | None:
    """A root folder, then rows of a path and a count of samples. Transcripts are in a `.wrd` or `.ltr` beside it."""
    head = [line for line in text[:100_000].split("\n") if line.strip(" \t,;")][:20]
    top = next((i for i, line in enumerate(head) if _FAIRSEQ_ROW.fullmatch(line)), 0)
    root, files = os.path.expanduser(head[top - 1].strip(' \t,;"')) if top else "", []
    if not root or (re.search("[\t,;|]", root) and not os.path.isdir(root)):  # that is a table's header
        return None
    rows = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;")][top:]
    for number, line in rows:
        if not (match := _FAIRSEQ_ROW.fullmatch(line)):
            raise UserError(f"{path}, line {number}: a row of a fairseq manifest is a path, a tab and a number")
        files.append(match[1].strip())
    table: dict[str, list[Any]] = {"root": [root], "path": files}
    if labels := next(filter(Path.exists, map(path.with_suffix, (".wrd", ".ltr"))), None):
        lines = read_text(labels).removesuffix("\n").split("\n")
        if len(lines) < len(files) or any(map(str.strip, lines[len(files) :])):
            raise UserError(f"{labels} must have one line for each of the {len(files)} files of {path}")
        spelled = labels.suffix == ".ltr"
        table["text"] = [(x.replace(" ", "").replace("|", " ") if spelled else x).strip() for x in lines[: len(files)]]
    return table, [number for number, _ in rows]


def transcripts(files: list[str]) -> list[str | None]:
    """From a `.txt` beside each recording, or from LibriSpeech's `.trans.txt` in its folder."""

    @cache
    def listed(folder: str) -> dict[str, str]:
        lines = (line for path in Path(folder).glob("[!.]*.trans.txt") for line in read_text(path).splitlines())
        return dict(pair for line in lines if len(pair := line.split(maxsplit=1)) == 2)

    def transcript(file: str) -> str | None:
        folder, name = os.path.split(stem := os.path.splitext(file)[0])
        note = next(filter(os.path.exists, (f"{stem}.txt", f"{stem}.TXT")), None)
        return read_text(Path(note)) if note else listed(folder).get(name)

    return list(map(transcript, files))


def speakers(files: list[str]) -> list[str]:
    """Where the files are named as LibriSpeech's are: `speaker/chapter/speaker-chapter-number`."""
    return [match[1] if (match := _LIBRISPEECH.search(file)) else "" for file in files]
