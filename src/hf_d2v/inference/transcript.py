"""A known transcript: its words and lines as they were typed, and their times and scores in a recording."""

import logging
import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ..data.text.vocabulary import Alphabet
from ..errors import UserError
from .alignment import Span, label_spans
from .words import WORD, Word, text_of, timed_word

logger = logging.getLogger(__name__)
DOUBTFUL_SCORE = 0.5  # a line that scores less is named
NAMED_LINES = 10
_TIME_LINE = re.compile(r"\s*[\d:]+[.,]\d+\s*-->\s*\d")  # of SRT and WebVTT


class _TypedWord(NamedTuple):
    text: str
    space_before: str
    labels: slice  # its place among the transcript's labels


class Transcript:
    """Making one checks that the model can spell it, which needs no audio."""

    def __init__(self, text: str, alphabet: Alphabet) -> None:
        if not isinstance(text, str):
            raise UserError(f"the transcript must be the text itself, as one string, not a {type(text).__name__}")
        self.alphabet = alphabet
        self.labels: list[int] = []
        self.lines: dict[int, list[_TypedWord]] = {}  # by line number, from 1
        self._spellings: dict[str, list[int]] = {}
        self._refuse_other_script(text)
        for number, line in enumerate(text.splitlines(), 1):
            if _TIME_LINE.match(line):
                raise UserError(f"line {number} of the transcript holds a subtitle's times; give the spoken text alone")
            if line.strip():
                self.lines[number] = self._add_line(line.strip())
        if not self.labels:
            raise UserError("the transcript has no character that the model can spell")

    def _spell(self, word: str) -> list[int]:
        if word not in self._spellings:
            self._spellings[word] = self.alphabet.spellable(word)
        return self._spellings[word]

    def _refuse_other_script(self, text: str) -> None:
        letters = [character for character in text if character.isalpha()]
        unknown = [letter for letter in letters if not self._spell(letter)]
        if 2 * len(unknown) > len(letters):
            raise UserError(
                f"the model cannot spell {len(unknown) / len(letters):.0%} of the transcript's letters, such as "
                f"{unknown[0]!r}; use a model of its language, or write it in the model's alphabet"
            )

    def _add_line(self, line: str) -> list[_TypedWord]:
        words: list[_TypedWord] = []
        previous_end = 0
        needs_space = True
        for match in WORD.finditer(line):
            space = line[previous_end : match.start()] if words else " "
            needs_space = needs_space or bool(space)
            # Punctuation that stands alone is not spoken.
            own = self._spell(match[0]) if any(map(str.isalnum, match[0])) else []
            if own:
                if needs_space and self.labels:
                    self.labels.append(self.alphabet.space)
                needs_space = False
            words.append(_TypedWord(match[0], space, slice(len(self.labels), len(self.labels) + len(own))))
            self.labels += own
            previous_end = match.end()
        return words

    def align(self, log_probs: Iterable[np.ndarray], frame_seconds: float) -> list[Word]:
        """Each word with its times, its `line` and that line's `line_score`."""
        label_ranges = [word.labels for line in self.lines.values() for word in line]
        word_starts = [label_range.start for label_range in label_ranges if label_range.stop > label_range.start]
        spans = label_spans(log_probs, self.labels, self.alphabet.blank, word_starts, self.alphabet.space)

        words = []
        now = spans[0].first
        for number, line in self.lines.items():
            probabilities = [span.probability for word in line for span in spans[word.labels]]
            score = fmean(probabilities) if probabilities else None
            # A word that takes no time stands with its own line.
            now = next((span.first for word in line for span in spans[word.labels]), now)
            for typed in line:
                own = spans[typed.labels]
                word = timed_word(typed.text, own or [Span(now, now, 0.0)], frame_seconds, space=typed.space_before)
                if own:
                    now = own[-1].end
                else:
                    word["confidence"] = None
                words.append(word | {"line": number, "line_score": score})
        _warn_of_doubts(words)
        return words


def lines_of(words: Sequence[Word]) -> list[dict[str, Any]]:
    """The `line` number, `text`, `start`, `end` and `score` of each line of aligned words."""
    lines = []
    for number, group in groupby(words, lambda word: word["line"]):
        own = list(group)
        spoken = [word for word in own if word["end"] > word["start"]] or own
        times = {"start": spoken[0]["start"], "end": spoken[-1]["end"]}
        lines.append({"line": number, "text": text_of(own), **times, "score": own[0]["line_score"]})
    return lines


def _warn_of_doubts(words: Sequence[Word]) -> None:
    unspelled = [word["word"] for word in words if word["confidence"] is None and any(map(str.isalnum, word["word"]))]
    if unspelled:
        logger.warning(
            "The model cannot spell %d word(s), such as %r; write them as they are spoken.",
            len(unspelled),
            unspelled[0],
        )
    unheard = [word for word in words if word["confidence"] == 0]
    if unheard:
        logger.warning(
            "%d word(s) are not in the recording and take no time, the first being %r in line %d.",
            len(unheard),
            unheard[0]["word"],
            unheard[0]["line"],
        )
    scores = {word["line"]: word["line_score"] for word in words}
    doubtful = [str(number) for number, score in scores.items() if score is not None and score < DOUBTFUL_SCORE]
    if doubtful:
        named = ", ".join(doubtful[:NAMED_LINES]) + (" and more" if doubtful[NAMED_LINES:] else "")
        logger.warning(
            "%d line(s) score under %g, and may not be what is said: %s.", len(doubtful), DOUBTFUL_SCORE, named
        )
