"""Decoded audio, a block at a time, and the limits that hold for every recording."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...errors import BadInput

BLOCK_SIZE = 2**16  # samples decoded at once
MAX_HOURS = 48  # of one recording
MAX_RATE = 1_000_000  # in Hz; more comes only from a damaged header
CUT_SHORT = "the file is damaged or cut short: it holds less than its header says"
JOINED = "it is several files joined end to end; join their samples with an audio editor"
UNREADABLE = "the file is damaged or is not audio"


class Block(NamedTuple):
    samples: np.ndarray  # `[channels, samples]`, of any numeric type
    rate: int

    @property
    def seconds(self) -> float:
        return self.samples.shape[1] / self.rate


def cut(blocks: Iterable[Block], start: float, seconds: float) -> Iterator[Block]:
    """The blocks' samples from `start` on, for that many seconds."""
    for rate, same_rate in groupby(blocks, lambda block: block.rate):
        first = round(start * rate)
        last = first + round(min(seconds * rate, 2**62))
        for block in same_rate:
            length = block.samples.shape[1]
            if max(first, 0) < min(last, length):
                yield Block(block.samples[:, max(first, 0) : last], rate)
            if last <= length:
                return
            first, last, start = first - length, last - length, start - block.seconds


def check_limits(seconds: float, rate: int) -> None:
    if seconds > 3600 * MAX_HOURS:
        raise BadInput(f"it is longer than {MAX_HOURS} hours")
    if not 0 < rate <= MAX_RATE:
        raise BadInput(UNREADABLE)
