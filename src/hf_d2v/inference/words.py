"""Splits a text into the words that are timed, and describes each as `predict` and `align` give it."""

from collections.abc import Sequence
from typing import Any

import regex

from ..data.text.punctuation import UNSPACED
from .alignment import Span

# In a script without spaces, each character is timed by itself, with its marks and the punctuation around it.
_OPENING = r"[\p{Ps}\p{Pi}]"
WORD = regex.compile(rf"{_OPENING}*(?={UNSPACED})\X(?:(?!{_OPENING})[^\w\s])*|(?:(?!{_OPENING}*{UNSPACED})\S)+")

# Has `word`, `start`, `end` and `confidence`, and `space_before` where that is not one plain space.
Word = dict[str, Any]


def timed_word(word: str, spans: Sequence[Span], frame_seconds: float, offset: int = 0, space: str = " ") -> Word:
    """Its confidence is the probability of its least likely character. `space` parts it from the word before."""
    timed = {
        "word": word,
        "start": round((offset + spans[0].first) * frame_seconds, 3),
        "end": round((offset + spans[-1].end) * frame_seconds, 3),
        "confidence": min(span.probability for span in spans),
    }
    if space != " ":
        timed["space_before"] = space
    return timed


def text_of(words: Sequence[Word]) -> str:
    """The words, with the spaces that they had between them."""
    return "".join(word.get("space_before", " ") + word["word"] for word in words).lstrip()
