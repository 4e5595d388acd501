"""Timed words as SRT or WebVTT."""

import html
from collections.abc import Sequence

from .words import Word, text_of

MAX_CHARACTERS, MAX_SECONDS, PAUSE_SECONDS = 42, 6, 0.7  # each starts a new cue
LINGER_SECONDS = 0.4  # CTC marks a character only briefly, so a cue stays a little longer
# SRT has no escapes, so what its players would read as a tag or a time line gets a look-alike.
_SRT_LOOK_ALIKES = str.maketrans("<>{}", "‹›｛｝")


def subtitles(words: Sequence[Word], form: str) -> str:
    """`form` is `srt` or `vtt`. A passage of a transcript that was not spoken gets no cue."""
    cues = [cue for cue in _cues(words) if not _is_unspoken(cue)]
    blocks = ["WEBVTT\n"] if form == "vtt" else []
    for number, cue in enumerate(cues, 1):
        start, end = cue[0]["start"], cue[-1]["end"] + LINGER_SECONDS
        if number < len(cues):
            end = min(end, cues[number][0]["start"])
        text = text_of(cue)
        text = html.escape(text, quote=False) if form == "vtt" else text.translate(_SRT_LOOK_ALIKES)
        blocks.append(f"{number}\n{_clock(start, form)} --> {_clock(end, form)}\n{text}\n")
    return "\n".join(blocks)


def _cues(words: Sequence[Word]) -> list[list[Word]]:
    cues: list[list[Word]] = []
    for word in words:
        if cues and _belongs(word, cues[-1]):
            cues[-1].append(word)
        else:
            cues.append([word])
    return cues


def _belongs(word: Word, cue: list[Word]) -> bool:
    if word.get("line") != cue[-1].get("line"):
        return False
    if not any(map(str.isalnum, word["word"])):  # such as the question mark that French sets apart
        return True
    return (
        word["start"] - cue[-1]["end"] <= PAUSE_SECONDS
        and word["end"] - cue[0]["start"] <= MAX_SECONDS
        and len(text_of([*cue, word])) <= MAX_CHARACTERS
    )


def _is_unspoken(cue: list[Word]) -> bool:
    confidences = [word["confidence"] for word in cue if word.get("confidence") is not None]
    return confidences.count(0) > len(confidences) / 2


def _clock(seconds: float, form: str) -> str:
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    separator = "," if form == "srt" else "."
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{separator}{milliseconds:03}"
