"""Transcripts, labels or embeddings from a saved model, and its score on data that has the answers."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from torch import Tensor

from ..data.corpus import Corpus
from ..data.inputs import Outputs
from ..data.labels.cells import read_labels
from ..data.labels.label_set import LabelSet
from ..data.loading import load_corpus
from ..data.text.casing import Case
from ..data.text.vocabulary import Alphabet
from ..errors import UserError
from ..hub.loading import open_model
from ..modalities.audio.windows import Window
from ..models.classification import MULTI, REGRESSION, SINGLE
from .events import Events
from .language_model import LanguageModel
from .runner import OnError, Runner
from .scoring import describe_rows, score_labels, score_texts
from .scoring_rules import ScoringRules
from .sources import as_many
from .training_rows import TrainingRows
from .transcript import Transcript
from .transcription import Transcriber
from .words import Word

logger = logging.getLogger(__name__)


class Predictor(Runner):
    """A saved model, in fp32, on the GPU if there is one.

    A CTC model decodes with `lm`, or with its own language model unless `lm` is `"none"`, or else greedily.
    `revision` is the branch, tag or commit of a model on the Hub.
    """

    def __init__(
        self,
        model: str | Path,
        lm: str | Path | None = None,
        num_beams: int | None = None,
        hotwords: Sequence[str] = (),
        lm_weight: float | None = None,
        word_bonus: float | None = None,
        revision: str | None = None,
    ) -> None:
        saved = open_model(model, revision)
        super().__init__(model, saved, num_beams)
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
        self.labels = LabelSet.of(self.config)
        self._load(saved)

    def __call__(self, source: Any, **options: Any) -> dict[str, Any]:
        """The result for a recording, an image, a text or a pair of texts. `options` are those of `predict`."""
        return next(self.predict([source], **options))[1]

    def predict(
        self,
        sources: Iterable[Any],
        on_error: OnError | None = None,
        top_k: int = 5,
        timestamps: bool = False,
        threshold: float = 0.5,
        n_best: int = 1,
        channel: int | None = None,
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """The position and result of each source, in order. An unreadable one raises, or goes to `on_error`.

        A recogniser gives `text`, and on request `words` with their times and the `n_best` texts. A classifier gives
        the `top_k` `labels`, and with `timestamps` the `events` that reach `threshold`. A model with no head gives the
        mean token as `embedding`. A result has `truncated` if a text was too long. `channel` picks one of each
        recording, counted from 0.
        """
        is_tagger = self.head == "classifier" and self.inputs.has_timestamps and self.labels.problem != REGRESSION
        if timestamps and not (is_tagger or self.recognises):
            raise UserError(
                f"timestamps are for models that transcribe, classify or tag audio, and {self.name} does not"
            )
        if min(top_k, n_best) < 1 or not 0 <= threshold <= 1 or (n_best > 1 and self.head != "ctc"):
            raise UserError("top_k and n_best, which is for CTC, must be at least 1, and threshold from 0 to 1")
        sources = self._on_channel(as_many(sources, self.inputs.array_axes), channel)
        if self.recognises:
            return self.each(sources, partial(self._transcribe, n_best=n_best, timestamps=timestamps), on_error)
        classify = partial(self._classify, top_k=top_k, threshold=threshold if timestamps else None)
        return self.each(sources, classify if self.head == "classifier" else self._embed, on_error)

    def align(self, audio: Any, transcript: str, channel: int | None = None) -> list[Word]:
        """The `word`, `start`, `end` and `confidence` of each word of a known text, with its `line` and `line_score`.

        A word that is not spoken takes no time and has a confidence of 0. A text that is not the recording's raises.
        """
        if self.head != "ctc":
            raise UserError(f"alignment needs a CTC model, and {self.name} is not one")
        known, frame_seconds = Transcript(transcript, self.alphabet), self.transcriber.frame_seconds
        ((_, words),) = self.each(
            self._on_channel([audio], channel), lambda outputs: known.align(self.log_probs(outputs), frame_seconds)
        )
        return words

    def _on_channel(self, sources: Iterable[Any], channel: int | None) -> Iterable[Any]:
        return sources if channel is None else self.inputs.on_channel(sources, channel)

    def _transcribe(self, outputs: Outputs, **options: Any) -> dict[str, Any]:
        return self.transcriber(self.log_probs(outputs), **options)

    def _embed(self, outputs: Outputs) -> dict[str, Any]:
        embedding, truncated = self.inputs.join_features(outputs)
        return {"embedding": embedding.tolist()} | ({"truncated": True} if truncated else {})

    def _answer(self, outputs: Outputs) -> tuple[Tensor, bool]:
        """As much of the logits as the scores need (of many classes, only the best), and whether the input was cut."""
        logits, cut = self.inputs.join_logits(outputs)
        return logits.argmax() if self.labels.problem == SINGLE else logits, cut

    def _scores(self, logits: Tensor) -> Tensor:
        problem = self.labels.problem
        return logits if problem == REGRESSION else logits.sigmoid() if problem == MULTI else logits.softmax(-1)

    def _classify(self, outputs: Outputs, top_k: int, threshold: float | None) -> dict[str, Any]:
        events = None if threshold is None else Events(self.config, threshold)

        def find_events(window: Window, frame_logits: Tensor) -> None:
            if events:
                events.add(window, self._scores(frame_logits).numpy())

        logits, cut = self.inputs.join_logits(outputs, find_events)
        scores, names = self._scores(logits).tolist(), self.labels.names
        order = range(len(names)) if self.labels.problem == REGRESSION else logits.argsort(descending=True)[:top_k]
        result: dict[str, Any] = {"labels": [{"label": names[i], "score": scores[i]} for i in order]}
        return result | ({"events": events.listed()} if events else {}) | ({"truncated": True} if cut else {})

    def load_corpus(self, source: Any, **options: Any) -> Corpus:
        """The data to `evaluate` this model on: by default the test split, with transcripts or labels."""
        self._require_head()
        defaults: dict[str, Any] = {
            "transcribed": self.recognises,
            "labelled": self.head == "classifier",
            "default_split": "test",
        }
        return load_corpus(source, modality=self.config.modality, **defaults | options)

    def _require_head(self) -> None:
        if self.head == "encoder":
            raise UserError(f"{self.name} has no head to score; run `hf-d2v finetune` on it first")

    @cached_property
    def training_rows(self) -> TrainingRows:
        return TrainingRows(self.name)

    def evaluate(
        self,
        corpus: Corpus,
        max_skipped_fraction: float = 0.25,
        errors: str | Path | None = None,
        *,
        allow_training_rows: bool = False,
        text_case: Case | None = None,
        remove_punctuation: bool | None = None,
        language: str | None = None,
    ) -> dict[str, Any]:
        """WER and CER, or the scores that suit the model's labels, and which rows they came from.

        Args:
            corpus: What `load_corpus` gave.
            max_skipped_fraction: The share of the rows that may be unusable.
            errors: A new file for each utterance's aligned errors, as JSON Lines.
            allow_training_rows: Whether to score data that has rows which the model was trained on.
            text_case: `keep`, `lower` or `upper`. By default, the case that the model can write.
            remove_punctuation: By default, the marks that the model cannot write are removed.
            language: A BCP 47 tag, for those two. By default, the model's own.

        Returns:
            The scores, None where one is undefined. With them come the counts of scored and `skipped` rows, `data`,
            `split`, a recogniser's `text_rules`, and `trained_on` if any of the rows were.
        """
        self._require_head()
        if errors and (not self.recognises or Path(errors).exists() or not Path(errors).parent.is_dir()):
            raise UserError(f"--errors is for recognisers, and {errors} must be a new file in a folder that exists")
        if not self.recognises and (text_case, remove_punctuation, language) != (None, None, None):
            raise UserError("--text_case, --remove_punctuation and --language are for recognisers")

        corpus = self.training_rows.screen(corpus, allow_training_rows)
        if self.recognises:
            rules = ScoringRules(self.alphabet, text_case, remove_punctuation, language)
            rules.require_language(item.text for item in corpus.items)
            scored, results = self.over_corpus(corpus, self._transcribe, max_skipped_fraction)
            scores = score_texts(scored, [result["text"] for result in results], rules, errors)
        else:
            corpus = self.labels.require_known(read_labels(corpus, self.labels.problem, self.labels.names))
            scored, answers = self.over_corpus(corpus, self._answer, max_skipped_fraction)
            scores = score_labels(scored, answers, self.labels)
        return scores | describe_rows(scored, self.training_rows)
