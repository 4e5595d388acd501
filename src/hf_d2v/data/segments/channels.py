"""Which channel of its recording each row of a table means."""

import re
from typing import Any

from ...errors import BadInput
from ..audio.waveforms import check_channel
from ..columns import USUAL_NAMES, plain
from ..indexing.measuring import Measurements
from ..readers.listing import Listing

SIDES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}
MIXED = {"", "nan", "average", "mix", "mono", "stereo", "both", "all"}
RAVEN_START = "begin_time_(s)"


class Channels:
    """`chosen` is the user's channel for all rows, and wins over the table's column."""

    def __init__(self, listing: Listing, chosen: int | None, measurements: Measurements) -> None:
        self.chosen = chosen
        self.cells = [_word(cell) for cell in listing.cells.get("channel", ())]
        was_found = plain(listing.headers.get("channel", "")) in USUAL_NAMES["channel"]  # and not named by the user
        counts = measurements.column("channels")
        are_counts = "start" not in listing.cells and _are_counts(self.cells, counts.tolist())
        if was_found and (are_counts or _describes_recordings(self.cells, measurements)):
            self.cells = []
        words, most_channels = set(self.cells), counts.max(initial=0)
        # Raven counts from 1, and so must a table that has both 1 and the number of channels, but no 0.
        is_raven = plain(listing.headers.get("start", "")) == RAVEN_START
        self.first = 1 if is_raven or ({"1", str(most_channels)} <= words and "0" not in words) else 0

    def channel(self, row: int, count: int) -> int | None:
        """Counted from 0, or None for a mix. `count` is the number of channels that the row's recording has."""
        if self.chosen is not None:
            check_channel(self.chosen, count)
            return self.chosen
        if not self.cells or count == 1 or self.cells[row] in MIXED:  # a mono clip's cell says where it was cut from
            return None
        word = self.cells[row]
        if word not in SIDES and not word.isdecimal():
            raise BadInput("its channel is not a number, A, B, left or right")
        channel = SIDES[word] if word in SIDES else int(word) - self.first
        check_channel(channel, count)
        return channel


def _are_counts(cells: list[str], counts: list[int]) -> bool:
    """Whether the column says how many channels each recording has. One that could not be read has a count of 0."""
    return all(cell == str(count) for cell, count in zip(cells, counts, strict=False) if count)


def _describes_recordings(cells: list[str], measurements: Measurements) -> bool:
    """Whether the column holds names, one for each recording, such as that of the station which broadcast it."""
    if any(cell in SIDES or cell.removeprefix("ch").isdecimal() for cell in set(cells)):
        return False
    recordings = measurements.column("checksum").tolist()
    pairs = {(recording, cell) for recording, cell in zip(recordings, cells, strict=True) if recording}
    return len(pairs) == len(set(recordings) - {0})


def _word(cell: Any) -> str:
    """`1.0` and `[1]` are `1`."""
    text = "" if cell is None else str(cell).strip("[] ").casefold()
    return re.sub(r"\.0*$", "", text)
