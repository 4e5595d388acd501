"""Which part of its recording each row of a table means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...errors import BadInput, UserError
from ..cells import cell_text, file_name
from ..indexing.measuring import Measurements
from ..items import Item
from ..readers.listing import Listing
from ..readers.manifests import as_table
from .channels import Channels
from .time_headers import TIME_NAMES, UNITS, header_words, possible_time_columns
from .times import RENAME, Span, Times

SAME_LENGTH = 0.1  # seconds by which a clip may differ from the span that it was cut from
ROUNDING = 1  # seconds by which times may lie beyond their recording
UTTERANCE_SECONDS = 5  # up to here, several transcripts of a clip are versions of one sentence, and not its parts
SAMPLE = 20  # rows that show whether two columns hold times
NAME_THE_TIMES = "name its times with --start_column and --end_column"
_NUMERIC = re.compile(r"\d[\d.,:]*( ?(-|–|-->) ?\d[\d.,:]*)? ?[a-z]{0,3}")  # a number, a time or a range of those
_TIME_WORDS = {"time", "timestamp", "from", "position", *UNITS}.union(*TIME_NAMES.values())
_COUNTER_WORDS = {"id", "index", "idx", "unnamed", "row", "score", "confidence"}


class Clips:
    """Makes the item of each row of a table of recordings. `outline` has each row's path, if it is a file."""

    def __init__(
        self, source: str, listing: Listing, outline: Sequence[Any], measurements: Measurements, channel: int | None
    ) -> None:
        self.source, self.listing, self.outline, self.measurements = source, listing, outline, measurements
        self.texts, self.speakers = listing.cells.get("text"), listing.cells.get("speaker")
        self.times = Times(source, listing)
        self.channels = Channels(listing, channel, measurements)
        self.cut_up: dict[int, Span] = {}  # of the rows that share their recording with rows that have other times
        self.faults: dict[int, str] = {}
        for rows in self._rows_by_recording():
            self._compare(rows)
        if not self.times.are_complete and not listing.passing:
            self._refuse_unread_spans()
        if len(self.faults) > len(outline) / 2 and not listing.passing:
            row, reason = next(iter(self.faults.items()))
            raise UserError(f"{source}, {listing.place(row)}: {reason}")
        self.embedded_are_cut = self._embedded_are_cut()

    def item(self, row: int, name: str, label: Any) -> Item:
        """Raises `BadInput` for a row that cannot be used."""
        found = self.measurements[row]
        if not found.seconds:
            raise BadInput("no samples")
        if row in self.faults:
            raise BadInput(self.faults[row])
        start, size = None, found.seconds
        if self.times.columns and not (self.embedded_are_cut and self._is_lone_embedded(row)):
            span = self.cut_up.get(row) or self.times.span(row, found.rate)
            start, size = _locate(span, found.seconds, row in self.cut_up)
        text, speaker = _text(self.texts, row), _speaker(_text(self.speakers, row))
        channel = self.channels.channel(row, found.channels)
        return Item(row, name, size, text, speaker, label, start, channel, found.checksum, found.seekable)

    def _rows_by_recording(self) -> Iterator[list[int]]:
        """The rows of each recording that has more than one. A copy under another name is another recording."""
        _, contents, counts = np.unique(self.measurements.column("checksum"), return_inverse=True, return_counts=True)
        recordings = defaultdict(list)
        for row in np.flatnonzero(counts[contents] > 1).tolist():
            cell = self.outline[row]
            which = self.measurements.files.item(row) if isinstance(cell, str) else file_name(cell)
            recordings[contents.item(row), which].append(row)
        return (rows for rows in recordings.values() if len(rows) > 1)

    def _compare(self, rows: list[int]) -> None:
        """Notes how the rows of one recording share it."""
        spans, untimed = {}, defaultdict(list)
        for row in rows:
            with suppress(BadInput):  # `item` reports it
                found = self.measurements[row]
                spans[row] = self.times.span(row, found.rate) if self.times.are_complete else Span()
                if spans[row] == Span():
                    untimed[self.channels.channel(row, found.channels)].append(row)
        if len(set(spans.values())) > 1:
            self.cut_up.update(spans)
            last_start = max(span.start or 0 for span in spans.values())
            for row, span in spans.items():
                if span.end is None and span.start != last_start:
                    self.faults[row] = "it has no end, though other rows have parts of its recording"
            return
        for alike in untimed.values():
            self._refuse_unread_times(alike)
            transcripts = {" ".join(_text(self.texts, row).split()) for row in alike}
            if len(transcripts - {""}) > 1 and self.measurements[alike[0]].seconds > UTTERANCE_SECONDS:
                reason = f"other rows give its recording other transcripts; keep one, or {NAME_THE_TIMES}"
                self.faults |= dict.fromkeys(alike, reason)

    def _refuse_unread_spans(self) -> None:
        """Columns such as `call_start` and `call_end` must not be passed over if they mark parts of the recordings."""
        readable = np.flatnonzero(self.measurements.column("seconds"))
        spread = readable[:: len(readable) // SAMPLE + 1].tolist()
        rows = [row for row in spread if not self._is_lone_embedded(row)]
        sample = as_table([self.listing.whole_row(row) for row in rows])
        for start, end in possible_time_columns(list(sample)):
            pair = Listing({"start": sample[start], "end": sample[end]}, str, headers={"start": start, "end": end})
            if self._marks_parts(pair, rows):
                raise UserError(
                    f"{self.source}: {start!r} and {end!r} seem to mark a part of each recording; {NAME_THE_TIMES}, "
                    "or remove those columns if they are no times"
                )

    def _marks_parts(self, pair: Listing, rows: list[int]) -> bool:
        """Whether the two columns, read as times, fit the recordings of those rows and leave some of them out."""
        starts = []
        try:
            times = Times(self.source, pair)
            for place, row in enumerate(rows):
                found = self.measurements[row]
                starts.append(_locate(times.span(place, found.rate), found.seconds, is_cut_up=False)[0])
        except UserError:
            return False
        return any(start is not None for start in starts)

    def _refuse_unread_times(self, rows: list[int]) -> None:
        """Rows that would each get all of one recording must not differ in columns that look like times."""
        if len(rows) < 2:
            return
        understood = {header for role, header in self.listing.headers.items() if role not in TIME_NAMES}
        first, last = self.listing.whole_row(rows[0]), self.listing.whole_row(rows[-1])
        numeric, telling = [], False
        for header in [header for header in first if header not in understood]:
            cells, words = {str(first[header]).strip(), str(last.get(header)).strip()}, set(header_words(header))
            if len(cells) > 1 and all(map(_NUMERIC.fullmatch, cells)) and words and not words & _COUNTER_WORDS:
                numeric.append(header)
                telling = telling or bool(words & _TIME_WORDS) or not all(map(_is_number, cells))
        if telling or len(numeric) > 1:
            raise UserError(
                f"{self.source}, {self.listing.place(rows[0])}: its recording has several rows, which differ in "
                f"{' and '.join(map(repr, numeric))}; {NAME_THE_TIMES}, or remove those columns if they are no times"
            )

    def _is_lone_embedded(self, row: int) -> bool:
        cell = self.outline[row]
        is_file = isinstance(cell, str) or (isinstance(cell, dict) and cell.keys() == {"path"})
        return not is_file and row not in self.cut_up

    def _embedded_are_cut(self) -> bool:
        """A data set that embeds its clips has usually cut them, with some margin. Then not all its times fit them."""
        if not self.times.columns or self.listing.start_is_named:
            return False
        for row in filter(self._is_lone_embedded, range(len(self.outline))):
            try:
                found = self.measurements[row]
                span = self.times.span(row, found.rate)
            except BadInput:
                continue
            if max(span.start or 0, span.end or 0) > found.seconds + ROUNDING:
                return True
        return False


def _locate(span: Span, recording: float, is_cut_up: bool) -> tuple[float | None, float]:
    """The start and length of a span in a recording of that many seconds. The start is None for all of it."""
    start = span.start or 0.0
    if span.end is None and not start:
        return None, recording
    end = recording if span.end is None else span.end
    is_beyond = start >= recording or end > recording + ROUNDING
    # A file that is as long as its one span is cut already, and the times say where from.
    tolerance = ROUNDING if is_beyond else SAME_LENGTH
    is_whole = span.end is not None and abs(end - start - recording) <= tolerance
    if (is_whole and not is_cut_up) or (not start and end >= recording - 1e-9 and not is_beyond):
        return None, recording
    if is_beyond:
        raise BadInput(f"its times lie beyond its recording; name their unit in the header if not seconds, or {RENAME}")
    return start, min(end, recording) - start


def _text(column: Sequence[Any] | None, row: int) -> str:
    return "" if column is None else cell_text(column[row])


def _speaker(name: str) -> str:
    """The same however it was typed, so that one person is not held out as another."""
    return unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".")


def _is_number(text: str) -> bool:
    return text.replace(".", "", 1).replace(",", "", 1).isdecimal()
