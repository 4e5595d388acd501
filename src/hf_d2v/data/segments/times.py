"""Reads a table's start and end times as seconds, and refuses those that can be read in two ways."""

import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...errors import BadInput, UserError
from ..readers.listing import Listing
from .time_headers import SAMPLES, TIME_NAMES, UNITS, has_unclear_unit, time_name, unit_of

_TIME = re.compile(r"(?P<parts>(?:\d+:){0,2}(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?) ?(?P<unit>[a-zμ]*)")
_THOUSANDS = {sign: re.compile(rf"[1-9]\d{{0,2}}(?:[{sign}]\d{{3}})+") for sign in ",."}
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '](?=\d{3}\b)")
_WHOLE_MINUTES = re.compile(r"\d+:\d\d:00")
RENAME = "rename columns that are not times in a recording"


class Span(NamedTuple):
    """In seconds. None where the row does not say."""

    start: float | None = None
    end: float | None = None


class Times:
    """The columns of a table that hold times. One decimal sign holds for them all."""

    def __init__(self, source: str, listing: Listing) -> None:
        roles = [role for role in TIME_NAMES if role in listing.cells]
        if not listing.start_is_named and _are_sender_and_recipient(listing):
            roles = []
        if "start" not in roles and "end" not in roles:
            roles = []  # a duration alone is that of the whole recording
        if "end" in roles and "duration" in roles and has_unclear_unit(listing.headers["duration"]):
            roles.remove("duration")
        self.columns = {role: list(map(_text, listing.cells[role])) for role in roles}
        self.units = {role: unit_of(listing.headers[role]) for role in roles}
        self.are_complete = "start" in roles and ("end" in roles or "duration" in roles)
        self._source, self._listing = source, listing
        for role in roles:
            if has_unclear_unit(listing.headers[role]):
                raise UserError(
                    f"{source}: the unit of {listing.headers[role]!r} is unclear; give times in seconds, and name "
                    "them with --start_column and --end_column"
                )
        self._decimal_sign = self._find_decimal_sign()
        self._refuse_whole_minutes()

    def span(self, row: int, rate: int) -> Span:
        """`rate` is that of the row's recording, for times in samples."""
        start, end = self._seconds("start", row, rate), self._seconds("end", row, rate)
        if end is None and "start" in self.columns:
            duration = self._seconds("duration", row, rate)
            end = (start or 0) + duration if duration else None
        offset = self._seconds("file_offset", row, rate)
        if offset is not None and start is not None and end is not None:
            start, end = offset, offset + end - start
        if end is not None and end <= (start or 0):
            raise BadInput("its end is not after its start")
        return Span(start, end)

    def _seconds(self, role: str, row: int, rate: int) -> float | None:
        """From a number, which may have its unit after it, or from hours, minutes and seconds with colons."""
        text = self.columns[role][row] if role in self.columns else ""
        if not text:
            return None
        grouping_sign = "," if self._decimal_sign == "." else "."
        if grouping_sign in text and _THOUSANDS[grouping_sign].fullmatch(text.partition(self._decimal_sign)[0]):
            text = text.replace(grouping_sign, "")
        match = _TIME.fullmatch(text.replace(",", "."))
        if not match or (match["unit"] and match["unit"] not in UNITS):
            raise BadInput(f"its start, end or duration is not a time; {RENAME}")
        parts = match["parts"].split(":")
        if len(parts) > 1:
            return sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))
        unit = UNITS.get(match["unit"], self.units[role])
        return float(parts[0]) / rate if isinstance(unit, str) else float(parts[0]) * unit

    def _texts(self) -> Iterator[tuple[str, int, str]]:
        for role, column in self.columns.items():
            for row, cell in enumerate(self._listing.cells[role]):
                if isinstance(cell, str) and column[row]:
                    yield role, row, column[row]

    def _find_decimal_sign(self) -> str:
        """`1,234` may be a second or twenty minutes. Any other cell that shows its decimal sign settles it."""
        signs, doubtful, has_milliseconds = set(), None, False
        for role, row, text in self._texts():
            sign = "," if text.rfind(",") > text.rfind(".") else "."  # the last of them
            if sign not in text:
                continue
            if not _THOUSANDS[sign].fullmatch(text):
                signs.add(sign)
            elif text.count(sign) > 1 or self.units[role] == SAMPLES:
                signs.add("." if sign == "," else ",")
            elif sign == "." and self.units[role] != UNITS["ms"]:  # as in 1.234, which is how programs write seconds
                has_milliseconds = True
            else:
                doubtful = doubtful or (row, text)
        if has_milliseconds and not signs:
            signs.add(".")
        if doubtful and len(signs) != 1:
            row, text = doubtful
            raise UserError(
                f"{self._source}, {self._listing.place(row)}: the time {text!r} may be {text.replace(',', '.')} or "
                f"{re.sub('[,.]', '', text)}; save the times without thousands separators, and with a decimal point"
            )
        return signs.pop() if len(signs) == 1 else "."

    def _refuse_whole_minutes(self) -> None:
        """A spreadsheet takes a typed `1:30` for an hour and a half, and saves it as `01:30:00`."""
        example = None
        for _, row, text in self._texts():
            if not _WHOLE_MINUTES.fullmatch(text):
                return
            if text.strip("0:"):
                example = example or (row, text)
        if example:
            row, text = example
            raise UserError(
                f"{self._source}, {self._listing.place(row)}: every time ends in :00, as when a spreadsheet has turned "
                f"{text[:-3]} into {text}; give the times in seconds"
            )


def _are_sender_and_recipient(listing: Listing) -> bool:
    """Whether the columns `from` and `to` hold names, and no figures."""
    if time_name(listing.headers.get("start", "")) != "from":
        return False
    return not any(_TIME.match(_text(cell)) for cell in listing.cells["start"])


def _text(cell: Any) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    text = unicodedata.normalize("NFKC", str(cell)).strip().casefold()
    return _SPACED_THOUSANDS.sub("", text) if " " in text or "'" in text else text
