"""A model's scores together with what they were measured on, for cards and reports."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from huggingface_hub import EvalResult

from ..data.corpus import Corpus
from ..metrics.classification import TITLES, describe
from ..modalities import MODALITIES
from .stored import is_repo_name

OWN_DATA = "the author's own data"


def hub_dataset(source: object) -> str | None:
    """The name of a data source if it is on the Hub. A local path is nobody else's business."""
    if isinstance(source, str) and is_repo_name(source) and not Path(source).exists():
        return source
    return None


@dataclass(frozen=True)
class Evaluation:
    """Scores, the rows that they came from, how many were skipped, and how the transcripts were rewritten."""

    scores: dict[str, Any]
    dataset: str | None = None  # its name on the Hub
    split: str | None = None  # as the data names it
    dataset_config: str | None = None
    dataset_revision: str | None = None
    held_out: bool = False  # the rows are a part that was set aside from the training data
    count: int = 0
    skipped: int = 0
    noun: str = "row"
    text_rules: str | None = None  # in words, if transcripts were scored
    trained_on: int = 0  # how many of the rows the model was trained on

    @classmethod
    def of(
        cls,
        scores: dict[str, Any],
        corpus: Corpus,
        source: object,
        *,
        dataset_config: str | None = None,
        dataset_revision: str | None = None,
        held_out: bool = False,
        text_rules: str | None = None,
    ) -> Self:
        """A run's scores on `corpus`, which was read from `source`."""
        return cls(
            scores,
            dataset=hub_dataset(source),
            split=corpus.split,
            dataset_config=dataset_config,
            dataset_revision=dataset_revision,
            held_out=held_out,
            count=len(corpus),
            skipped=len(corpus.skipped),
            noun=corpus.noun,
            text_rules=text_rules,
        )

    @classmethod
    def from_result(
        cls, result: dict[str, Any], dataset_config: str | None = None, dataset_revision: str | None = None
    ) -> Self:
        """What `Predictor.evaluate` returned."""
        noun = next(modality.noun for modality in MODALITIES.values() if f"{modality.noun}s" in result)
        return cls(
            result,
            dataset=hub_dataset(result.get("data")),
            split=result.get("split"),
            dataset_config=dataset_config,
            dataset_revision=dataset_revision,
            count=result[f"{noun}s"],
            skipped=result["skipped"],
            noun=noun,
            text_rules=result.get("text_rules"),
            trained_on=result.get("trained_on", 0),
        )

    def __str__(self) -> str:
        return f"{describe(self.scores)} on {self.describe_rows()}"

    def describe_rows(self) -> str:
        """Such as "120 clips of google/fleurs (config tr_tr, split test), 2 skipped; text rules: lower case"."""
        text = f"{self.count:,} {self.noun}s {'held out from' if self.held_out else 'of'} {self.dataset or OWN_DATA}"
        if part := _listed({"config": self.dataset_config, "split": self.split, "revision": self.dataset_revision}):
            text += f" ({part})"
        text += f", {self.skipped:,} skipped"
        if self.trained_on:
            text += f", {self.trained_on:,} of them trained on"
        if self.text_rules:
            text += f"; text rules: {self.text_rules}"
        return text

    def results(self, task: str) -> list[EvalResult]:
        """The entries of a card's `model-index`."""
        # A score on a part of a split is no result on the data set, so it must not be listed as one.
        dataset = None if self.held_out else self.dataset
        unnamed = "Held out from the training data" if self.held_out else OWN_DATA.capitalize()
        counts = {f"{self.noun}s": self.count, "skipped": self.skipped}
        if self.trained_on:
            counts["trained_on"] = self.trained_on
        scores = {name: self.scores[name] for name in TITLES if self.scores.get(name) is not None}
        return [
            EvalResult(
                task_type=task,
                dataset_type=dataset or "private",
                dataset_name=dataset or unnamed,
                dataset_config=self.dataset_config,
                dataset_split=None if self.held_out else self.split,
                dataset_revision=self.dataset_revision,
                dataset_args=dict(counts),
                metric_type=name,
                metric_name=TITLES[name],
                metric_value=round(score, 4),
                metric_args={"text_rules": self.text_rules} if self.text_rules else None,
            )
            for name, score in scores.items()
            if math.isfinite(score)
        ]


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items() if value is not None)
