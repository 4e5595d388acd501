"""One example of a corpus, before it is decoded."""

from typing import Any, NamedTuple


class Item(NamedTuple):
    row: int  # in `Corpus.inputs`
    name: str
    size: float  # seconds of audio, tokens of text, or 1
    text: str = ""
    speaker: str = ""
    label: Any = None
    start: float | None = None  # if it is only a part of its recording
    channel: int | None = None  # counted from 0; None for a mix of all
    checksum: int = 0  # 64 bits, of its whole recording, image or text; 0 if unknown
    seekable: bool | None = None  # whether a span of its recording can be found by timestamps
