"""Forced alignment: the likeliest path through the CTC lattice that spells a known text, and its words' times."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError

# A lattice with more cells than this is searched in a band that follows the best path.
MAX_CELLS, MIN_BAND = 2**28, 1500
# Scripts that are written without spaces, where each character is timed by itself.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
WORD = re.compile(rf"[{UNSPACED}][^\w\s]*|[^\s{UNSPACED}]+")


class Span(NamedTuple):
    """Of one label: its first frame, the frame after its last, and its highest probability in them."""

    first: int
    end: int
    probability: float


def best_path(log_probs: np.ndarray, labels: Sequence[int], blank: int) -> np.ndarray:
    """For each frame, the position in `labels` that it spells, or -1 for a blank."""
    symbols = np.full(2 * len(labels) + 1, blank)
    symbols[1::2] = labels
    frames, states = len(log_probs), len(symbols)
    # A path may jump over a blank, unless that parts two equal labels.
    jump = np.where(np.r_[False, False, symbols[2:] != symbols[:-2]][:states], 0, -np.inf)
    # The fewest frames that are still needed after one is spent in each state.
    needed = np.r_[np.cumsum((1 + (symbols[3::2] == symbols[1:-2:2]))[::-1])[::-1], 0, 0][: len(labels) + 1].repeat(2)[
        :states
    ]
    needed[0:-1:2] += 1
    if labels and needed[1] >= frames:
        raise UserError(f"the transcript needs {needed[1] + 1} frames, but the recording has only {frames}")
    width = min(states, max(MIN_BAND, MAX_CELLS // max(1, frames)))
    moves, lows = np.zeros((frames, width), np.int8), np.zeros(frames, int)
    scores, low = np.full(states + 2, -np.inf), 0  # two places in front stand for states before the first
    scores[2] = 0
    for frame, row in enumerate(log_probs):
        earlier, band = low, slice(low, low + width)
        if width < states:
            viable = np.where(needed[band] <= frames - frame, scores[low + 2 : low + 2 + width], -np.inf)
            low = lows[frame] = min(max(low, low + int(viable.argmax()) - width // 2), states - width)
            band = slice(low, low + width)
        options = np.stack([scores[2:][band], scores[1:][band], scores[band] + jump[band]])
        moves[frame] = options.argmax(0)
        scores[2:][band] = options.max(0) + row[symbols[band]]
        scores[2:][earlier:low] = -np.inf
    state, path = states - 1 - int(states > 1 and scores[-2] > scores[-1]), np.zeros(frames, int)
    if scores[state + 2] == -np.inf:
        raise UserError("the transcript does not fit the recording")
    for frame in reversed(range(frames)):
        path[frame], state = state, state - int(moves[frame, state - lows[frame]])
    return np.where(path % 2, path // 2, -1)


def label_spans(log_probs: np.ndarray, labels: Sequence[int], blank: int) -> list[Span]:
    path = best_path(log_probs, labels, blank)
    frames = np.flatnonzero(path >= 0)
    bounds = np.searchsorted(path[frames], np.arange(len(labels) + 1))
    runs = (frames[first:end] for first, end in pairwise(bounds))
    return [
        Span(int(run[0]), int(run[-1]) + 1, float(np.exp(log_probs[run, label].max())))
        for run, label in zip(runs, labels, strict=True)
    ]


def timed_word(word: str, spans: Sequence[Span], frame_seconds: float, offset: int = 0) -> dict[str, Any]:
    """Its confidence is the probability of its least likely character."""
    start, end = (round((offset + frame) * frame_seconds, 3) for frame in (spans[0].first, spans[-1].end))
    return {"word": word, "start": start, "end": end, "confidence": min(span.probability for span in spans)}
