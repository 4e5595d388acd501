"""The likeliest path through the CTC lattice that spells given labels. Time and memory are frames times labels."""

from collections.abc import Sequence

import numpy as np

from ..errors import UserError

# What a path pays, in nats, for leaving the text or the speech. Forcing a wrong text costs about 5 a character.
GAP_COST = 20.0  # once for each gap
UNSPOKEN_COST = 3.0  # for each label that is passed over
UNWRITTEN_COST = 0.5  # at most, for each frame of speech that has no label


def best_path(
    log_probs: np.ndarray, labels: Sequence[int], blank: int, boundaries: np.ndarray | None = None
) -> np.ndarray:
    """For each frame, the position in `labels` that it spells, or -1 if it spells none.

    Args:
        log_probs: `[frames, symbols]`.
        labels: The symbols to spell.
        blank: CTC's blank symbol.
        boundaries: Rising positions from 0 to `len(labels)`, at which the path may pass over labels or over speech.
            Without them it spells every label.
    """
    # State 2i is the blank before label i, and state 2i + 1 is that label.
    symbols = np.full(2 * len(labels) + 1, blank)
    symbols[1::2] = labels
    # A path may jump over a blank, unless that parts two equal labels.
    jump_cost = np.full(len(symbols), np.inf)
    jump_cost[2:][symbols[2:] != symbols[:-2]] = 0
    gaps = None if boundaries is None else _Gaps(boundaries, log_probs, blank)

    padded = np.full(len(symbols) + 2, -np.inf)  # two places in front stand for states before the first
    scores = padded[2:]
    scores[0] = 0
    advanced = np.zeros((len(log_probs), len(symbols)), bool)
    jumped = np.zeros_like(advanced)
    for frame, row in enumerate(log_probs):
        if gaps:
            gaps.step(frame, scores)
        by_advancing, by_jumping = padded[1:-1], padded[:-2] - jump_cost
        advanced[frame] = by_advancing > scores
        best = np.maximum(scores, by_advancing)
        jumped[frame] = by_jumping > best
        scores[:] = np.maximum(best, by_jumping) + row[symbols]
    if gaps:
        gaps.step(len(log_probs), scores)

    state = len(symbols) - (2 if padded[-2] > padded[-1] else 1)
    if scores[state] == -np.inf:
        raise UserError(f"{len(labels)} characters do not fit into {len(log_probs)} frames")
    path = np.full(len(log_probs), -1)
    frame = len(log_probs)
    while True:
        if gaps:
            frame, state = gaps.trace_back(frame, state)
        if frame == 0:
            return path
        frame -= 1
        if state % 2:
            path[frame] = state // 2
        state -= 2 if jumped[frame, state] else int(advanced[frame, state])


class _Gaps:
    """The two moves that are open at a boundary: on to a later boundary at once, or waiting through any speech."""

    def __init__(self, boundaries: np.ndarray, log_probs: np.ndarray, blank: int) -> None:
        self.states = 2 * boundaries
        self.index_of_state = {state: i for i, state in enumerate(self.states.tolist())}
        self.unspoken_costs = UNSPOKEN_COST * boundaries
        self.waiting_log_probs = np.maximum(log_probs[:, blank], log_probs.max(1) - UNWRITTEN_COST)
        self.waiting = np.full(len(boundaries), -np.inf)  # the best score of a path that waits at each
        shape = (len(log_probs) + 1, len(boundaries))
        self.began_waiting, self.ended_waiting = np.zeros(shape, bool), np.zeros(shape, bool)
        self.skipped_from, self.skipped_to = np.zeros(shape, bool), np.zeros(shape, bool)

    def step(self, frame: int, scores: np.ndarray) -> None:
        """Raises `scores` by the moves that are made just before `frame`."""
        here = scores[self.states]
        self.ended_waiting[frame] = self.waiting > here
        here = np.maximum(here, self.waiting)

        comparable = here + self.unspoken_costs
        best_so_far = np.maximum.accumulate(comparable)
        by_skipping = best_so_far - self.unspoken_costs - GAP_COST
        self.skipped_from[frame] = comparable == best_so_far
        self.skipped_to[frame] = by_skipping > here
        here = np.maximum(here, by_skipping)
        scores[self.states] = here

        if frame < len(self.waiting_log_probs):
            by_beginning = here - GAP_COST
            self.began_waiting[frame] = by_beginning > self.waiting
            self.waiting = np.maximum(self.waiting, by_beginning) + self.waiting_log_probs[frame]

    def trace_back(self, frame: int, state: int) -> tuple[int, int]:
        """The frame and state that the best path had before the gap that ends here, if one does."""
        index = self.index_of_state.get(state)
        if index is None:
            return frame, state
        while True:
            if self.skipped_to[frame, index]:
                index = int(np.flatnonzero(self.skipped_from[frame, :index])[-1])
            if not self.ended_waiting[frame, index]:
                return frame, int(self.states[index])
            frame -= 1
            while not self.began_waiting[frame, index]:
                frame -= 1
