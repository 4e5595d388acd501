"""Reading users' text, and writing that a kill cannot leave half done."""

import json
import math
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import UserError


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists and is not an empty folder; choose another")


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """An empty scratch folder on the same disk as `folder`, removed afterwards."""
    scratch = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A folder to fill, which appears under its real name only once it is whole."""
    with staging(folder.resolve()) as scratch:
        yield scratch
        scratch.replace(folder.resolve())


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


def checksum(*paths: Path) -> int:
    total = 0
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(2**22):
                total = zlib.crc32(chunk, total)
    return total


def flush(path: Path) -> None:
    """A machine that is taken away loses what is only in its memory. Windows has no such call for folders."""
    if os.name == "posix" or path.is_file():
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    scratch = path.with_name(f".{path.name}.partial")
    scratch.write_text(text, encoding="utf-8")
    flush(scratch)
    scratch.replace(path)


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Of one of our logs, which may be absent, or have a line that a kill cut short."""
    lines = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            lines.append(json.loads(line))
    return lines


def append_json(path: Path, record: dict[str, Any]) -> None:
    """JSON has no NaN or infinity, so those become null."""
    record = {key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in record.items()}
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(record) + "\n")
