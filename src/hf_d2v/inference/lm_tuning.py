"""Chooses a language model's weights on validation data, and saves it with the recogniser."""

import filecmp
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..errors import UserError
from ..hub.stored import LM_FOLDER
from ..metrics.edits import error_rates
from .language_model import LanguageModel
from .predictor import Predictor
from .transcription import Transcriber

GRID = {
    "alpha": (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.3, 1.7),
    "beta": (-2.0, -1.0, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0),
    "unk_score_offset": (-10.0, -6.0, -3.0, -1.5, 0.0),
}


def tune_lm(
    model: str | Path, data: Any, lm: str | Path | None = None, num_beams: int | None = None, **options: Any
) -> dict[str, Any]:
    """Returns the weights with their scores. The acoustic model runs once, and only the search is repeated."""
    folder = Path(model).expanduser() / LM_FOLDER
    if not folder.parent.is_dir():
        raise UserError(f"{model} is not a folder that the weights could be saved in; run `hf-d2v convert` on it first")
    predictor = Predictor(model, lm, num_beams)
    if (start := predictor.lm) is None:
        raise UserError(f"{model} has no language model; name one with --lm")
    if folder.exists() and not filecmp.cmp(LanguageModel.open(folder).path, start.path, shallow=False):
        raise UserError(f"{folder} holds another language model; move it away first")
    corpus = predictor.load_corpus(data, **{"default_split": "validation"} | options)
    corpus, cached = predictor.over_corpus(corpus, lambda outputs: np.concatenate(list(predictor.log_probs(outputs))))
    references = [predictor.alphabet.rules(item.text) for item in corpus.items]

    def rates(candidate: LanguageModel | None) -> dict[str, float]:
        transcribe = Transcriber(predictor.config, predictor.alphabet, num_beams if candidate else 1, candidate)
        return error_rates([transcribe([log_probs])["text"] for log_probs in cached], references)

    # Along the grid, to whichever neighbour is best, until none is better.
    here = tuple(int(np.abs(np.array(values) - getattr(start, name)).argmin()) for name, values in GRID.items())
    tried: dict[tuple[int, ...], tuple[tuple[float, float], LanguageModel, dict[str, float]]] = {}
    with tqdm(desc="Tuning", unit="setting", leave=False, disable=None) as bar:
        while True:
            for step in [(0, 0, 0), *np.eye(3, dtype=int), *-np.eye(3, dtype=int), (2, 1, 0), (1, 1, 0), (-1, -1, 0)]:
                place = tuple(np.clip(np.add(here, step), 0, [len(values) - 1 for values in GRID.values()]).tolist())
                if place not in tried:
                    weights: dict[str, Any] = {name: GRID[name][i] for name, i in zip(GRID, place, strict=True)}
                    scores = rates(candidate := replace(start, **weights))
                    # In a script without spaces, WER says little.
                    tried[place] = (0 if start.over_characters else scores["wer"], scores["cer"]), candidate, scores
                    bar.update()
            if (best := min(tried, key=lambda place: tried[place][0])) == here:
                break
            here = best
    _, tuned, scores = tried[here]
    tuned.save(folder)
    greedy = {f"greedy_{name}": rate for name, rate in rates(None).items()}
    return {name: getattr(tuned, name) for name in GRID} | scores | greedy | {"clips": len(corpus)}
