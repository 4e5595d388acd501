"""Forced alignment of labels to a recording of any length, where either may have passages that the other lacks.

The recording is cut at anchors, where the greedy transcript agrees with the labels, and each piece is searched alone.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from .anchors import find_anchors
from .viterbi import best_path

logger = logging.getLogger(__name__)

KEPT_SYMBOLS = 12  # for each frame, so that memory does not grow with the alphabet
MAX_COST = 10.0  # in nats, of one frame: a model that is sure can still be wrong
PIECE_LENGTH = 500  # anchors are taken at least so many frames or labels apart
MAX_CELLS = 2**22  # frames times labels, of one search
ANCHOR_BITS = (32, 20, 12)  # a piece that is still too large is cut again, at shorter n-grams
EDGE_LABELS = 500  # searched at each end of a piece that is too large and has no anchor
MIN_AGREEMENT = 0.3
CHANCE_LABELS = 5  # about so many agree by chance, wherever the path is free to take up the text


class Span(NamedTuple):
    """Of one label: its first frame, the frame after its last, and its highest probability in them.

    A label that was not spoken has no frames, and a probability of 0.
    """

    first: int
    end: int
    probability: float


class Piece(NamedTuple):
    frames: range
    labels: range

    @property
    def is_too_large(self) -> bool:
        return len(self.frames) * len(self.labels) > MAX_CELLS


class Frames:
    """What is kept of a recording's log-probabilities: the best symbol, and the likeliest few of those in `wanted`."""

    def __init__(self, blocks: Iterable[np.ndarray], wanted: np.ndarray) -> None:
        kept = min(KEPT_SYMBOLS, len(wanted))
        parts = []
        for block in blocks:
            own = block[:, wanted]
            likeliest = np.argpartition(own, -kept, axis=1)[:, -kept:]
            symbols = wanted[likeliest].astype(np.int32)
            parts.append((block.argmax(1), block.max(1), symbols, np.take_along_axis(own, likeliest, 1)))
        columns = map(np.concatenate, zip(*parts, strict=True))
        self.best, self.best_log_probs, self.symbols, self.log_probs = columns

    def __len__(self) -> int:
        return len(self.best)

    def table(self, frames: np.ndarray, symbols: np.ndarray) -> np.ndarray:
        """`[frames, symbols]` log-probabilities, for rising `symbols`. One that was not kept gets the lowest kept."""
        kept_symbols, kept_log_probs = self.symbols[frames], self.log_probs[frames]
        table = np.repeat(kept_log_probs.min(1, keepdims=True), len(symbols), axis=1)
        rows, indices = np.nonzero(np.isin(kept_symbols, symbols))
        table[rows, np.searchsorted(symbols, kept_symbols[rows, indices])] = kept_log_probs[rows, indices]
        return table


def label_spans(
    log_probs: np.ndarray | Iterable[np.ndarray],
    labels: Sequence[int],
    blank: int,
    word_starts: Sequence[int] | None = None,
    space: int | None = None,
) -> list[Span]:
    """When each label is spoken. Raises `UserError` if the model hears something else altogether.

    Args:
        log_probs: `[frames, symbols]`, whole or in blocks.
        labels: The transcript's symbols.
        blank: CTC's blank symbol.
        word_starts: The positions in `labels` at which a missing or unspoken passage may begin; by default, all.
        space: The symbol between words, which the model need not write.
    """
    blocks = [log_probs] if isinstance(log_probs, np.ndarray) else log_probs
    frames = Frames(blocks, np.unique([blank, *labels]))
    aligner = _Aligner(frames, np.asarray(labels), blank, word_starts, space)
    spans = [Span(0, 0, 0.0)] * len(labels)
    for piece in aligner.cut(Piece(range(len(frames)), range(len(labels))), ANCHOR_BITS):
        for position, span in aligner.search(piece):
            spans[position] = span
    aligner.refuse_nonsense(spans)

    now = next((span.first for span in spans if span.end), 0)
    for position, span in enumerate(spans):
        if span.end:
            now = span.end
        else:
            spans[position] = Span(now, now, 0.0)
    return spans


def spans_on_path(path: np.ndarray, log_probs: np.ndarray, labels: Sequence[int]) -> dict[int, Span]:
    """The span of each position in `labels` that `path` spells."""
    frames = np.flatnonzero(path >= 0)
    positions, starts = np.unique(path[frames], return_index=True)
    spans = {}
    for position, (start, stop) in zip(positions.tolist(), pairwise([*starts, len(frames)]), strict=True):
        first, end = int(frames[start]), int(frames[stop - 1]) + 1
        spans[position] = Span(first, end, float(np.exp(log_probs[first:end, labels[position]].max())))
    return spans


class _Aligner:
    def __init__(
        self, frames: Frames, labels: np.ndarray, blank: int, word_starts: Sequence[int] | None, space: int | None
    ) -> None:
        self.frames, self.labels, self.blank, self.space = frames, labels, blank, space
        self.starts_word = np.full(len(labels), word_starts is None)
        self.starts_word[list(word_starts or ())] = True
        # Spaces are left out of the comparison, since models and typists differ most in those.
        is_new = np.diff(frames.best, prepend=blank) != 0
        self.heard_at = np.flatnonzero(is_new & (frames.best != blank) & (frames.best != space))
        self.written_at = np.flatnonzero(labels != space)

    def cut(self, piece: Piece, anchor_bits: Sequence[float]) -> Iterator[Piece]:
        """The parts of `piece` between its anchors."""
        heard_at, written_at = _within(self.heard_at, piece.frames), _within(self.written_at, piece.labels)
        in_heard, in_written = find_anchors(self.frames.best[heard_at], self.labels[written_at], anchor_bits[0])
        cuts = [(piece.frames.start, piece.labels.start)]
        anchors = zip(heard_at[in_heard].tolist(), written_at[in_written].tolist(), strict=True)
        for frame, position in anchors:
            distance = max(frame - cuts[-1][0], position - cuts[-1][1])
            if self.starts_word[position] and distance >= PIECE_LENGTH:
                cuts.append((frame, position))
        cuts.append((piece.frames.stop, piece.labels.stop))

        for (frame, position), (next_frame, next_position) in pairwise(cuts):
            part = Piece(range(frame, next_frame), range(position, next_position))
            if part.is_too_large and anchor_bits[1:]:
                yield from self.cut(part, anchor_bits[1:])
            else:
                yield part

    def search(self, piece: Piece) -> Iterator[tuple[int, Span]]:
        """The position and span of each label that is spoken in `piece`."""
        frames = np.arange(piece.frames.start, piece.frames.stop)
        positions = np.arange(piece.labels.start, piece.labels.stop)
        if piece.is_too_large:  # nothing in its middle agrees
            positions = _both_ends(positions, max(2 * EDGE_LABELS, MAX_CELLS // len(frames)))
            frames = _both_ends(frames, MAX_CELLS // len(positions))
        symbols, columns = np.unique([self.blank, *self.labels[positions]], return_inverse=True)
        blank, labels = int(columns[0]), columns[1:].tolist()
        log_probs = self.frames.table(frames, symbols)

        # The last column is the best of the whole alphabet, against which speech without text is priced.
        best = self.frames.best_log_probs[frames, None]
        lenient = np.hstack([np.maximum(log_probs, best - MAX_COST), best])
        for space in np.flatnonzero(symbols == self.space):
            lenient[:, space] = np.maximum(lenient[:, space], lenient[:, blank] - 1)
        follows_cut = np.diff(positions, prepend=-2) > 1
        boundaries = np.append(np.flatnonzero(self.starts_word[positions] | follows_cut), len(positions))

        path = best_path(lenient, labels, blank, boundaries)
        for index, span in spans_on_path(path, log_probs, labels).items():
            first, last = int(frames[span.first]), int(frames[span.end - 1])
            yield int(positions[index]), Span(first, last + 1, span.probability)

    def agreement(self, spans: Sequence[Span]) -> float:
        """How much of the text or of the speech, whichever is shorter, is found in the other."""
        written = [(self.labels[position], spans[position]) for position in self.written_at.tolist()]
        # Even silence gives each label a little probability, so no more is found than the model would itself write.
        recognised = sum(label in self.frames.best[span.first : span.end] for label, span in written)
        found = min(recognised, sum(span.probability for _, span in written))
        islands = sum(1 for before, span in pairwise(spans) if span.end and not before.end)
        found -= CHANCE_LABELS * islands
        return max(0, found) / max(1, min(len(self.written_at), len(self.heard_at)))

    def refuse_nonsense(self, spans: Sequence[Span]) -> None:
        agreement = self.agreement(spans)
        if agreement >= MIN_AGREEMENT:
            return
        if len(self.frames) and np.exp(self.frames.best_log_probs).mean() < 0.5:
            logger.warning("The model is unsure of all that it hears, so it cannot vouch for these times.")
            return
        raise UserError(
            f"the transcript does not match the recording: the model hears only {agreement:.0%} of it. "
            "Check that the two belong together, and that the model knows their language"
        )


def _within(ordered: np.ndarray, limits: range) -> np.ndarray:
    first, end = np.searchsorted(ordered, [limits.start, limits.stop])
    return ordered[first:end]


def _both_ends(values: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of them."""
    if len(values) <= count:
        return values
    return np.concatenate([values[: count // 2], values[-(count // 2) :]])
