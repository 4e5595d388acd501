"""Cuts a recording of any length into windows while it is being decoded."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..models.pooling import window_starts

WINDOW_SECONDS = 30  # longer audio is cut up, because attention grows with the square of the length
CONTEXT_SECONDS = 4  # heard on each side of such a window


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
    """For outputs at every frame. The windows overlap, and begin on the recording's own frames."""
    hop, tape, first = config.inputs_to_logits_ratio, _Tape(blocks), 0
    # A speller is kept to about the length of its training clips.
    scale = (
        min(1, config.window_seconds / WINDOW_SECONDS)
        if hasattr(config, "speller_size") and config.window_seconds
        else 1
    )
    size, context = (
        max(1, int(scale * s * config.sampling_rate) // hop) * hop for s in (WINDOW_SECONDS, CONTEXT_SECONDS)
    )
    while True:
        start = max(0, first - context)
        if (end := tape.reach(start + size + 2 * context)) <= start + size + 2 * context:
            yield tape.cut(Window(start, end, first, end))
            return
        yield tape.cut(Window(start, first + size + context, first, first + size))
        first += size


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
