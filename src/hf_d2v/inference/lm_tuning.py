"""Chooses a language model's weights on validation data, and saves it with the recogniser."""

import filecmp
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..data.text.casing import Case
from ..errors import UserError
from ..hub.stored import LM_FOLDER
from ..metrics.edits import error_rates
from .language_model import LanguageModel
from .predictor import Predictor
from .scoring import describe_rows
from .scoring_rules import ScoringRules
from .transcription import Transcriber

GRID = {
    "alpha": (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.3, 1.7),
    "beta": (-2.0, -1.0, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0),
    "unk_score_offset": (-10.0, -6.0, -3.0, -1.5, 0.0),
}
# From a point of the grid to those that are tried next. The first two weights tend to rise together.
STEPS = [(0, 0, 0), *np.eye(3, dtype=int), *-np.eye(3, dtype=int), (2, 1, 0), (1, 1, 0), (-1, -1, 0)]
Point = tuple[int, ...]  # an index for each weight


def tune_lm(
    model: str | Path,
    data: Any,
    lm: str | Path | None = None,
    num_beams: int | None = None,
    *,
    max_skipped_fraction: float = 0.25,
    allow_training_rows: bool = False,
    text_case: Case | None = None,
    remove_punctuation: bool | None = None,
    language: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Returns the weights with their scores. The acoustic model runs once, and only the search is repeated.

    The keyword arguments are those of `Predictor.evaluate`, and `options` those of `load_corpus`.
    """
    folder = Path(model).expanduser() / LM_FOLDER
    if not folder.parent.is_dir():
        raise UserError(f"{model} is not a folder that the weights could be saved in; run `hf-d2v convert` on it first")
    predictor = Predictor(model, lm, num_beams)
    start = predictor.lm
    if start is None:
        raise UserError(f"{model} has no language model; name one with --lm")
    if folder.exists() and not filecmp.cmp(LanguageModel.open(folder).path, start.file.readable, shallow=False):
        raise UserError(f"{folder} holds another language model; move it away first")

    corpus = predictor.load_corpus(data, **{"default_split": "validation"} | options)
    corpus = predictor.training_rows.screen(corpus, allow_training_rows)
    rules = ScoringRules(predictor.alphabet, text_case, remove_punctuation, language)
    rules.require_language(item.text for item in corpus.items)
    corpus, cached = predictor.over_corpus(
        corpus, lambda outputs: np.concatenate(list(predictor.log_probs(outputs))), max_skipped_fraction
    )
    references = [rules(item.text) for item in corpus.items]

    def rates(candidate: LanguageModel | None) -> dict[str, float]:
        transcribe = Transcriber(predictor.config, predictor.alphabet, num_beams if candidate else 1, candidate)
        return error_rates([rules(transcribe([log_probs])["text"]) for log_probs in cached], references)

    tuned, scores = _walk_grid(start, rates)
    tuned.save(folder)
    weights = {name: getattr(tuned, name) for name in GRID}
    greedy = {f"greedy_{name}": rate for name, rate in rates(None).items()}
    rows = describe_rows(corpus, predictor.training_rows)
    return weights | scores | greedy | rows | {"text_rules": rules.describe()}


def _walk_grid(
    start: LanguageModel, rates: Callable[[LanguageModel], dict[str, float]]
) -> tuple[LanguageModel, dict[str, float]]:
    """Goes to whichever neighbour is best, until none is better."""
    # In a script without spaces, WER says little.
    ranked_by = ["cer"] if start.over_characters else ["wer", "cer"]
    last = [len(values) - 1 for values in GRID.values()]

    with tqdm(desc="Tuning", unit="setting", leave=False, disable=None) as bar:

        @cache
        def attempt(point: Point) -> tuple[LanguageModel, dict[str, float]]:
            weights: dict[str, Any] = {name: GRID[name][i] for name, i in zip(GRID, point, strict=True)}
            candidate = replace(start, **weights)
            bar.update()
            return candidate, rates(candidate)

        here = tuple(int(np.abs(np.array(values) - getattr(start, name)).argmin()) for name, values in GRID.items())
        while True:
            neighbours = [tuple(np.clip(np.add(here, step), 0, last).tolist()) for step in STEPS]
            best = min(neighbours, key=lambda point: [attempt(point)[1][name] for name in ranked_by])
            if best == here:
                return attempt(here)
            here = best
