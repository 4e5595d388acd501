"""What the tasks that train a head on labelled data share."""

import logging
from typing import Any

import numpy as np
from transformers import EvalPrediction, PreTrainedModel

from ..data.batching.examples import Examples
from ..hub.loading import open_model
from ..models.classification import IGNORED
from ..models.registry import model_classes
from ..training.results import evaluation_of
from ..training.run import Run
from ..training.run_data import RunData
from ..training.task import Scores, Task
from .heads import HEAD_WEIGHTS, KeptHead

logger = logging.getLogger(__name__)
PATIENCE = 3  # evaluations in a row, after which a model that is stuck is reported


class FinetuningTask(Task):
    """Scores the validation data, or else a sample of the training data.

    `metrics` is the head's `compute_metrics` for `Trainer`. `read_outputs` gives a prediction and a label for it.
    """

    title = "Fine-tuning"
    evaluates = True
    metrics: Any
    kept_head: KeptHead | None

    def __init__(self, run: Run, data: RunData) -> None:
        self.run, self.data = run, data
        self.keeps_best = data.validation is not None
        self.evaluated: Examples = data.validation or data.sample
        self.score_prefix = "eval" if data.validation else "eval_train"
        self._stuck_for = 0  # evaluations

    def build_model(self) -> PreTrainedModel:
        run = self.run
        model_class = model_classes(run.config)[run.recipe.head]
        if run.start:
            run.modality.adapt_for_finetuning(run.config, run.start.weights)
        if run.folder.checkpoint:
            model = open_model(run.folder.checkpoint).load(model_class, run.config)
        elif run.start:
            if self.kept_head:
                self.kept_head.grow(run.start.weights)
            fresh = () if self.kept_head else HEAD_WEIGHTS
            model = run.start.load(model_class, run.config, (*HEAD_WEIGHTS, "d2v.mask_token"), fresh=fresh)
        else:
            model = model_class(run.config)

        # Random weights have nothing to protect, so then the convolutions learn too.
        if run.start:
            run.modality.freeze_for_finetuning(model, run.settings)
        if run.settings.freeze_encoder:
            model.freeze_base_model()
        return model

    def score(self, model: PreTrainedModel, step: int, results: list[Any]) -> Scores:
        predictions, labels = (_stack(rows) for rows in zip(*results, strict=True))
        scores = self.metrics(EvalPrediction(predictions, labels))
        rank = scores.pop("rank")
        self._report(step)
        part = f"{'validation' if self.data.validation else 'training'} {self.data.noun}s"
        findings = {"step": step, "part": part, "summary": self.metrics.summary}
        findings |= self.metrics.findings([item.name for item in self.evaluated.corpus.items])
        values = {f"{self.score_prefix}_{name}": score for name, score in scores.items()}
        return Scores(values | self.metrics.details, rank, findings)

    def _report(self, step: int) -> None:
        rows = evaluation_of(self.run, self, {}).describe_rows()
        kind = "validation" if self.data.validation else "scored"
        logger.info("Step %d, %s on %s: %s", step, kind, rows, self.metrics.summary)
        self._stuck_for = self._stuck_for + 1 if self.metrics.stuck else 0
        if self._stuck_for >= PATIENCE or (self._stuck_for and step == self.run.folder.settings.max_steps):
            logger.warning(self.metrics.stuck_advice, step)


def _stack(rows: tuple[np.ndarray, ...]) -> np.ndarray:
    """Rows of unequal length are padded, as `Trainer` does."""
    if rows[0].ndim == 0:
        return np.stack(rows)
    width = max(map(len, rows))
    return np.stack([np.pad(row, (0, width - len(row)), constant_values=IGNORED) for row in rows])
