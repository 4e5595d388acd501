"""Transcripts, labels or embeddings from a saved model, and its score on data that has the answers."""

import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..data.audio import stream_audio
from ..data.cells import explained
from ..data.corpus import Corpus, Skip
from ..data.inputs import inputs_for
from ..data.label_cells import read_labels
from ..data.labels import LabelSet
from ..data.loading import load_corpus
from ..data.vocabulary import Alphabet
from ..errors import BadInput, UserError
from ..files import write_text
from ..hub.loading import open_model
from ..metrics import edits
from ..metrics.classification import classification_scores
from ..models.classification import MULTI, REGRESSION
from ..models.pooling import pool_windows
from ..models.registry import RECOGNISERS, model_classes
from . import windows
from .batching import Piece, in_batches, numbers_in_batch
from .events import Events
from .features import features
from .language_model import LanguageModel
from .transcription import Transcriber

logger = logging.getLogger(__name__)
OnError = Callable[[int, BadInput], None]
Outputs = Iterator[tuple[Any, Any]]  # of one source: each piece's window, or whether its text was cut, and its output


class Predictor:
    """A saved model, in fp32, on the GPU if there is one.

    A CTC model decodes with `lm`, or with its own language model unless `lm` is `"none"`, or else greedily.
    """

    def __init__(
        self,
        model: str | Path,
        lm: str | Path | None = None,
        num_beams: int | None = None,
        hotwords: Sequence[str] = (),
        lm_weight: float | None = None,
        word_bonus: float | None = None,
    ) -> None:
        saved = open_model(model)
        self.name, self.config, self.num_beams = model, saved.config, num_beams
        self.head = "encoder" if saved.head == "pretraining" else saved.head
        self.recognises = self.head in RECOGNISERS
        if (self.config.modality == "text" or self.recognises) and saved.processor is None:
            raise UserError(f"{model} has no tokenizer; save the one it was trained with there too")
        if (self.head != "ctc" and (lm not in (None, "none") or hotwords)) or (
            num_beams is not None and (num_beams < 1 or not self.recognises)
        ):
            raise UserError("--lm and --hotwords are for CTC models, and --num_beams, of 1 or more, for any recogniser")
        source = None if lm == "none" or self.head != "ctc" else lm or saved.stored.language_model()
        weights: Any = {name: x for name, x in (("alpha", lm_weight), ("beta", word_bonus)) if x is not None}
        if weights and not (source and all(map(math.isfinite, weights.values()))):
            raise UserError(
                "--lm_weight and --word_bonus must be finite, and need a language model; name one with --lm"
            )
        if source and not lm:
            logger.info("Decoding with the model's own language model; --lm none turns it off.")
        self.lm = replace(LanguageModel.open(source), **weights) if source else None
        if self.recognises:
            self.alphabet = Alphabet(saved.processor.tokenizer)
            width = num_beams if self.head == "ctc" else 1  # a speller has searched already
            self.transcriber = Transcriber(self.config, self.alphabet, width, self.lm, hotwords)
        self.inputs = inputs_for(self.config, saved.processor)
        self.labels = LabelSet.of(self.config)
        self.model = saved.load(model_classes(self.config)[self.head]).to(
            "cuda" if torch.cuda.is_available() else "cpu"
        )

    def __call__(self, source: Any, **options: Any) -> dict[str, Any]:
        """The result for a recording, an image, a text or a pair of texts."""
        return next(self.predict([source], **options))[1]

    def predict(
        self,
        sources: Iterable[Any],
        on_error: OnError | None = None,
        top_k: int = 5,
        timestamps: bool = False,
        threshold: float = 0.5,
        n_best: int = 1,
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """The position and result of each source, in order. An unreadable one raises, or goes to `on_error`.

        A recogniser gives `text`, and on request `words` with their times and the `n_best` texts. A classifier gives
        the `top_k` `labels`, and with `timestamps` the `events` that reach `threshold`. A model with no head gives the
        mean token as `embedding`. A result has `truncated` if a text was too long.
        """
        is_tagger = self.head == "classifier" and self.config.modality == "audio" and self.labels.problem != REGRESSION
        if timestamps and not (is_tagger or self.recognises):
            raise UserError(
                f"timestamps are for models that transcribe, classify or tag audio, and {self.name} does not"
            )
        if min(top_k, n_best) < 1 or not 0 <= threshold <= 1 or (n_best > 1 and self.head != "ctc"):
            raise UserError("top_k and n_best, which is for CTC, must be at least 1, and threshold from 0 to 1")
        if self.recognises:
            return self._each(
                sources, lambda outputs: self.transcriber(self.log_probs(outputs), n_best, timestamps), on_error
            )
        classify = partial(self._classify, top_k=top_k, threshold=threshold if timestamps else None)
        return self._each(sources, classify if self.head == "classifier" else self._embed, on_error)

    def align(self, audio: Any, transcript: str) -> list[dict[str, Any]]:
        """The `word`, `start`, `end` and `confidence` of each word of a known text."""
        if self.head != "ctc":
            raise UserError(f"alignment needs a CTC model, and {self.name} is not one")
        return next(
            self._each([audio], lambda outputs: self.transcriber.align(self.log_probs(outputs), transcript), None)
        )[1]

    def _each(
        self, sources: Iterable[Any], combine: Callable[[Outputs], Any], on_error: OnError | None
    ) -> Iterator[tuple[int, Any]]:
        def pieces() -> Iterator[Piece]:
            for position, source in enumerate(sources):
                try:
                    yield from (((position, note), array) for note, array in self._cut(source))
                except BadInput as error:
                    yield (position, error), None

        def checked(outputs: Iterable[Any]) -> Outputs:
            for (_, note), output in outputs:
                if isinstance(note, BadInput):
                    raise note
                yield note, output

        for position, outputs in groupby(
            in_batches(self._forward, pieces(), numbers_in_batch(self.config)), lambda output: output[0][0]
        ):
            try:
                result = combine(checked(outputs))
            except BadInput as error:
                if on_error is None:
                    raise
                on_error(position, error)
            else:
                yield position, result

    def _cut(self, source: Any) -> Iterator[Piece]:
        config = self.config
        if config.modality == "vision":
            yield False, self.inputs.load(source)
        elif config.modality == "text":
            if self.head == "classifier" and config.reads_pairs == isinstance(source, str):
                raise UserError(
                    f"{self.name} was trained on {'pairs of texts' if config.reads_pairs else 'single texts'}"
                )
            (array,), cut = self.inputs.encode([source])
            yield bool(cut), array
        elif self.head != "classifier":
            yield from windows.with_context(config, stream_audio(source, config.sampling_rate))
        else:
            size = config.window_samples if config.window_seconds else windows.WINDOW_SECONDS * config.sampling_rate
            for window, samples in windows.side_by_side(size, stream_audio(source, config.sampling_rate)):
                if not window.end:
                    with explained(source, "audio"):
                        raise BadInput("no samples")
                yield window, samples

    @torch.inference_mode()
    def _forward(self, arrays: list[np.ndarray]) -> list[Any]:
        batch = {name: tensor.to(self.model.device) for name, tensor in self.inputs.pad(arrays).items()}
        if self.recognises:
            search = {"num_beams": self.num_beams} if self.head == "seq2seq" else {}
            return list(self.model(**batch, **search).logits.log_softmax(-1).cpu())
        if self.head == "classifier" and self.config.modality == "audio":
            output = self.model(**batch, output_frame_logits=True)
            return list(zip(output.logits.cpu(), output.frame_logits.cpu(), strict=True))
        if self.head == "classifier":
            return [(logits, None) for logits in self.model(**batch).logits.cpu()]
        return features(self.model, batch)

    def _frames(self, outputs: Outputs) -> Iterator[Tensor]:
        return (frames[windows.counted_frames(self.config, window)] for window, frames in outputs)

    def log_probs(self, outputs: Outputs) -> Iterator[np.ndarray]:
        return (frames.numpy() for frames in self._frames(outputs))

    def _embed(self, outputs: Outputs) -> dict[str, Any]:
        if self.config.modality != "audio":
            ((cut, (vector,)),) = outputs
            return {"embedding": vector.tolist()} | ({"truncated": True} if cut else {})
        sums, counts = zip(*((frames.sum(0), len(frames)) for frames in self._frames(outputs)), strict=True)
        return {"embedding": (torch.stack(sums).sum(0) / max(1, sum(counts))).tolist()}

    def _logits(self, outputs: Outputs, events: Events | None = None) -> tuple[Tensor, bool]:
        """Those of the whole source, and whether it was cut."""
        if self.config.modality != "audio":
            ((cut, (logits, _)),) = outputs
            return logits, cut
        rows, ends = [], []
        for window, (logits, frame_logits) in outputs:
            rows.append(logits)
            ends.append(window.end)
            if events:
                events.add(window, self._scores(frame_logits).numpy())
        return pool_windows(self.config, torch.stack(rows), ends), False

    def _scores(self, logits: Tensor) -> Tensor:
        problem = self.labels.problem
        return logits if problem == REGRESSION else logits.sigmoid() if problem == MULTI else logits.softmax(-1)

    def _classify(self, outputs: Outputs, top_k: int, threshold: float | None) -> dict[str, Any]:
        events = None if threshold is None else Events(self.config, threshold)
        logits, cut = self._logits(outputs, events)
        scores, names = self._scores(logits).tolist(), self.labels.names
        order = range(len(names)) if self.labels.problem == REGRESSION else logits.argsort(descending=True)[:top_k]
        result: dict[str, Any] = {"labels": [{"label": names[i], "score": scores[i]} for i in order]}
        return result | ({"events": events.listed()} if events else {}) | ({"truncated": True} if cut else {})

    def load_corpus(self, source: Any, **options: Any) -> Corpus:
        """The data to `evaluate` this model on: by default the test split, with transcripts or labels."""
        self._require_head()
        needs = {"transcribed": self.recognises, "labelled": self.head == "classifier", "default_split": "test"}
        return load_corpus(source, modality=self.config.modality, **needs | options)

    def _require_head(self) -> None:
        if self.head == "encoder":
            raise UserError(f"{self.name} has no head to score; run `hf-d2v finetune` on it first")

    def over_corpus(
        self, corpus: Corpus, combine: Callable[[Outputs], Any], max_skipped_fraction: float = 0.25
    ) -> tuple[Corpus, list[Any]]:
        """The items that could be read, and what `combine` makes of the outputs for each."""
        failed: list[Skip] = []
        results = self._each(
            map(corpus.input, corpus.items),
            combine,
            lambda i, error: failed.append(Skip(corpus.items[i].name, error.reason)),
        )
        found = dict(iter(tqdm(results, "Scoring", len(corpus), leave=False, disable=None)))
        read = replace(corpus, items=[corpus.items[i] for i in found], skipped=corpus.skipped + failed)
        return read.account(max_skipped_fraction), list(found.values())

    def evaluate(
        self, corpus: Corpus, max_skipped_fraction: float = 0.25, errors: str | Path | None = None
    ) -> dict[str, Any]:
        """WER and CER under the model's own text rules, or the scores that suit its labels; None if undefined.

        `errors` is a new file for each utterance's aligned errors, as JSON Lines.
        """
        self._require_head()
        if errors and (not self.recognises or Path(errors).exists() or not Path(errors).parent.is_dir()):
            raise UserError(f"--errors is for recognisers, and {errors} must be a new file in a folder that exists")
        if self.recognises:
            scored, texts = self.over_corpus(
                corpus, lambda outputs: self.transcriber(self.log_probs(outputs))["text"], max_skipped_fraction
            )
            references = [edits.characters(self.alphabet.rules(clip.text)) for clip in scored.items]
            if errors:
                rows = [
                    {"clip": clip.name, "reference": said, "prediction": heard, "edits": edits.aligned(heard, said)}
                    for clip, heard, said in zip(scored.items, texts, references, strict=True)
                ]
                write_text(Path(errors), "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
            counts: dict[str, Any] = {"clips": len(scored), "skipped": len(scored.skipped)}
            return edits.error_rates(texts, references) | edits.edit_counts(texts, references, edits.words) | counts
        corpus = self.labels.require_known(read_labels(corpus, self.labels.problem, self.labels.names))
        scored, found = self.over_corpus(corpus, self._logits, max_skipped_fraction)
        counts = {f"{corpus.noun}s": len(scored), "skipped": len(scored.skipped)}
        logits, cut = zip(*found, strict=True)
        targets = np.array([self.labels.target(item.label) for item in scored.items])
        scores = classification_scores(self.labels.problem, torch.stack(logits).numpy(), targets)
        if per_class := scores.pop("per_class", None):
            counts |= {"per_class": dict(zip(self.labels.names, map(_defined, per_class), strict=True))}
        return (
            {name: _defined(score) for name, score in scores.items()}
            | counts
            | ({"truncated": sum(cut)} if any(cut) else {})
        )


def _defined(score: float) -> float | None:
    return None if math.isnan(score) else score
