"""What is particular to training a classifier: its labels, the windows of long clips, mixing, and its scores."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..data.collators import D2VDataCollatorForClassification
from ..data.corpus import Corpus
from ..data.label_cells import infer_problem, read_labels
from ..data.labels import LabelSet
from ..data.mixing import Mixing
from ..errors import UserError
from ..metrics.classification import HEADLINES, classification_scores, describe
from ..models.classification import IGNORED, MULTI, REGRESSION, SINGLE, classification_loss, problem_type
from ..models.pooling import window_starts
from .run import Run
from .run_data import RunData

logger = logging.getLogger(__name__)
WEAKEST = 100


class ClassificationTask:
    def __init__(self, run: Run, data: Any, eval_data: Any) -> None:
        settings, config = run.settings, run.config
        corpora = run.corpora(data, eval_data, labelled=True)
        problem = config.problem_type or infer_problem(corpora[0])
        _check(settings, problem, config.modality)
        corpora = run.usable([read_labels(corpus, problem) for corpus in corpora])
        labels = LabelSet.found_in(
            corpora if settings.eval_fraction else corpora[:1], problem, run.recipe.model.get("num_labels")
        )
        inherited = LabelSet.of(run.start.config) if run.start and run.start.head == "classifier" else None
        self.keeps_head = bool(
            inherited and inherited.problem == problem and sorted(inherited.names) == sorted(labels.names)
        )
        if inherited and not self.keeps_head:
            logger.warning("The starting model has other labels, so its head is replaced.")
        labels = inherited if inherited and self.keeps_head else labels
        config.update(labels.config_fields())
        logger.info("The task is %s, with %d output(s).", problem.replace("_", " "), len(labels.names))

        corpora = [labels.require_known(corpus) for corpus in corpora]
        texts = (corpora[0].input(item) for item in corpora[0].items) if config.modality == "text" else ()
        inputs = run.inputs([text.strip()] if isinstance(text, str) else [*map(str.strip, text)] for text in texts)
        if config.modality == "text":
            config.reads_pairs = not isinstance(corpora[0].inputs[0], str)
            if any(isinstance(corpus.inputs[0], str) == config.reads_pairs for corpus in corpora):
                raise UserError("the training and the validation data must both be single texts, or both pairs")
            corpora = [_tokenised(corpus, inputs) for corpus in corpora]
        elif config.modality == "audio":
            longest = max(clip.size for clip in corpora[0].items)
            config.window_seconds = run.recipe.model.get("window_seconds") or min(settings.max_seconds, longest)
            corpora[0] = _in_windows(corpora[0], settings.max_seconds)
        self.data, self.processor = RunData(corpora, inputs, run, labels), inputs.processor
        self.collator = D2VDataCollatorForClassification(config, self.processor)
        self.metrics = ClassificationMetrics(config, settings.metric_for_best_model)
        options = settings.mixup_prob, settings.mixup_alpha, settings.cutmix_alpha, settings.label_smoothing_factor
        self.mixing = Mixing(inputs, *options) if settings.mixup_prob or settings.label_smoothing_factor else None


def _check(settings: Any, problem: str, modality: str) -> None:
    if settings.mixup_prob and modality == "text":
        raise UserError("--mixup_prob is for sounds and images")
    if settings.balanced_sampling and problem == REGRESSION:
        raise UserError("--balanced_sampling needs classes, and these labels are numbers for regression")
    if settings.metric_for_best_model not in (None, *HEADLINES[problem]):
        raise UserError(f"--metric_for_best_model must be one of {', '.join(HEADLINES[problem])} for these labels")


def _tokenised(corpus: Corpus, inputs: Any) -> Corpus:
    arrays, cut = inputs.encode([corpus.input(item) for item in corpus.items])
    if cut:
        message = "%d texts of %s are cut to %d tokens, such as %s."
        logger.warning(message, len(cut), corpus.source, len(arrays[cut[0]]), corpus.items[cut[0]].name)
    items = [item._replace(size=len(array)) for item, array in zip(corpus.items, arrays, strict=True)]
    return replace(corpus, items=items, inputs={item.row: array for item, array in zip(items, arrays, strict=True)})


def _in_windows(corpus: Corpus, seconds: float) -> Corpus:
    """Each window of a long clip carries the clip's labels. They are cut as the model cuts them, to the millisecond."""
    items = []
    for clip in corpus.items:
        if clip.size <= seconds:
            items.append(clip)
        else:
            starts = window_starts(int(1000 * clip.size), max(1, int(1000 * seconds)))
            items += [clip._replace(start=(clip.start or 0) + start / 1000, size=seconds) for start in starts]
    return replace(corpus, items=items)


class ClassificationMetrics:
    """`Trainer`'s `compute_metrics`: the scores that suit the config's `problem_type`."""

    stuck_advice = (
        "The model still gives every example the same class at step %d; train for more --max_steps, or change "
        "--learning_rate."
    )

    def __init__(self, config: Any, best_by: str | None = None) -> None:
        self.config, self.best_by = config, best_by
        # Of the latest evaluation, for the `Reporter`.
        self.details: dict[str, Any] = {}
        self.summary, self.stuck = "", False

    def __call__(self, evaluation: Any) -> dict[str, float]:
        problem, labels = problem_type(self.config), evaluation.label_ids
        counted = (labels != IGNORED).reshape(len(labels), -1).any(1)
        logits, labels = evaluation.predictions[counted], labels[counted]
        scores = classification_scores(problem, logits, labels)
        self._per_class = scores.get("per_class", [])
        scores = {name: scores[name] for name in HEADLINES[problem]}
        self.summary = describe(scores)
        self.stuck = problem == SINGLE and len(np.unique(logits.argmax(1))) == 1 < len(np.unique(labels))
        # With a single tag, every ranking of a row is perfect. Of equal scores, that with the lower loss is better.
        name = self.best_by or ("map" if (problem, logits.shape[1]) == (MULTI, 1) else HEADLINES[problem][0])
        loss = classification_loss(self.config, torch.tensor(logits), torch.tensor(labels), None)
        rank = np.nan_to_num(scores[name] if name == "mse" else -scores[name], nan=1) + 1e-6 * np.tanh(float(loss or 0))
        return scores | {"rank": float(rank)}

    def findings(self, _: list[str]) -> dict[str, Any]:
        """The weakest classes of the latest evaluation."""
        known = sorted((score, i) for i, score in enumerate(self._per_class) if not np.isnan(score))[:WEAKEST]
        measure = "LRAP" if problem_type(self.config) == MULTI else "Recall"
        return {"measure": measure, "per_class": [(self.config.id2label[i], score) for score, i in known]}
