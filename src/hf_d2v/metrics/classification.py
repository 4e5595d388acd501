"""Scores of predicted classes and numbers, and which of them suit each kind of head."""

from typing import Any

import numpy as np

from ..errors import UserError
from ..models.classification import MULTI, REGRESSION, SINGLE
from .ranking import lrap, mean_average_precision

HEADLINES = {  # the first chooses the best checkpoint
    SINGLE: ("accuracy", "f1", "matthews_correlation"),
    MULTI: ("lwlrap", "lrap", "map"),
    REGRESSION: ("pearsonr", "spearmanr", "mse"),
}
TITLES = {
    **{"wer": "WER", "cer": "CER", "accuracy": "accuracy", "f1": "F1", "matthews_correlation": "Matthews"},
    **{"lwlrap": "label-weighted LRAP", "lrap": "LRAP", "map": "mAP"},
    **{"pearsonr": "Pearson", "spearmanr": "Spearman", "mse": "squared error"},
}


def _paired(predictions: Any, references: Any) -> tuple[np.ndarray, np.ndarray]:
    given, true = (np.asarray(x) for x in (predictions, references))
    given, true = (x[:, 0] if x.shape[1:] == (1,) else x for x in (given, true))
    if given.ndim != 1 or given.shape != true.shape or not given.size:
        raise UserError(f"predictions and references must be equally long lists, not {given.shape} and {true.shape}")
    return given, true


def _tallies(predictions: Any, references: Any) -> tuple[np.ndarray, ...]:
    """The classes that occur, and how often each is rightly predicted, predicted and true."""
    classes, ids = np.unique(np.concatenate(_paired(predictions, references)), return_inverse=True)
    given, true = ids.reshape(2, -1)
    return classes, *(np.bincount(x, minlength=len(classes)).astype(float) for x in (true[given == true], given, true))


def accuracy(predictions: Any, references: Any) -> float:
    return float(np.equal(*_paired(predictions, references)).mean())


def f1(predictions: Any, references: Any, average: str = "binary", pos_label: Any = 1) -> float:
    """Of the class `pos_label`, or the `macro`, `weighted` or `micro` mean over the classes that occur."""
    classes, right, given, true = _tallies(predictions, references)
    weights = {"binary": classes == pos_label, "macro": np.ones_like(true), "weighted": true, "micro": given + true}
    if average not in weights or (average == "binary" and len({*classes.tolist(), pos_label}) > 2):
        raise UserError("average must be macro, weighted or micro, or binary for pos_label and one other class")
    return float((2 * right / (given + true)) @ weights[average] / max(1, weights[average].sum()))


def matthews_correlation(predictions: Any, references: Any) -> float:
    """0 if either side has only one class."""
    _, right, given, true = _tallies(predictions, references)
    total = true.sum()
    spread = np.sqrt((total**2 - given @ given) * (total**2 - true @ true))
    return float((right.sum() * total - given @ true) / spread) if spread else 0.0


def pearsonr(predictions: Any, references: Any) -> float:
    """NaN if either side is constant."""
    x, y = _paired(predictions, references)
    return float(np.corrcoef(x, y)[0, 1]) if np.ptp(x) and np.ptp(y) else np.nan


def spearmanr(predictions: Any, references: Any) -> float:
    """Equal values share their mean rank."""

    def ranks(x: np.ndarray) -> np.ndarray:
        ordered = np.sort(x)
        return np.where(np.isnan(x), np.nan, ordered.searchsorted(x) + ordered.searchsorted(x, "right"))

    return pearsonr(*map(ranks, _paired(predictions, references)))


def classification_scores(problem: str, logits: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """The problem's `HEADLINES` and, for classes and tags, `per_class`: recall or LRAP, NaN where a class is absent."""
    if problem == MULTI:
        ranked = mean_average_precision(logits, labels >= 0.5) | lrap(logits, labels >= 0.5)
        return {name: ranked[name] for name in (*HEADLINES[MULTI], "per_class")}
    if problem == REGRESSION:
        outputs = list(zip(logits.T, labels.reshape(logits.shape).T, strict=True))
        scores = {f.__name__: float(np.mean([f(*pair) for pair in outputs])) for f in (pearsonr, spearmanr)}
        return scores | {"mse": float(np.square(logits - labels.reshape(logits.shape)).mean())}
    return class_scores(logits.argmax(1), labels, logits.shape[1])


def class_scores(given: np.ndarray, labels: np.ndarray, count: int) -> dict[str, Any]:
    """`classification_scores` for one of `count` classes, from the predicted ids alone."""
    with np.errstate(invalid="ignore"):
        recall = np.bincount(labels, given == labels, count) / np.bincount(labels, minlength=count)
    return {
        "accuracy": accuracy(given, labels),
        "f1": f1(given, labels, "binary" if count == 2 else "macro"),
        "matthews_correlation": matthews_correlation(given, labels),
        "per_class": recall.tolist(),
    }


def describe(scores: dict[str, Any]) -> str:
    def shown(name: str, score: float | None) -> str:
        return (
            "undefined" if score is None else f"{score:.2%}" if name in ("accuracy", "wer", "cer") else f"{score:.4f}"
        )

    return ", ".join(f"{title} {shown(name, scores[name])}" for name, title in TITLES.items() if name in scores)
