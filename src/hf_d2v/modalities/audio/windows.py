"""Every way in which a long recording is cut.

Training cuts items, by their times: `equal_windows` for pretraining, and `classifier_windows`. Inference cuts samples
while they are being decoded: `with_context` for outputs at every frame, and `side_by_side` for a classifier.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ...data.items import Item
from ...models.configuration_audio import D2VAudioConfig
from ...models.pooling import window_starts

WINDOW_SECONDS = 30  # for a classifier that has no length of its own
WHOLE_SECONDS = 38  # longer audio is cut up, because attention grows with the square of the length
SEAM_SECONDS = (3, 12)  # how long after one seam the next may lie
CONTEXT_SECONDS = 0.5  # read beyond each seam
PAUSE_SECONDS = 0.5


class Window(NamedTuple):
    """In samples of the recording: where the window lies, and the part of it whose output counts."""

    start: int
    end: int
    first: int
    last: int


def equal_windows(clip: Item, seconds: float) -> list[Item]:
    """Equal parts of about that length, so that a long recording weighs by its length."""
    count = int(clip.size / seconds + 0.5)
    if count < 2:
        return [clip]
    size = clip.size / count
    starts = ((clip.start or 0) + i * size for i in range(count))
    return [clip._replace(name=f"{clip.name}, from {start:.1f} s", size=size, start=start) for start in starts]


def classifier_windows(clip: Item, seconds: float) -> list[Item]:
    """Each window carries the clip's labels. They are cut as the model cuts them, to the millisecond."""
    if clip.size <= seconds:
        return [clip]
    starts = window_starts(int(1000 * clip.size), max(1, int(1000 * seconds)))
    return [clip._replace(start=(clip.start or 0) + start / 1000, size=seconds) for start in starts]


class _SampleBuffer:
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


def with_context(config: D2VAudioConfig, blocks: Iterable[np.ndarray]) -> Iterator[tuple[Window, np.ndarray]]:
    """For outputs at every frame. The windows overlap, meet in pauses, and begin on the recording's own frames.

    They are about a sentence long, because a model normalises all of its input together, other speakers included.
    """
    hop, buffer, first = config.inputs_to_logits_ratio, _SampleBuffer(blocks), 0
    whole = min(WHOLE_SECONDS, config.longest_seconds)
    scale = min(1, whole / (SEAM_SECONDS[1] + 2 * CONTEXT_SECONDS))
    earliest, latest, context, pause = (
        max(1, int(scale * s * config.sampling_rate) // hop) * hop
        for s in (*SEAM_SECONDS, CONTEXT_SECONDS, PAUSE_SECONDS)
    )
    limit = max(int(whole * config.sampling_rate), latest + context)
    while (end := buffer.reach(limit)) > limit:
        candidates = buffer.samples[first + earliest - buffer.start : first + latest - buffer.start]
        seam = first + earliest + _quietest(candidates, hop, pause)
        yield buffer.cut(Window(max(0, first - context), seam + context, first, seam))
        first, limit = seam, seam + latest + context
    yield buffer.cut(Window(max(0, first - context), end, first, end))


def _quietest(samples: np.ndarray, hop: int, length: int) -> int:
    """The middle of the quietest stretch of that length, on a frame."""
    if len(samples) < length:
        return 0
    energies = np.convolve(samples.reshape(-1, hop).var(1), np.ones(length // hop), "valid")
    return (int(energies.argmin()) + length // hop // 2) * hop


def side_by_side(size: int, blocks: Iterable[np.ndarray]) -> Iterator[tuple[Window, np.ndarray]]:
    """For a classifier: the windows that its `forward` would cut from the whole recording."""
    buffer, first = _SampleBuffer(blocks), 0
    while (end := buffer.reach(first + size)) > first + size:
        yield buffer.cut(Window(first, first + size, first, first + size))
        first += size
    yield buffer.cut(Window(window_starts(end, size)[-1], end, first, end))


def counted_frames(config: D2VAudioConfig, window: Window) -> slice:
    hop, frames = config.inputs_to_logits_ratio, config.num_frames(window.end - window.start)
    return slice((window.first - window.start) // hop, min(frames, -((window.start - window.last) // hop)))


def join_frames(config: D2VAudioConfig, outputs: Iterable[tuple[Window, Tensor]]) -> Iterator[Tensor]:
    """The outputs for the windows of `with_context`, without the context: each frame of the recording once."""
    return (frames[counted_frames(config, window)] for window, frames in outputs)
