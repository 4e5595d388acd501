"""How well scores rank the true tags: within each row (LRAP), and within each class (average precision).

A tag's rank counts every score that is at least as high, so ties go against it, as in scikit-learn.
"""

from typing import Any

import numpy as np

from ..errors import UserError


def _checked(predictions: Any, references: Any) -> tuple[np.ndarray, np.ndarray]:
    try:
        scores, truth = np.asarray(predictions), np.asarray(references)
    except ValueError:
        raise UserError("every row of predictions and references needs one number for each class") from None
    if scores.ndim != 2 or scores.shape != truth.shape or not scores.size:
        raise UserError(
            f"predictions and references must both be [rows, classes], not {scores.shape} and {truth.shape}"
        )
    positive = truth == 1
    if np.count_nonzero(positive) != np.count_nonzero(truth):
        raise UserError("references must be 0 or 1")
    if np.isnan(scores).any():
        raise UserError("predictions must not be NaN")
    return scores, positive


def _precisions(scores: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Row, column and precision of each positive: the share of positives among all that its row ranks as high."""
    rows, columns = np.nonzero(positive)
    own = scores[rows, columns]
    bounds = np.searchsorted(rows, np.arange(len(scores) + 1))
    below = _count_below(np.sort(scores).ravel(), rows * scores.shape[1], (rows + 1) * scores.shape[1], own)
    missed = _count_below(own[np.lexsort((own, rows))], bounds[rows], bounds[rows + 1], own)
    return rows, columns, (np.diff(bounds)[rows] - missed) / (scores.shape[1] - below)


def _count_below(ordered: np.ndarray, first: np.ndarray, end: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A binary search for all `values` at once, each in its own sorted stretch of `ordered`, which holds it."""
    low, high = first, end - 1
    for _ in range(int((end - first).max(initial=0)).bit_length()):
        middle = (low + high) // 2
        below = ordered[middle] < values
        low, high = np.where(below, middle + 1, low), np.where(below, high, middle)
    return low - first


def _means(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """NaN for a group with no values."""
    with np.errstate(invalid="ignore"):
        return np.bincount(groups, values, count) / np.bincount(groups, minlength=count)


def lrap(predictions: Any, references: Any) -> dict[str, Any]:
    """A row with no tag counts as 1 in `lrap`, as in scikit-learn, and not at all in the other two."""
    scores, positive = _checked(predictions, references)
    rows, columns, precisions = _precisions(scores, positive)
    return {
        "lrap": float(np.nan_to_num(_means(rows, precisions, len(scores)), nan=1).mean()),
        "lwlrap": float(precisions.mean()) if len(rows) else np.nan,
        "per_class": _means(columns, precisions, scores.shape[1]).tolist(),
    }


def mean_average_precision(predictions: Any, references: Any) -> dict[str, Any]:
    """A class with no positive has NaN, and is left out of the mean."""
    scores, positive = (np.ascontiguousarray(x.T) for x in _checked(predictions, references))
    classes, _, precisions = _precisions(scores, positive)
    per_class = _means(classes, precisions, len(scores))
    return {"map": float(np.nanmean(per_class)) if len(classes) else np.nan, "per_class": per_class.tolist()}
