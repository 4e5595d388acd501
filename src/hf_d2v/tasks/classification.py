"""What is particular to training a classifier: its labels, mixing, and its scores."""

import logging
from typing import Any

import numpy as np
import torch
from transformers.utils import ModelOutput

from ..data.batching.collators import D2VDataCollatorForClassification
from ..data.batching.mixing import Mixing
from ..data.labels.cells import infer_problem, read_labels
from ..data.labels.label_set import LabelSet
from ..errors import UserError
from ..hub.loading import open_model
from ..metrics.classification import HEADLINES, classification_scores, describe
from ..models.classification import IGNORED, MULTI, REGRESSION, SINGLE, classification_loss, problem_type
from ..recipes.applicability import Unread
from ..training.run import Run
from ..training.run_data import RunData
from ..training.run_sources import RunSources
from ..training.splitting import train_and_validation
from ..training.task import Batch
from .finetuning import FinetuningTask
from .heads import KeptHead

logger = logging.getLogger(__name__)
WEAKEST = 100


class ClassificationTask(FinetuningTask):
    """The data, processor, collator, mixing and metrics of a classifier, a tagger or a regression model."""

    def __init__(self, run: Run, data: Any, eval_data: Any) -> None:
        settings, config = run.settings, run.config
        sources = RunSources(run, data, eval_data)
        corpora = sources.corpora(labelled=True)
        problem = config.problem_type or infer_problem(corpora[0])
        _check(run, problem)
        train = read_labels(corpora[0], problem)
        names = sorted({name for item in train.items for name in item.label})
        corpora = train_and_validation(run, [train, *(read_labels(corpus, problem, names) for corpus in corpora[1:])])
        count = run.recipe.model.get("num_labels")
        found = LabelSet.found_in(corpora if settings.eval_fraction else corpora[:1], problem, count)
        labels, self.kept_head = _choose_labels(run, found)
        if count != len(labels.names):
            run.refuse(Unread("num_labels", f"here, where the labels call for {len(labels.names)} outputs"))
        config.update(labels.config_fields())
        logger.info("The task is %s, with %d output(s).", problem.replace("_", " "), len(labels.names))

        corpora = [labels.require_known(corpus) for corpus in corpora]
        corpora, inputs = run.modality.prepare_labelled(run.setup, corpora, new_head=self.kept_head is None)
        super().__init__(run, RunData(sources, corpora, inputs, labels))
        self.processor = inputs.processor
        self.collator = D2VDataCollatorForClassification(config, self.processor)
        self.metrics = ClassificationMetrics(config, settings.metric_for_best_model)

        if self.data.plan.steps_per_epoch == len(corpora[0]):
            run.refuse(Unread("mixup_prob mixup_alpha cutmix_alpha", "with a single example in each step"))
        mixup_prob = settings.mixup_prob if inputs.can_mix else 0
        options = mixup_prob, settings.mixup_alpha, settings.cutmix_alpha, settings.label_smoothing_factor
        self.mixing = Mixing(inputs, *options) if mixup_prob or settings.label_smoothing_factor else None

    def read_outputs(self, output: ModelOutput, batch: Batch) -> list[Any]:
        return list(zip(output.logits.float().cpu().numpy(), batch["labels"].cpu().numpy(), strict=True))


def _check(run: Run, problem: str) -> None:
    settings = run.settings
    if problem != SINGLE:
        run.refuse(Unread("label_smoothing_factor", "on tags or numbers: it is for one class in each row"))
    if settings.balanced_sampling and problem == REGRESSION:
        raise UserError("--balanced_sampling needs classes, and these labels are numbers for regression")
    if settings.metric_for_best_model not in (None, *HEADLINES[problem]):
        raise UserError(f"--metric_for_best_model must be one of {', '.join(HEADLINES[problem])} for these labels")


def _choose_labels(run: Run, found: LabelSet) -> tuple[LabelSet, KeptHead | None]:
    """The head's labels, given those `found` in the data, and the trained head if one goes on."""
    if run.folder.checkpoint:
        own = LabelSet.of(open_model(run.folder.checkpoint).config)
        if own.extended(found) == own:  # otherwise it is other data, which the run's identity will refuse
            return own, KeptHead(len(own.names))
        return found, None

    inherited = LabelSet.of(run.start.config) if run.start and run.start.head == "classifier" else None
    keep_head = run.settings.keep_head
    if inherited is None or inherited.problem != found.problem:
        run.refuse(Unread("keep_head", f"unless --model has a head for {found.problem.replace('_', ' ')}"))
    if inherited is None or keep_head is False:
        return found, None

    labels = inherited.extended(found)
    if labels is None and keep_head:
        if found.problem == REGRESSION:
            raise UserError(f"--keep_head needs {len(inherited.names)} number(s) in each row, as --model has")
        labels = LabelSet(found.problem, [*inherited.names, *found.names])
    if labels is None:
        logger.warning("The starting model has other labels, so its head is replaced. --keep_head adds to them.")
        return found, None
    if set(labels.names) != set(found.names) or labels != inherited:
        known, new = len(inherited.names), len(labels.names) - len(inherited.names)
        logger.info("The head keeps its %d labels, and gets %d new ones. `--keep_head false` replaces it.", known, new)
    return labels, KeptHead(len(labels.names))


class ClassificationMetrics:
    """`Trainer`'s `compute_metrics`: the scores that suit the config's `problem_type`."""

    stuck_advice = (
        "The model still gives every example the same class at step %d; train for more --max_steps, or change "
        "--learning_rate."
    )

    def __init__(self, config: Any, best_by: str | None = None) -> None:
        self.config, self.best_by = config, best_by
        # Of the latest evaluation.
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
