"""The metrics through `evaluate`, and beam search with a language model."""

import io
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from add_noise import with_noise
from inference_rows import recogniser, rows_of, sound
from race import Row

import hf_d2v

TAGS_A_CLIP = 2.7  # as in AudioSet
WEIGHTS = {"alpha": 0.65, "beta": 1.5, "unk_score_offset": -6.0}  # as `lm tune` finds them on noisy speech


def transcripts(count: int) -> tuple[list[str], list[str]]:
    """Of 5 to 35 words, a tenth of which are wrong."""
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list("etaoinshrdlu"), rng.integers(2, 9))) for _ in range(5000)])
    said = [rng.integers(len(words), size=rng.integers(5, 35)) for _ in range(count)]
    heard = [np.where(rng.random(len(row)) < 0.1, row[::-1], row) for row in said]
    return [" ".join(words[row]) for row in heard], [" ".join(words[row]) for row in said]


def rankings(clips: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    truth = (rng.random((clips, classes)) < TAGS_A_CLIP / classes).astype(np.int64)
    return (rng.standard_normal(truth.shape) + 2 * truth).astype(np.float32), truth


def scoring(ours: bool, name: str, make: Callable[[], tuple[Any, Any]]) -> Callable[[], Any]:
    if ours:
        metric = hf_d2v.metrics.load(name)
    elif name in ("wer", "cer"):
        import jiwer

        peer = getattr(jiwer, name)
    else:
        from sklearn import metrics

        peer = metrics.average_precision_score if name == "map" else metrics.label_ranking_average_precision_score
    predictions, references = make()

    def work() -> dict[str, str]:
        value = (
            metric.compute(predictions=predictions, references=references) if ours else peer(references, predictions)
        )
        return {"note": f"{value[name] if isinstance(value, dict) else value:.5f}"}

    work()
    return work


def metrics(args: Namespace) -> Iterator[Row]:
    texts = {f"{count:,} utterances": partial(transcripts, count) for count in (100, 20_000)}
    tags = {f"{shape[0]:,} x {shape[1]} scores": partial(rankings, *shape) for shape in [(500, 10), (20_000, 527)]}
    for name, title, inputs in [
        ("wer", "WER", texts),
        ("cer", "CER", texts),
        ("lrap", "LRAP", tags),
        ("map", "mAP", tags),
    ]:
        for (described, make), target in zip(inputs.items(), (1, 5), strict=True):
            yield Row(title, described, partial(scoring, False, name, make), partial(scoring, True, name, make), target)


def searching(ours: bool, model: str, path: Path, clips: list[np.ndarray], references: list[str]) -> Any:
    """The same logits, words and weights, and 100 beams."""
    from hf_d2v.inference.language_model import LanguageModel
    from hf_d2v.inference.transcription import Transcriber
    from hf_d2v.metrics.edits import error_rates

    predictor, lm = hf_d2v.Predictor(model), replace(LanguageModel.open(path), **WEIGHTS)
    transcriber = Transcriber(predictor.config, predictor.alphabet, 100, lm)
    if not ours:
        from pyctcdecode import build_ctcdecoder

        search = transcriber.library
        peer = build_ctcdecoder([*search.ids, ""], str(lm.path), lm.words, lm.alpha, lm.beta, lm.unk_score_offset)

    def work() -> dict[str, str]:
        texts = [transcriber([x])["text"] if ours else peer.decode(x[:, search.columns], 100) for x in clips]
        return {"note": f"WER {error_rates(texts, references)['wer']:.2%}"}

    return work


def beam_search(args: Namespace) -> Iterator[Row]:
    model, rows = recogniser(args)[0], rows_of(args, "librispeech/test")
    predictor = hf_d2v.Predictor(model)
    for described, count, decibels in [("12 clean clips", 12, 100), ("60 clips at 9.5 dB", 60, 9.5)]:
        rng = np.random.default_rng(0)
        noisy = [with_noise(sound(io.BytesIO(row["audio"]["bytes"])), decibels, rng) for row in rows[:count]]
        clips = [x for _, x in predictor.each(noisy, lambda outputs: np.concatenate([*predictor.log_probs(outputs)]))]
        same = model, args.data / "lm/3gram.arpa", clips, [row["text"] for row in rows[:count]]
        yield Row(
            "Beam search with a language model",
            described,
            partial(searching, False, *same),
            partial(searching, True, *same),
            4,
        )
