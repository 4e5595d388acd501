"""The ways in which well-known corpora and tools list their files: fairseq, LibriSpeech, a folder a class."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from ...errors import BadInput, MissingColumn, UserError
from ...files import read_text
from ..skips import Skip
from ..splits.split_names import is_unmistakable
from .paths import Locator
from .text_files import skip_for

_FAIRSEQ_ROW = re.compile(r'"?([^\t"]+\.[A-Za-z]\w*)"?\s*[\t,;]\s*"?\d[\d.,Ee+\s]*"?[\s,;]*')
_LIBRISPEECH = re.compile(r"[/\\](\d+)[/\\](\d+)[/\\]\1-\2-\d+\.\w+$")


def fairseq_manifest(path: Path, text: str) -> tuple[dict[str, list[Any]], list[int], str] | None:
    """A root folder, then rows of a path and a count of samples. Transcripts are in a `.wrd` or `.ltr` beside it.

    Gives the columns, the line of each row and the root, or None if `text` is another kind of table.
    """
    head = [line for line in text[:100_000].split("\n") if line.strip(" \t,;")][:20]
    top = next((i for i, line in enumerate(head) if _FAIRSEQ_ROW.fullmatch(line)), 0)
    root = _fairseq_root(head[:top])
    if not root:
        return None
    files = []
    rows = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;")][top:]
    for number, line in rows:
        if not (match := _FAIRSEQ_ROW.fullmatch(line)):
            raise UserError(f"{path}, line {number}: a row of a fairseq manifest is a path, a tab and a number")
        files.append(match[1].strip())
    table: dict[str, list[Any]] = {"path": files}
    if labels := next(filter(Path.exists, map(path.with_suffix, (".wrd", ".ltr"))), None):
        lines = read_text(labels).removesuffix("\n").split("\n")
        if len(lines) < len(files) or any(map(str.strip, lines[len(files) :])):
            raise UserError(f"{labels} must have one line for each of the {len(files)} files of {path}")
        spelled = labels.suffix == ".ltr"
        table["text"] = [(x.replace(" ", "").replace("|", " ") if spelled else x).strip() for x in lines[: len(files)]]
    return table, [number for number, _ in rows], root


def _fairseq_root(lines: list[str]) -> str | None:
    """The one of the lines above the rows that names a folder; the others are titles. None if they end in a header."""
    names = [os.path.expanduser(line.strip(' \t,;"')) for line in lines]
    if not names or (re.search("[\t,;|]", names[-1]) and not os.path.isdir(names[-1])):
        return None
    return next((name for name in reversed(names) if os.path.isabs(name) and os.path.isdir(name)), names[-1])


def transcripts(files: list[str]) -> tuple[dict[str, str | None], list[Skip]]:
    """From a `.txt` beside each recording, or from LibriSpeech's `.trans.txt` in its folder.

    A recording whose transcript cannot be read is skipped.
    """
    stored = Locator("").as_stored

    @cache
    def listed(folder: str) -> dict[str, str]:
        lines = (line for path in Path(folder).glob("[!.]*.trans.txt") for line in read_text(path).splitlines())
        return dict(pair for line in lines if len(pair := line.split(maxsplit=1)) == 2)

    texts, skipped = {}, []
    for file in files:
        stem = os.path.splitext(file)[0]
        beside = stored(f"{stem}.txt") or stored(f"{stem}.TXT")
        try:
            texts[file] = read_text(beside) if beside else listed(os.path.dirname(stem)).get(os.path.basename(stem))
        except (BadInput, OSError) as error:
            skipped.append(skip_for(beside or f"the transcript of {file}", error))
    return texts, skipped


def folder_labels(files: list[str], source: Path) -> list[str | None]:
    """The name of each file's class: its folder at the first depth at which the files part ways."""
    folders = {folder: Path(folder).absolute().parts for folder in set(map(os.path.dirname, files))}
    inner = set(folders.values()) - {source.absolute().parts}
    depth = len(Path(os.path.commonpath([Path(*parts) for parts in inner])).parts) if inner else 0
    if inner and all(len(parts) > depth + 1 and is_unmistakable(parts[depth]) for parts in inner):
        depth += 1  # several splits are read together
    elif _have_classes_within_splits([parts[depth:] for parts in inner]):
        depth += 2
    labels = {folder: parts[depth] if 0 < depth < len(parts) else None for folder, parts in folders.items()}
    if not any(labels.values()):
        raise MissingColumn(
            f"{source} has no labels; give a table with a label column, or put the files in a folder for each class, "
            "of which there must be two or more"
        )
    return [labels[os.path.dirname(file)] for file in files]


def _have_classes_within_splits(folders: list[tuple[str, ...]]) -> bool:
    """True of `en/train/dog` and `fr/train/dog` beside their `cat`, and not of `dog/train/1` and `cat/train/2`."""
    if not all(len(parts) > 2 and is_unmistakable(parts[1]) for parts in folders):
        return False
    names = {parts[2] for parts in folders}
    pairs = {(parts[0], parts[2]) for parts in folders}
    return len(pairs) > len(names) > 1


def speakers(files: list[str]) -> list[str]:
    """Where the files are named as LibriSpeech's are: `speaker/chapter/speaker-chapter-number`."""
    return [match[1] if (match := _LIBRISPEECH.search(file)) else "" for file in files]
