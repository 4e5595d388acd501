"""Cuts a step's examples, in their order, into micro-batches. One costs its examples times the longest of them."""

from itertools import pairwise

import numpy as np

PRECISION = 0.002  # to which the lowest possible cost is found


def cut_to_fit(lengths: np.ndarray, budget: float) -> list[int]:
    """The bounds of the fewest micro-batches that each cost at most `budget`, or hold a single example."""
    bounds = [0]
    while bounds[-1] < len(lengths):
        max_count = int(budget / lengths[bounds[-1]]) + 1  # no later example can be among them
        longest = np.maximum.accumulate(lengths[bounds[-1] : bounds[-1] + max_count])
        costs = longest * np.arange(1, len(longest) + 1)
        bounds.append(bounds[-1] + max(1, int(np.searchsorted(costs, budget, "right"))))
    return bounds


def cut_evenly(lengths: np.ndarray, parts: int) -> list[range]:
    """The positions in each of `parts` micro-batches, of which the dearest is as cheap as can be. Some may be empty."""
    too_low, enough = lengths.sum() / parts, float(lengths.max(initial=0) * len(lengths))
    while parts > 1 and enough > (1 + PRECISION) * too_low:
        budget = (too_low * enough) ** 0.5
        if len(cut_to_fit(lengths, budget)) - 1 <= parts:
            enough = budget
        else:
            too_low = budget
    bounds = cut_to_fit(lengths, enough)
    bounds += [len(lengths)] * (parts + 1 - len(bounds))
    return [range(first, end) for first, end in pairwise(bounds)]
