"""Runs a network over a stream of arrays, in batches of like length, and gives the outputs in the stream's order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..data.inputs import Inputs

READ_AHEAD = 10  # batches, among which to find arrays of like length
MAX_OUTPUTS = 2**26  # log-probabilities that wait to be decoded
Piece = tuple[Any, np.ndarray | None]  # a note that comes back with the output, and the array if there is one
Network = Callable[[list[np.ndarray]], Sequence[Any]]


def batches_ahead(inputs: Inputs) -> int:
    """How many batches a recogniser may run before their outputs are used. A large alphabet makes those large."""
    outputs_of_batch = inputs.config.vocab_size * inputs.numbers_in_batch // inputs.config.inputs_to_logits_ratio
    return max(1, min(READ_AHEAD, MAX_OUTPUTS // outputs_of_batch))


def in_batches(
    network: Network, pieces: Iterable[Piece], budget: int, read_ahead: int = READ_AHEAD
) -> Iterator[tuple[Any, Any]]:
    """A padded batch holds up to `budget` numbers, or one array that is larger."""
    held, total = [], 0
    for piece in pieces:
        held.append(piece)
        total += 0 if piece[1] is None else piece[1].size
        if total >= read_ahead * budget:
            yield from _run(network, held, budget)
            held, total = [], 0
    yield from _run(network, held, budget)


def _run(network: Network, pieces: list[Piece], budget: int) -> Iterator[tuple[Any, Any]]:
    arrays = {i: array for i, (_, array) in enumerate(pieces) if array is not None}
    waiting, outputs = sorted(arrays, key=lambda i: arrays[i].size), dict[int, Any]()
    while waiting:
        batch = [waiting.pop()]
        longest = max(1, arrays[batch[0]].size)
        while waiting and len(batch) < budget // longest and arrays[waiting[-1]].size >= 0.8 * longest:
            batch.append(waiting.pop())
        outputs |= dict(zip(batch, network([arrays[i] for i in batch]), strict=True))
    return ((note, outputs.get(i)) for i, (note, _) in enumerate(pieces))
