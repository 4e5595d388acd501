"""Streams recordings, images or texts through a saved model, and hands on the outputs of each in turn."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from ..data.corpus import Corpus
from ..data.inputs import Outputs
from ..data.skips import Skip
from ..errors import BadInput, UserError
from ..hub.saved import SavedModel
from ..modalities import inputs_for
from ..modalities.audio.windows import join_frames
from ..models.heads import RECOGNISERS
from ..models.registry import model_classes
from .batching import READ_AHEAD, Piece, batches_ahead, in_batches
from .sources import require_one

OnError = Callable[[int, BadInput], None]


class Runner:
    """In fp32, on the GPU if there is one. `num_beams` is for a model that searches by itself."""

    def __init__(self, name: str | Path, saved: SavedModel, num_beams: int | None) -> None:
        self.name, self.config, self.num_beams = name, saved.config, num_beams
        self.head = "encoder" if saved.head == "pretraining" else saved.head
        self.recognises = self.head in RECOGNISERS
        self.inputs = inputs_for(self.config, saved.processor)
        if (self.inputs.needs_processor or self.recognises) and saved.processor is None:
            raise UserError(f"{name} has no tokenizer; save the one it was trained with there too")

    def _load(self, saved: SavedModel) -> None:
        """The slow part, for when the options have been checked."""
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = saved.load(model_classes(self.config)[self.head]).to(device)

    def each(
        self, sources: Iterable[Any], combine: Callable[[Outputs], Any], on_error: OnError | None = None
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

        read_ahead = batches_ahead(self.inputs) if self.recognises else READ_AHEAD
        stream = in_batches(self._forward, pieces(), self.inputs.numbers_in_batch, read_ahead)
        for position, outputs in groupby(stream, lambda output: output[0][0]):
            try:
                result = combine(checked(outputs))
            except BadInput as error:
                if on_error is None:
                    raise
                on_error(position, error)
            else:
                yield position, result

    def over_corpus(
        self, corpus: Corpus, combine: Callable[[Outputs], Any], max_skipped_fraction: float = 0.25
    ) -> tuple[Corpus, list[Any]]:
        """The items that could be read, and what `combine` makes of the outputs for each."""
        failed: list[Skip] = []
        results = self.each(
            map(corpus.input, corpus.items),
            combine,
            lambda i, error: failed.append(Skip(corpus.items[i].name, error.reason)),
        )
        found = dict(iter(tqdm(results, "Scoring", len(corpus), leave=False, disable=None)))
        read = replace(corpus, items=[corpus.items[i] for i in found], skipped=corpus.skipped + failed)
        return read.account(max_skipped_fraction), list(found.values())

    def _cut(self, source: Any) -> Iterator[Piece]:
        require_one(source, reads_pairs=self.head == "classifier" and self.inputs.reads_pairs)
        return self.inputs.cut(source, self.head, str(self.name))

    @torch.inference_mode()
    def _forward(self, arrays: list[np.ndarray]) -> list[Any]:
        batch = {name: tensor.to(self.model.device) for name, tensor in self.inputs.pad(arrays).items()}
        if self.recognises:
            search = {"num_beams": self.num_beams} if self.head == "seq2seq" else {}
            return list(self.model(**batch, **search).logits.log_softmax(-1).cpu())
        if self.head == "classifier":
            return self.inputs.classify(self.model, batch)
        return self.inputs.features(self.model, batch)

    def log_probs(self, outputs: Outputs) -> Iterator[np.ndarray]:
        return (frames.numpy() for frames in join_frames(self.config, outputs))
