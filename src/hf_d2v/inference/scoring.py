"""What `evaluate` reports, given a model's answers for a corpus."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.corpus import Corpus
from ..data.labels.label_set import LabelSet
from ..files import write_text
from ..metrics import edits
from ..metrics.classification import class_scores, classification_scores
from ..models.classification import SINGLE
from .scoring_rules import ScoringRules
from .training_rows import TrainingRows


def score_texts(corpus: Corpus, texts: list[str], rules: ScoringRules, errors: str | Path | None) -> dict[str, Any]:
    """The error rates of `texts`, which are rewritten by the same rules as their references."""
    texts = [edits.characters(rules(text)) for text in texts]
    references = [edits.characters(rules(clip.text)) for clip in corpus.items]
    if errors:
        rows = [
            {
                "clip": clip.name,
                "reference": reference,
                "prediction": predicted,
                "edits": edits.aligned(predicted, reference),
            }
            for clip, predicted, reference in zip(corpus.items, texts, references, strict=True)
        ]
        write_text(Path(errors), "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return (
        edits.error_rates(texts, references)
        | edits.edit_counts(texts, references, edits.words)
        | {"text_rules": rules.describe()}
    )


def score_labels(corpus: Corpus, found: list[tuple[Tensor, bool]], labels: LabelSet) -> dict[str, Any]:
    """`found` has each item's predicted class, or else its logits, and whether it was cut."""
    answers, cut = zip(*found, strict=True)
    predictions = torch.stack(answers).numpy()
    targets = np.array([labels.target(item.label) for item in corpus.items])
    if labels.problem == SINGLE:
        scores = class_scores(predictions, targets, len(labels.names))
    else:
        scores = classification_scores(labels.problem, predictions, targets)
    per_class = scores.pop("per_class", None)
    result: dict[str, Any] = {name: _defined(score) for name, score in scores.items()}
    if per_class:
        result["per_class"] = dict(zip(labels.names, map(_defined, per_class), strict=True))
    return result | ({"truncated": sum(cut)} if any(cut) else {})


def describe_rows(corpus: Corpus, training_rows: TrainingRows) -> dict[str, Any]:
    """Which rows a score came from. It has `trained_on` only if the model was trained on some of them."""
    rows = {
        f"{corpus.noun}s": len(corpus),
        "skipped": len(corpus.skipped),
        "data": corpus.source,
        "split": corpus.split,
    }
    trained_on = int(training_rows.among(corpus).sum())
    return rows | {"trained_on": trained_on} if trained_on else rows


def _defined(score: float) -> float | None:
    return None if math.isnan(score) else score
