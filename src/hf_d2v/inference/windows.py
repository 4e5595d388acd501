"""Cuts a recording of any length into windows while it is being decoded."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..models.pooling import window_starts

WINDOW_SECONDS = 30  # for a classifier that has no length of its own
WHOLE_SECONDS = 38  # longer audio is cut up, because attention grows with the square of the length
SEAM_SECONDS = (3, 12)  # how long after one seam the next may lie
CONTEXT_SECONDS = 0.5  # heard beyond each seam
PAUSE_SECONDS = 0.5


class Window(NamedTuple):
    """In samples of the recording: where the window lies, and the part of it whose output counts."""

    start: int
    end: int
    first: int
    last: int


class _Tape:
    """The part of a stream that is still needed."""

    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        self.blocks, self.start, self.samples = iter(blocks), 0, np.zeros(0, np.float32)

    def reach(self, position: int) -> int:
        """Reads past `position` if the stream goes that far, and returns how far it has been read."""
        parts, end = [self.samples], self.start + len(self.samples)
        while end <= position and (block := next(self.blocks, None)) is not None:
            parts.append(block)
            end += len(block)
        self.samples = np.concatenate(parts) if parts[1:] else self.samples
        return end

    def cut(self, window: Window) -> tuple[Window, np.ndarray]:
        """Forgets all that comes before it."""
        self.start, self.samples = window.start, self.samples[window.start - self.start :]
        return window, self.samples[: window.end - window.start].copy()


def with_context(config: Any, blocks: Iterable[np.ndarray]) -> Iterator[tuple[Window, np.ndarray]]:
    """For outputs at every frame. The windows overlap, meet in pauses, and begin on the recording's own frames.

    They are about a sentence long, because a model normalises all that it hears together, other speakers included.
    """
    hop, tape, first = config.inputs_to_logits_ratio, _Tape(blocks), 0
    whole = min(WHOLE_SECONDS, config.longest_seconds)
    scale = min(1, whole / (SEAM_SECONDS[1] + 2 * CONTEXT_SECONDS))
    earliest, latest, context, pause = (
        max(1, int(scale * s * config.sampling_rate) // hop) * hop
        for s in (*SEAM_SECONDS, CONTEXT_SECONDS, PAUSE_SECONDS)
    )
    limit = max(int(whole * config.sampling_rate), latest + context)
    while (end := tape.reach(limit)) > limit:
        heard = tape.samples[first + earliest - tape.start : first + latest - tape.start]
        seam = first + earliest + _quietest(heard, hop, pause)
        yield tape.cut(Window(max(0, first - context), seam + context, first, seam))
        first, limit = seam, seam + latest + context
    yield tape.cut(Window(max(0, first - context), end, first, end))


def _quietest(samples: np.ndarray, hop: int, length: int) -> int:
    """The middle of the quietest stretch of that length, on a frame."""
    if len(samples) < length:
        return 0
    energies = np.convolve(samples.reshape(-1, hop).var(1), np.ones(length // hop), "valid")
    return (int(energies.argmin()) + length // hop // 2) * hop


def side_by_side(size: int, blocks: Iterable[np.ndarray]) -> Iterator[tuple[Window, np.ndarray]]:
    """For a classifier: the windows that its `forward` would cut from the whole recording."""
    tape, first = _Tape(blocks), 0
    while (end := tape.reach(first + size)) > first + size:
        yield tape.cut(Window(first, first + size, first, first + size))
        first += size
    yield tape.cut(Window(window_starts(end, size)[-1], end, first, end))


def counted_frames(config: Any, window: Window) -> slice:
    hop, frames = config.inputs_to_logits_ratio, config.num_frames(window.end - window.start)
    return slice((window.first - window.start) // hop, min(frames, -((window.start - window.last) // hop)))
