"""Keeps the rows that a model was trained on out of its scores, unless they are asked for."""

from pathlib import Path

import numpy as np

from ..data.corpus import Corpus
from ..data.splits.overlap import CHANCE_SHARE, content_keys, find_overlap
from ..data.splits.split_names import kind_of
from ..errors import UserError
from ..hub.training_keys import training_keys


class TrainingRows:
    """What a run's folder remembers of its training data. Nothing is known of any other model."""

    def __init__(self, model: str | Path) -> None:
        self.model = model
        self.keys = training_keys(model)

    def among(self, corpus: Corpus) -> np.ndarray:
        """For each item, whether the model was trained on it."""
        if self.keys is None:
            return np.zeros(len(corpus), bool)
        return find_overlap(content_keys(corpus), self.keys) >= 0

    def screen(self, corpus: Corpus, allowed: bool = False) -> Corpus:
        """The rows to score. Training rows raise `UserError`, unless they are `allowed` or are the training data."""
        trained = self.among(corpus)
        if allowed or not trained.any() or self._is_training_data(corpus, trained):
            return corpus
        if corpus.recurs_by_chance and trained.mean() <= CHANCE_SHARE:
            flags = iter(trained)
            return corpus.without(lambda _: "the model was trained on the same text" if next(flags) else None)
        raise UserError(
            f"{self.model} was trained on {trained.sum()} of the {len(corpus)} {corpus.noun}s of {corpus.source}, "
            f"such as {corpus.items[int(trained.argmax())].name}; give other data, or add --allow_training_rows"
        )

    def _is_training_data(self, corpus: Corpus, trained: np.ndarray) -> bool:
        """Whether it is a training split, or the run's own data, whole and under no name of held-out data."""
        kind = kind_of(corpus.split or Path(corpus.source).name)
        if kind is not None or self.keys is None:
            return kind == "train"
        return bool(trained.all() and (find_overlap(self.keys, content_keys(corpus)) >= 0).all())
