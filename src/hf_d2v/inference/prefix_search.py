"""CTC prefix beam search with no language model, which needs no extra."""

import heapq
import math
from collections import defaultdict

import numpy as np

Hypothesis = tuple[list[int], float]  # labels, and their score as a natural logarithm
MIN_LOG_PROB = -8.0  # a label that is less likely in a frame is not tried there


def prefix_search(log_probs: np.ndarray, blank: int, width: int, floor: float = MIN_LOG_PROB) -> list[Hypothesis]:
    """The likeliest label sequences, best first, each with the sum over all of its alignments."""
    # By prefix: its probability if the last frame is a blank, and if it is not, both over `exp(scale)`.
    beam: dict[tuple[int, ...], list[float]] = {(): [1.0, 0.0]}
    scale = 0.0
    for row in log_probs:
        tried = np.flatnonzero(row >= min(floor, row.max()))
        grown: dict[tuple[int, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])
        for label, chance in zip(tried.tolist(), np.exp(row[tried], dtype=float).tolist(), strict=True):
            for prefix, (after_blank, after_label) in beam.items():
                if label == blank:
                    grown[prefix][0] += chance * (after_blank + after_label)
                elif prefix and prefix[-1] == label:
                    grown[prefix][1] += chance * after_label
                    grown[(*prefix, label)][1] += chance * after_blank
                else:
                    grown[(*prefix, label)][1] += chance * (after_blank + after_label)
        best = heapq.nlargest(width, grown.items(), key=lambda entry: sum(entry[1]))
        top = sum(best[0][1])
        beam, scale = {prefix: [a / top, b / top] for prefix, (a, b) in best if a + b}, scale + math.log(top)
    return [(list(prefix), scale + math.log(sum(chances))) for prefix, chances in beam.items()]
