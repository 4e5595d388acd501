"""The cells of a table. A file is a path, the bytes, a `datasets` cell with either, or a place in an archive."""

import io
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

from ..errors import BadInput


class Segment(NamedTuple):
    """A stretch or a channel of a recording, which `load_audio` takes in place of the recording."""

    source: Any
    start: float = 0
    seconds: float = math.inf
    channel: int | None = None
    seekable: bool | None = None  # from the recording's measurement, if there is one

    def flattened(self) -> "Segment":
        """The same stretch counted from the recording itself, if `source` is another segment."""
        if not isinstance(self.source, Segment):
            return self
        outer = self.source.flattened()
        seconds = min(self.seconds, max(0, outer.seconds - self.start))
        channel = self.channel if outer.channel is None else outer.channel
        return outer._replace(start=outer.start + self.start, seconds=seconds, channel=channel)


class Measurement(NamedTuple):
    """What the index keeps of a file. For an image, that is only the checksum."""

    checksum: int
    seconds: float = 0  # as it decodes
    rate: int = 0
    channels: int = 0
    seekable: bool = False  # whether a span can be found by its timestamps


def file_name(source: Any) -> str:
    """Empty if it has none."""
    if isinstance(source, str):
        return source
    if isinstance(source, Segment):
        source = source.flattened().source
    name = source.get("path") if isinstance(source, Mapping) else source
    return str(name) if isinstance(name, str | os.PathLike) else ""


def cell_text(cell: Any) -> str:
    """Empty for a missing cell, which data frames write as NaN, and for a list or a record, which is no text."""
    if isinstance(cell, str):
        return cell
    is_missing = cell is None or (isinstance(cell, float) and math.isnan(cell))
    return "" if is_missing or isinstance(cell, list | dict) else str(cell)


def file_version(path: str) -> str:
    """Changes whenever the file does. Unpacking and copying may keep its time of modification, but not its `ctime`."""
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def open_cell(source: Any, kind: str) -> BinaryIO:
    """Opens the file for reading. `kind` is the word for it in an error."""
    if isinstance(source, Mapping) and "archive" in source:
        with open(source["archive"][0], "rb") as file:
            file.seek(source["archive"][1])
            return io.BytesIO(file.read(source["size"]))
    if isinstance(source, Mapping):
        source = source.get("bytes") or source.get("path")
    if source is not None and not isinstance(source, bytes | str | os.PathLike):
        raise BadInput(f"a {type(source).__name__} is not a path, a file's bytes or an array")
    if not source:
        raise BadInput(f"no {kind} is given")
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if os.path.getsize(source) == 0:
        raise BadInput("the file is empty")
    return open(source, "rb")


@contextmanager
def explained(source: Any, kind: str) -> Iterator[None]:
    """Puts the file's name in front of whatever goes wrong with it."""
    try:
        yield
    except (OSError, BadInput) as error:
        reason = error.reason if isinstance(error, BadInput) else str(error.strerror).lower()
        raise BadInput(f"{file_name(source) or kind}: {reason}", reason) from None
