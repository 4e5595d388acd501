"""Parts a run's training data from its validation data."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from ..data.corpus import Corpus
from ..data.splits.overlap import content_keys, find_overlap, refuse_overlap
from .migration import hold_out_as_in_0_3
from .run import Run

logger = logging.getLogger(__name__)


def train_and_validation(run: Run, corpora: Sequence[Corpus]) -> list[Corpus]:
    """With the skipped items accounted for, and any validation part sharing nothing with the training part."""
    settings = run.settings
    kept = [corpus.account(settings.max_skipped_fraction) for corpus in corpora]
    if run.folder.began_in_0_3:
        return _split_as_in_0_3(run, kept)
    if settings.eval_fraction:
        return list(kept[0].hold_out(settings.eval_fraction, settings.seed))
    if len(kept) > 1:
        kept[0] = refuse_overlap(kept[0], kept[1], settings.drop_overlap)
    return kept


def _split_as_in_0_3(run: Run, corpora: list[Corpus]) -> list[Corpus]:
    """The parts that the run began with. It is too late to part them if they overlap, so its scores say so."""
    if run.settings.eval_fraction:
        corpora = list(hold_out_as_in_0_3(corpora[0], run.settings.eval_fraction, run.settings.seed))
    if len(corpora) == 1:
        return corpora
    train, validation = corpora
    trained_on = int((find_overlap(content_keys(validation), content_keys(train)) >= 0).sum())
    if trained_on:
        logger.warning("%d of this run's validation rows are also in its training data.", trained_on)
    return [train, replace(validation, trained_on=trained_on)]
