"""Which part of its recording each row of a table means."""

import logging
import re
from typing import Any

from ..errors import BadInput
from .cells import file_name
from .corpus import Item
from .listing import Listing

logger = logging.getLogger(__name__)


class Clips:
    """`seconds` has the length of each row's recording, or what is wrong with it."""

    def __init__(self, source: str, listing: Listing, seconds: list[Any]) -> None:
        self.source, self.seconds, self.start_is_named = source, seconds, listing.start_is_named
        self.warned = listing.passing and not listing.shards  # a stream warns with its first rows

    def measure(self, item: Item, cell: Any, other: dict[str, Any]) -> Item:
        is_file, recording = isinstance(cell, str), self.seconds[item.row]
        if isinstance(recording, BadInput) or not recording:
            raise BadInput(recording.reason if recording else "no samples")
        text, speaker = ("" if other.get(role) is None else str(other[role]) for role in ("text", "speaker"))
        item = item._replace(size=recording, text=text, speaker=speaker.strip().casefold())
        if "start" not in other and "end" not in other:
            return item
        try:
            span = _span(other, recording)
        except BadInput:
            if is_file or self.start_is_named:
                raise
            return item
        if span and not (is_file or self.start_is_named):
            if not self.warned:
                logger.warning("The audio of %s is embedded, so its times apply only with --start_column.", self.source)
            self.warned, span = True, None
        # The parts of one recording are as alike as the clips of one speaker.
        return item._replace(start=span[0], size=span[1], speaker=item.speaker or file_name(cell)) if span else item


def _span(cells: dict[str, Any], recording: float) -> tuple[float, float] | None:
    """Start and length, or None for all of the recording."""
    start, end = _seconds(cells.get("start")), _seconds(cells.get("end"))
    if end is None and start is not None and (length := _seconds(cells.get("duration"))):
        end = start + length
    start = start or 0.0
    if end is not None and end <= start:
        raise BadInput("its end is not after its start")
    # A file that is no longer than its span is cut already, and the times say where from.
    if not start if end is None else (end - start) / 2 <= recording <= end - start + 0.1:
        return None
    if start >= recording or (end or 0) > recording + 1:
        raise BadInput("its times lie beyond its recording; they must be in seconds")
    return start, min(end or recording, recording) - start


def _seconds(cell: Any) -> float | None:
    """From a number, or from hours, minutes and seconds with colons. A comma may be the decimal sign."""
    if not (text := "" if cell is None else str(cell).strip().replace(",", ".")):
        return None
    if not re.fullmatch(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
        raise BadInput("its start, end or duration is not a time")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))
