"""From a stream of CTC log-probabilities to text, alternatives and word times, in bounded memory."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, product
from typing import Any

import numpy as np

from ..data.vocabulary import Alphabet
from ..errors import UserError
from .alignment import WORD, label_spans, timed_word
from .language_model import LanguageModel, LibrarySearch
from .prefix_search import Hypothesis, prefix_search

logger = logging.getLogger(__name__)
PASSAGE_SECONDS = 40  # a search starts afresh in a pause before this
LM_BEAMS, N_BEST_BEAMS = 100, 16


class Transcriber:
    def __init__(
        self,
        config: Any,
        alphabet: Alphabet,
        num_beams: int | None = None,
        lm: LanguageModel | None = None,
        hotwords: Sequence[str] = (),
    ) -> None:
        self.alphabet, self.num_beams = alphabet, num_beams
        self.frame_seconds = config.inputs_to_logits_ratio / config.sampling_rate
        guided = lm is not None or bool(hotwords)
        self.library = (
            LibrarySearch(alphabet, config.vocab_size, num_beams or LM_BEAMS, lm, hotwords) if guided else None
        )

    def __call__(self, stream: Iterable[np.ndarray], n_best: int = 1, timestamps: bool = False) -> dict[str, Any]:
        best: list[Hypothesis] = [([], 0.0)]
        words: list[dict[str, Any]] = []
        for offset, log_probs in self._passages(stream):
            found, plain, space = self._search(log_probs, n_best), self._greedy(log_probs), [self.alphabet.space]
            # The library strips the spaces at a passage's ends, which part its words from its neighbours'.
            lead, trail = space * (plain[:1] == space), space * (plain[-1:] == space)
            if timestamps:
                words += self._words(log_probs, found[0][0], offset)
            pairs = sorted(product(best, found), key=lambda pair: -pair[0][1] - pair[1][1])[: 2 * n_best]
            best = [([*so_far, *lead, *labels, *trail], before + score) for (so_far, before), (labels, score) in pairs]
        scores: dict[str, float] = {}
        for labels, score in best:  # spaces at either end make no other text
            scores.setdefault(self.alphabet.spell(labels), score)
        alternatives = [{"text": text, "score": score} for text, score in islice(scores.items(), n_best)]
        result = {"text": alternatives[0]["text"]} | ({"n_best": alternatives} if n_best > 1 else {})
        return result | ({"words": words} if timestamps else {})

    def _search(self, log_probs: np.ndarray, n_best: int) -> list[Hypothesis]:
        if self.library:
            return self.library(log_probs, n_best)
        if (width := max(n_best, self.num_beams or (N_BEST_BEAMS if n_best > 1 else 1))) > 1:
            return prefix_search(log_probs, self.alphabet.blank, width)
        return [(self._greedy(log_probs), 0.0)]

    def _greedy(self, log_probs: np.ndarray) -> list[int]:
        return [label for label, _ in groupby(log_probs.argmax(1).tolist()) if label != self.alphabet.blank]

    def _passages(self, stream: Iterable[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        """Each one's first frame, and its frames."""
        held, offset, size = None, 0, int(PASSAGE_SECONDS / self.frame_seconds)
        for log_probs in stream:
            held = log_probs if held is None else np.concatenate([held, log_probs])
            while len(held) > size:
                cut = self._pause(held[:size].argmax(1))
                yield offset, held[:cut]
                held, offset = held[cut:], offset + cut
        if held is not None and len(held):
            yield offset, held

    def _pause(self, labels: np.ndarray) -> int:
        """The middle of the longest gap in the second half, between words if there are any."""
        half, space = len(labels) // 2, self.alphabet.space
        edges = np.diff(np.isin(labels[half:], [self.alphabet.blank, space]), prepend=False, append=False)
        gaps = [(space in labels[a:b], b - a, (a + b) // 2) for a, b in half + np.flatnonzero(edges).reshape(-1, 2)]
        changes = half + 1 + np.flatnonzero(np.diff(labels[half:]))
        return int(max(gaps)[2] if gaps else changes.max(initial=half))

    def _words(self, log_probs: np.ndarray, labels: list[int], offset: int) -> list[dict[str, Any]]:
        spans, characters = label_spans(log_probs, labels, self.alphabet.blank), self.alphabet.characters
        letters = "".join(characters[label][0] for label in labels)  # one for each label, even for a long one
        return [
            timed_word(self.alphabet.spell(labels[word]), spans[word], self.frame_seconds, offset)
            for word in (slice(*match.span()) for match in WORD.finditer(letters))
        ]

    def align(self, stream: Iterable[np.ndarray], transcript: str) -> list[dict[str, Any]]:
        """The words as they were typed. One that the model cannot spell takes no time, and has no confidence."""
        labels: list[int] = []
        places, matches = [], list(WORD.finditer(transcript))
        for match in matches:
            own = self.alphabet.spellable(match[0])
            labels += [self.alphabet.space] * bool(own and labels and transcript[match.start() - 1].isspace())
            places.append(slice(len(labels), len(labels) + len(own)))
            labels += own
        if not labels:
            raise UserError("the transcript has no character that the model can spell")
        spans, words = label_spans(np.concatenate(list(stream)), labels, self.alphabet.blank), list[dict[str, Any]]()
        for match, place in zip(matches, places, strict=True):
            now = words[-1]["end"] if words else round(spans[0].first * self.frame_seconds, 3)
            untimed = {"word": match[0], "start": now, "end": now, "confidence": None}
            words.append(timed_word(match[0], spans[place], self.frame_seconds) if spans[place] else untimed)
        if lost := [
            word["word"] for word in words if word["confidence"] is None and any(map(str.isalnum, word["word"]))
        ]:
            logger.warning(
                "The model cannot spell %d word(s), such as %r; write them as they are spoken.", len(lost), lost[0]
            )
        return words
