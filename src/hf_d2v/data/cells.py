"""Files as a table gives them: a path, the bytes, a `datasets` cell with either, or a place in an archive."""

import io
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..errors import BadInput


class Segment(NamedTuple):
    """A stretch or a channel of a recording, which `load_audio` takes in place of the recording."""

    source: Any
    start: float = 0
    seconds: float = math.inf
    channel: int | None = None


def file_name(source: Any) -> str:
    """Empty if it has none."""
    if isinstance(source, Segment):
        source = source.source
    name = source.get("path") if isinstance(source, Mapping) else source
    return str(name) if isinstance(name, str | os.PathLike) else ""


def open_cell(source: Any, kind: str) -> Any:
    """A path or a file object."""
    if isinstance(source, Mapping) and "archive" in source:
        with open(source["archive"][0], "rb") as file:
            file.seek(source["archive"][1])
            return io.BytesIO(file.read(source["size"]))
    if isinstance(source, Mapping):
        source = source.get("bytes") or source.get("path")
    if not isinstance(source, bytes | str | os.PathLike) or not source:
        raise BadInput(f"no {kind} is given")
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if os.path.getsize(source) == 0:
        raise BadInput("the file is empty")
    # Absolute, so that FFmpeg cannot take a file's name for a URL.
    return os.path.abspath(source)


@contextmanager
def explained(source: Any, kind: str) -> Iterator[None]:
    """Puts the file's name in front of whatever goes wrong with it."""
    try:
        yield
    except (OSError, BadInput) as error:
        reason = error.reason if isinstance(error, BadInput) else str(error.strerror).lower()
        raise BadInput(f"{file_name(source) or kind}: {reason}", reason) from None
