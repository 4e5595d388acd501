"""Transcripts from a CTC model, embeddings from any other, and the score of a model on transcribed data."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..data.audio import BadAudio, load_audio
from ..data.corpus import Corpus, Skip
from ..data.vocabulary import Alphabet
from ..errors import UserError
from ..hub.loading import is_ctc, load_config, load_model, load_processor
from ..metrics import edits
from ..models.modeling_audio import D2VAudioForCTC, D2VAudioModel
from .frames import frame_outputs


class Predictor:
    """A saved model, in fp32, on the GPU if there is one."""

    def __init__(self, model: str | Path) -> None:
        self.name, self.config = model, load_config(model)
        self.alphabet = Alphabet(load_processor(model, self.config).tokenizer) if is_ctc(self.config) else None
        self.model = load_model(D2VAudioForCTC if self.alphabet else D2VAudioModel, model, self.config)
        self.model.to("cuda" if torch.cuda.is_available() else "cpu")

    def __call__(self, audio: Any) -> dict[str, Any]:
        """`{"text": ...}`, or `{"embedding": ...}` (the mean frame) from a model with no head."""
        return next(self.predict([audio]))[1]

    def predict(
        self, sources: Iterable[Any], on_error: Callable[[int, BadAudio], None] | None = None
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """The position and result of each source, in order. An unreadable one raises, or goes to `on_error`."""
        positions = deque[int]()

        def readable() -> Iterator[np.ndarray]:
            for position, source in enumerate(sources):
                try:
                    samples = load_audio(source, self.config.sampling_rate)
                except BadAudio as error:
                    if on_error is None:
                        raise
                    on_error(position, error)
                else:
                    positions.append(position)
                    yield samples

        for frames in frame_outputs(self._forward, self.config, readable()):
            if self.alphabet:
                yield positions.popleft(), {"text": self.alphabet.decode(frames.tolist())}
            else:
                yield positions.popleft(), {"embedding": (frames.sum(0) / max(1, len(frames))).tolist()}

    def _forward(self, batch: dict[str, Tensor]) -> Tensor:
        output = self.model(**{name: tensor.to(self.model.device) for name, tensor in batch.items()})
        return output.logits.argmax(-1) if self.alphabet else output.last_hidden_state

    def evaluate(self, corpus: Corpus, max_skipped_fraction: float = 0.25) -> dict[str, Any]:
        """WER and CER under the model's own text rules, with the edits counted in words."""
        if self.alphabet is None:
            raise UserError(f"{self.name} has no CTC head to score; run `hf-d2v finetune` on it first")
        failed: list[Skip] = []
        results = self.predict(
            (corpus.audio[clip.row] for clip in corpus.clips),
            on_error=lambda i, error: failed.append(Skip(corpus.clips[i].name, error.reason)),
        )
        texts = {i: result["text"] for i, result in tqdm(results, "Scoring", len(corpus), leave=False, disable=None)}
        scored = replace(corpus, clips=[corpus.clips[i] for i in texts], skipped=corpus.skipped + failed)
        scored.account(max_skipped_fraction)
        pairs = list(texts.values()), [self.alphabet.rules(clip.text) for clip in scored.clips]
        counts = {"clips": len(scored), "skipped": len(scored.skipped)}
        return edits.error_rates(*pairs) | edits.edit_counts(*pairs, edits.words) | counts
