"""Reading users' text, and writing that a kill cannot leave half done."""

import codecs
import io
import json
import logging
import math
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from .errors import BadInput, UserError

logger = logging.getLogger(__name__)


def require_unused(folder: Path) -> None:
    """What a killed `new_folder` left behind does not count."""
    if folder.exists() and (not folder.is_dir() or set(os.listdir(folder)) - {".new.partial"}):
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
    """A folder to fill, whose files appear in `folder` only once all are written. `folder` is new or empty."""
    folder = folder.resolve()
    if not folder.is_dir():
        with staging(folder) as scratch:
            yield scratch
            scratch.replace(folder)
        return
    # One that exists stays itself: it may be a shell's working folder, or a mount point.
    with staging(folder / "new") as scratch:
        yield scratch
        for entry in sorted(scratch.iterdir(), key=lambda entry: entry.name == "config.json"):
            entry.replace(folder / entry.name)


def cache_folder(kind: str) -> Path:
    """Where to keep what can be computed again. If the user's cache is read-only, it lasts as long as the process."""
    from huggingface_hub import cached_assets_path

    with suppress(OSError):
        folder = cached_assets_path("hf-d2v", subfolder=kind)
        if os.access(folder, os.W_OK):
            return folder
    return Path(_temporary_cache(kind).name)


@cache
def _temporary_cache(kind: str) -> tempfile.TemporaryDirectory[str]:
    logger.warning("The cache cannot be written, so %s are not kept; set HF_HOME to a folder that can.", kind)
    return tempfile.TemporaryDirectory(prefix="hf-d2v-")


def encoding_of(start: bytes) -> str:
    """The encoding that the byte order mark at the `start` of a text names. Text without one is UTF-8."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig"


@contextmanager
def open_text(path: Path | str, errors: str = "strict") -> Iterator[TextIO]:
    """A user's text file, in which every kind of line end reads as a line feed."""
    not_text = BadInput(f"{path} is not UTF-8 text; save it as UTF-8", "not UTF-8 text")
    with open(path, "rb") as binary, io.TextIOWrapper(binary, encoding_of(binary.peek(4)), errors) as file:
        if file.encoding == "utf-8-sig" and b"\0" in binary.peek(4)[:4]:  # as in UTF-16 without its mark
            raise not_text
        try:
            yield file
        except UnicodeDecodeError:
            raise not_text from None


def read_text(path: Path | str) -> str:
    with open_text(path) as file:
        text = file.read()
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadInput(f"{path}, line {line} has a NUL character; remove it, or save the file as UTF-8", "not text")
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
    scratch.write_text(text, encoding="utf-8", errors="backslashreplace")  # a file's name need not be UTF-8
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
