"""Streams recordings, images or texts through a saved model, and hands on the outputs of each in turn."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..data.audio.waveforms import stream_audio
from ..data.cells import explained
from ..data.corpus import Corpus, Skip
from ..data.inputs import inputs_for
from ..errors import BadInput, UserError
from ..hub.saved import SavedModel
from ..models.registry import RECOGNISERS, model_classes
from . import windows
from .batching import READ_AHEAD, Piece, batches_ahead, in_batches, numbers_in_batch
from .features import features
from .sources import require_one, require_text

OnError = Callable[[int, BadInput], None]
Outputs = Iterator[tuple[Any, Any]]  # of one source: each piece's window, or whether its text was cut, and its output


class Runner:
    """In fp32, on the GPU if there is one. `num_beams` is for a model that searches by itself."""

    def __init__(self, name: str | Path, saved: SavedModel, num_beams: int | None) -> None:
        self.name, self.config, self.num_beams = name, saved.config, num_beams
        self.head = "encoder" if saved.head == "pretraining" else saved.head
        self.recognises = self.head in RECOGNISERS
        if (self.config.modality == "text" or self.recognises) and saved.processor is None:
            raise UserError(f"{name} has no tokenizer; save the one it was trained with there too")
        self.reads_pairs = self.head == "classifier" and self.config.modality == "text" and self.config.reads_pairs
        self.inputs = inputs_for(self.config, saved.processor)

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

        read_ahead = batches_ahead(self.config) if self.recognises else READ_AHEAD
        stream = in_batches(self._forward, pieces(), numbers_in_batch(self.config), read_ahead)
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
        config = self.config
        require_one(source, self.reads_pairs)
        if config.modality == "vision":
            yield False, self.inputs.load(source)
        elif config.modality == "text":
            require_text(source)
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

    def frames(self, outputs: Outputs) -> Iterator[Tensor]:
        return (frames[windows.counted_frames(self.config, window)] for window, frames in outputs)

    def log_probs(self, outputs: Outputs) -> Iterator[np.ndarray]:
        return (frames.numpy() for frames in self.frames(outputs))
