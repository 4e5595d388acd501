"""A model's frame outputs for many recordings of any length, batched by length and returned in order."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.collators import pad_audio
from ..models.configuration import D2VAudioConfig

WINDOW_SECONDS = 30  # longer audio is cut up, because attention grows with the square of the length
CONTEXT_SECONDS = 4  # heard on each side of a window
BATCH_SECONDS = 60
SORTED_SECONDS = 600  # how much audio is read ahead to find clips of like length

Network = Callable[[dict[str, Tensor]], Tensor]


class _Window(NamedTuple):
    samples: np.ndarray
    frames: slice  # those of its output that are kept


def _windows(config: D2VAudioConfig, samples: np.ndarray) -> list[_Window]:
    hop, total = config.inputs_to_logits_ratio, config.num_frames(len(samples))
    size, context = (seconds * config.sampling_rate // hop for seconds in (WINDOW_SECONDS, CONTEXT_SECONDS))
    if total <= size + 2 * context:
        return [_Window(samples, slice(total))]
    windows = []
    for start in range(0, total, size):
        first = max(0, start - context)
        kept = slice(start - first, min(start + size, total) - first)
        windows.append(_Window(samples[first * hop : (start + size + context) * hop], kept))
    return windows


@torch.inference_mode()
def _run(network: Network, config: D2VAudioConfig, clips: list[np.ndarray]) -> list[Tensor]:
    cut = [_windows(config, samples) for samples in clips]
    windows = [window for clip in cut for window in clip]
    waiting = sorted(range(len(windows)), key=lambda i: len(windows[i].samples))
    outputs = {}
    while waiting:
        batch = [waiting.pop()]
        longest = len(windows[batch[0]].samples)
        room = BATCH_SECONDS * config.sampling_rate // max(1, longest)
        while waiting and len(batch) < room and len(windows[waiting[-1]].samples) >= 0.8 * longest:
            batch.append(waiting.pop())
        for i, output in zip(batch, network(pad_audio([windows[i].samples for i in batch])).cpu(), strict=True):
            outputs[i] = output[windows[i].frames]
    ordered = (outputs[i] for i in range(len(windows)))
    return [torch.cat([next(ordered) for _ in clip]) for clip in cut]


def frame_outputs(network: Network, config: D2VAudioConfig, clips: Iterable[np.ndarray]) -> Iterator[Tensor]:
    held, total = [], 0
    for samples in clips:
        held.append(samples)
        total += len(samples)
        if total >= SORTED_SECONDS * config.sampling_rate:
            yield from _run(network, config, held)
            held, total = [], 0
    yield from _run(network, config, held)
