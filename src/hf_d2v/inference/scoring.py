"""What `evaluate` reports, given a model's answers for a corpus."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.corpus import Corpus
from ..data.labels import LabelSet
from ..data.vocabulary import TextRules
from ..files import write_text
from ..metrics import edits
from ..metrics.classification import classification_scores


def score_texts(corpus: Corpus, texts: list[str], rules: TextRules, errors: str | Path | None) -> dict[str, Any]:
    references = [edits.characters(rules(clip.text)) for clip in corpus.items]
    if errors:
        rows = [
            {"clip": clip.name, "reference": said, "prediction": heard, "edits": edits.aligned(heard, said)}
            for clip, heard, said in zip(corpus.items, texts, references, strict=True)
        ]
        write_text(Path(errors), "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return edits.error_rates(texts, references) | edits.edit_counts(texts, references, edits.words) | _counts(corpus)


def score_labels(corpus: Corpus, found: list[tuple[Tensor, bool]], labels: LabelSet) -> dict[str, Any]:
    """`found` has each item's logits, and whether it was cut."""
    logits, cut = zip(*found, strict=True)
    targets = np.array([labels.target(item.label) for item in corpus.items])
    scores = classification_scores(labels.problem, torch.stack(logits).numpy(), targets)
    per_class = scores.pop("per_class", None)
    result = {name: _defined(score) for name, score in scores.items()} | _counts(corpus)
    if per_class:
        result["per_class"] = dict(zip(labels.names, map(_defined, per_class), strict=True))
    return result | ({"truncated": sum(cut)} if any(cut) else {})


def _counts(corpus: Corpus) -> dict[str, Any]:
    return {f"{corpus.noun}s": len(corpus), "skipped": len(corpus.skipped)}


def _defined(score: float) -> float | None:
    return None if math.isnan(score) else score
