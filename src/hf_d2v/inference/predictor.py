"""Transcripts, labels or embeddings from a saved model, and its score on data that has the answers."""

import math
from collections.abc import Callable, Iterable, Iterator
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
from ..hub.loading import open_model
from ..metrics import edits
from ..metrics.classification import classification_scores
from ..models.classification import MULTI, REGRESSION
from ..models.pooling import pool_windows
from ..models.registry import model_classes
from . import windows
from .batching import Piece, in_batches
from .events import Events

BATCH_SECONDS, BATCH_PATCHES, BATCH_TOKENS = 60, 2048, 2048
OnError = Callable[[int, BadInput], None]
Outputs = Iterator[tuple[Any, Any]]  # of one source: each piece's window, or whether its text was cut, and its output


class Predictor:
    """A saved model, in fp32, on the GPU if there is one."""

    def __init__(self, model: str | Path) -> None:
        saved = open_model(model)
        self.name, self.config = model, saved.config
        self.head = "encoder" if saved.head == "pretraining" else saved.head
        if (self.config.modality == "text" or self.head == "ctc") and saved.processor is None:
            raise UserError(f"{model} has no tokenizer; save the one it was trained with there too")
        self.inputs = inputs_for(self.config, saved.processor)
        self.alphabet: Any = Alphabet(saved.processor.tokenizer) if self.head == "ctc" else None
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
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """The position and result of each source, in order. An unreadable one raises, or goes to `on_error`.

        A result has `text`, or the `top_k` `labels` (and with `timestamps` the `events` that reach `threshold`), or
        from a model with no head the mean token as `embedding`. It has `truncated` if a text was too long.
        """
        is_tagger = self.head == "classifier" and self.config.modality == "audio" and self.labels.problem != REGRESSION
        if timestamps and not is_tagger:
            raise UserError(f"timestamps are for models that classify or tag audio, and {self.name} does not")
        if top_k < 1 or not 0 <= threshold <= 1:
            raise UserError("top_k must be at least 1, and threshold from 0 to 1")
        classify = partial(self._classify, top_k=top_k, threshold=threshold if timestamps else None)
        combine: Any = {"ctc": self._transcribe, "classifier": classify, "encoder": self._embed}[self.head]
        return self._each(sources, combine, on_error)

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
            in_batches(self._forward, pieces(), self._budget()), lambda output: output[0][0]
        ):
            try:
                result = combine(checked(outputs))
            except BadInput as error:
                if on_error is None:
                    raise
                on_error(position, error)
            else:
                yield position, result

    def _budget(self) -> int:
        if self.config.modality == "vision":
            return BATCH_PATCHES * self.config.num_channels * self.config.patch_size**2
        return BATCH_SECONDS * self.config.sampling_rate if self.config.modality == "audio" else BATCH_TOKENS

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
        if self.head == "ctc":
            return list(self.model(**batch).logits.argmax(-1).cpu())
        if self.head == "classifier" and self.config.modality == "audio":
            output = self.model(**batch, output_frame_logits=True)
            return list(zip(output.logits.cpu(), output.frame_logits.cpu(), strict=True))
        output = self.model(**batch)
        if self.head == "classifier":
            return [(logits, None) for logits in output.logits.cpu()]
        if self.config.modality == "audio":
            return list(self.model.frames(output.last_hidden_state).cpu())
        if self.config.modality == "vision":
            return list(output.pooler_output.cpu())
        return [
            tokens[: len(array)].mean(0) for tokens, array in zip(output.last_hidden_state.cpu(), arrays, strict=True)
        ]

    def _frames(self, outputs: Outputs) -> Iterator[Tensor]:
        return (frames[windows.counted_frames(self.config, window)] for window, frames in outputs)

    def _transcribe(self, outputs: Outputs) -> dict[str, Any]:
        return {"text": self.alphabet.decode(label for frames in self._frames(outputs) for label in frames.tolist())}

    def _embed(self, outputs: Outputs) -> dict[str, Any]:
        if self.config.modality != "audio":
            ((cut, vector),) = outputs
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
        needs = {"transcribed": self.head == "ctc", "labelled": self.head == "classifier", "default_split": "test"}
        return load_corpus(source, modality=self.config.modality, **needs | options)

    def _require_head(self) -> None:
        if self.head == "encoder":
            raise UserError(f"{self.name} has no head to score; run `hf-d2v finetune` on it first")

    def evaluate(self, corpus: Corpus, max_skipped_fraction: float = 0.25) -> dict[str, Any]:
        """WER and CER under the model's own text rules, or the scores that suit its labels; None if undefined."""
        self._require_head()
        if self.head == "classifier":
            corpus = self.labels.require_known(read_labels(corpus, self.labels.problem, self.labels.names))
        failed: list[Skip] = []
        results = self._each(
            map(corpus.input, corpus.items),
            self._transcribe if self.head == "ctc" else self._logits,
            on_error=lambda i, error: failed.append(Skip(corpus.items[i].name, error.reason)),
        )
        found = dict(iter(tqdm(results, "Scoring", len(corpus), leave=False, disable=None)))
        scored = replace(corpus, items=[corpus.items[i] for i in found], skipped=corpus.skipped + failed)
        scored.account(max_skipped_fraction)
        counts: dict[str, Any] = {f"{corpus.noun}s": len(scored), "skipped": len(scored.skipped)}
        if self.head == "ctc":
            pairs = [result["text"] for result in found.values()], [self.alphabet.rules(c.text) for c in scored.items]
            return edits.error_rates(*pairs) | edits.edit_counts(*pairs, edits.words) | counts
        logits, cut = zip(*found.values(), strict=True)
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
