"""What the header of a column of times says: `start_ms`, `Begin Time (s)`, `endSample` and the like."""

import re

SAMPLES = "samples"
# The seconds in each unit. Those in a sample depend on the recording.
UNITS: dict[str, float | str] = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "msecs", "millis", "millisecond", "milliseconds"], 1e-3),
    **dict.fromkeys(["us", "μs", "usec", "microsecond", "microseconds"], 1e-6),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hour", "hours"], 3600.0),
    **dict.fromkeys(["sample", "samples"], SAMPLES),
}
UNCLEAR_UNITS = {"frame", "frames", "tick", "ticks", "hh", "mm"}  # the last two only in `hh:mm`, without seconds
# The `time_name` of each role's header, best first.
TIME_NAMES = {
    "start": ["start", "starttime", "begin", "begintime", "onset", "tmin", "xmin", "offset"],
    "end": ["end", "endtime", "stop", "stoptime", "finish", "tmax", "xmax"],
    "duration": ["duration", "dur", "length"],
    "file_offset": ["file offset"],  # Raven's: the start within its file, where Begin Time counts over many files
}
# These count only together.
PAIRED_NAMES = [
    {"start": "onset", "end": "offset"},
    {"start": "from", "end": "to"},
    {"start": "start offset", "end": "end offset"},
    {"start": "clip start", "end": "clip end"},
]
FILLERS = {"time", "timestamp", "ts", "t", "in", "segment", "seg", "event", "utterance", "utt"}
_OPPOSITES = [
    *[("start", "end"), ("start", "stop"), ("begin", "end"), ("onset", "offset")],
    *[("in", "out"), ("t0", "t1"), ("t1", "t2"), ("min time", "max time")],
]
_NOT_NAMES = {*FILLERS, *UNITS, *UNCLEAR_UNITS}
_LIMIT = re.compile(r"^(?:t (min|max)|(min|max) t)\b")  # `t_min` is `tmin`, and is not in minutes
_CLOCK_FORMAT = re.compile(r"\b(h+:)?m+:s+([.,]\w+)?|\bss\.\w+")


def header_words(header: str) -> list[str]:
    """In lower case. A format such as `hh:mm:ss.ms` counts as the unit `s`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", header).casefold()
    spaced = _LIMIT.sub(lambda match: f"t{match[1] or match[2]}", spaced)
    return re.findall(r"\w+", _CLOCK_FORMAT.sub("s", spaced))


def time_name(header: str) -> str:
    """The header without its unit and `FILLERS`."""
    return " ".join(word for word in header_words(header) if word not in _NOT_NAMES)


def has_unclear_unit(header: str) -> bool:
    return not UNCLEAR_UNITS.isdisjoint(header_words(header))


def unit_of(header: str) -> float | str:
    """A value of `UNITS`; seconds if the header names none."""
    words = header_words(header)
    if not any(time_name(header) in names for names in TIME_NAMES.values()):
        words = [word for word in words if word != "min"]  # as in `min_time` and `max_time`
    return next((UNITS[word] for word in reversed(words) if word in UNITS), 1.0)


def possible_time_columns(headers: list[str]) -> list[tuple[str, str]]:
    """The pairs of headers that differ only as a start and an end do, such as `call_start` and `call_end`."""
    by_words = {" ".join(header_words(header)): header for header in headers}
    pairs = []
    for words, header in by_words.items():
        for start, end in _OPPOSITES:
            other = by_words.get(re.sub(rf"\b{start}\b", end, words), header)
            if other != header:
                pairs.append((header, other))
    return pairs


def find_time_column(role: str, headers: list[str]) -> str | None:
    """The best header for a role of `TIME_NAMES`."""
    names = {header: time_name(header) for header in headers}
    pairs = [pair for pair in PAIRED_NAMES if role in pair and set(pair.values()) <= set(names.values())]
    wanted = TIME_NAMES[role] + [pair[role] for pair in pairs]

    def rank(header: str) -> tuple[bool, int, bool, int]:
        return has_unclear_unit(header), wanted.index(names[header]), unit_of(header) != 1, len(header_words(header))

    return min((header for header in headers if names[header] in wanted), key=rank, default=None)
