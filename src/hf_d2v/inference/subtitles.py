"""Timed words as SRT or WebVTT."""

import html
import re
from collections.abc import Iterator
from typing import Any

from .alignment import UNSPACED

MAX_CHARACTERS, MAX_SECONDS, PAUSE_SECONDS = 42, 6, 0.7  # each starts a new cue
LINGER_SECONDS = 0.4  # CTC marks a character only briefly, so a cue stays a little longer
Word = dict[str, Any]


def _text(words: list[Word]) -> str:
    return re.sub(
        f"(?<=[{UNSPACED}\u3000-\u303f\uff00-\uffef]) (?=[{UNSPACED}])", "", " ".join(word["word"] for word in words)
    )


def _cues(words: list[Word]) -> Iterator[list[Word]]:
    cue: list[Word] = []
    for word in words:
        if cue and (
            word["start"] - cue[-1]["end"] > PAUSE_SECONDS
            or word["end"] - cue[0]["start"] > MAX_SECONDS
            or len(_text([*cue, word])) > MAX_CHARACTERS
        ):
            yield cue
            cue = []
        cue.append(word)
    yield from [cue] * bool(cue)


def subtitles(words: list[Word], form: str) -> str:
    """`form` is `srt` or `vtt`."""

    def clock(seconds: float) -> str:
        minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}".replace(
            ".", "," if form == "srt" else "."
        )

    cues, blocks = list(_cues(words)), ["WEBVTT\n"] * (form == "vtt")
    for number, cue in enumerate(cues, 1):
        end = min([cue[-1]["end"] + LINGER_SECONDS, *(later[0]["start"] for later in cues[number : number + 1])])
        # SRT has no escapes, so what its players would read as a tag or a time line gets a look-alike.
        text = (
            html.escape(_text(cue), quote=False)
            if form == "vtt"
            else _text(cue).translate(str.maketrans("<>{}", "‹›｛｝"))
        )
        blocks.append(f"{number}\n{clock(cue[0]['start'])} --> {clock(end)}\n{text}\n")
    return "\n".join(blocks)
