"""From a stream of CTC log-probabilities to text, alternatives and word times, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, product
from typing import Any

import numpy as np

from ..data.text.vocabulary import Alphabet
from ..models.configuration import D2VConfig
from .alignment import spans_on_path
from .language_model import LanguageModel, LibrarySearch
from .prefix_search import Hypothesis, prefix_search
from .viterbi import best_path
from .words import WORD, Word, timed_word

PASSAGE_SECONDS = 40  # a search starts afresh in a pause before this
LM_BEAMS, N_BEST_BEAMS = 100, 16


class Transcriber:
    """Decodes greedily, by beam search, or with a language model or hot words."""

    def __init__(
        self,
        config: D2VConfig,
        alphabet: Alphabet,
        num_beams: int | None = None,
        lm: LanguageModel | None = None,
        hotwords: Sequence[str] = (),
    ) -> None:
        self.alphabet, self.num_beams = alphabet, num_beams
        self.frame_seconds = config.inputs_to_logits_ratio / config.sampling_rate
        hotwords = [hotwords] if isinstance(hotwords, str) else hotwords
        guided = lm is not None or bool(hotwords)
        self.library = (
            LibrarySearch(alphabet, config.vocab_size, num_beams or LM_BEAMS, lm, hotwords) if guided else None
        )

    def __call__(self, stream: Iterable[np.ndarray], n_best: int = 1, timestamps: bool = False) -> dict[str, Any]:
        best: list[Hypothesis] = [([], 0.0)]
        words: list[Word] = []
        for offset, log_probs in self._passages(stream):
            found, plain, space = self._search(log_probs, n_best), self._greedy(log_probs), [self.alphabet.space]
            # The library strips the spaces at a passage's ends, which part its words from its neighbours'.
            lead = space if plain[:1] == space else []
            trail = space if plain[-1:] == space else []
            if timestamps:
                after_space = bool(lead) or best[0][0][-1:] in ([], space)
                words += self._words(log_probs, found[0][0], offset, after_space)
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

    def _words(self, log_probs: np.ndarray, labels: list[int], offset: int, after_space: bool) -> list[Word]:
        """The timed words of one passage. `after_space` says whether a space parts it from the passage before."""
        spans = list(spans_on_path(best_path(log_probs, labels, self.alphabet.blank), log_probs, labels).values())
        # One for each label, even for a long one.
        letters = "".join(self.alphabet.characters[label][0] for label in labels)
        words = []
        for match in WORD.finditer(letters):
            place = slice(*match.span())
            is_spaced = letters[place.start - 1] == " " if place.start else after_space
            text = self.alphabet.spell(labels[place])
            words.append(timed_word(text, spans[place], self.frame_seconds, offset, " " if is_spaced else ""))
        return words
