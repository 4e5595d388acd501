"""A run's examples when they come from a stream."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.batching.examples import Examples
from ..data.batching.mixing import Mixing
from ..data.batching.padded_cost import cut_evenly
from ..data.batching.streaming import Source, Stream
from ..data.corpus import Corpus
from ..data.inputs import Inputs
from .run_data import RunData
from .run_sources import RunSources


class StreamedData(RunData):
    """The main process reads the stream and deals out its undecoded files. `corpora[0]` is only its beginning."""

    def __init__(
        self, sources: RunSources, corpora: Sequence[Corpus], inputs: Inputs, streams: Sequence[Source]
    ) -> None:
        super().__init__(sources, corpora, inputs)
        settings, shards = self.settings, sum(len(source.listing.shards) for source in streams)
        weights = settings.data_weights or [1] * len(streams)
        self._no_examples = replace(self.train, corpus=replace(corpora[0], inputs=None, items=[], skipped=[]))
        self.stream = Stream(streams, weights, self._no_examples)
        self.summary = f"a stream of {shards:,} {'shards' if shards > 1 else 'shard'}"
        self.identity["data"] = f"{self.summary} that begins with {self.identity['data']}"
        self.step_size, self.skips.total = settings.step_size, max(self.skips.total, settings.shuffle_buffer)
        if self.train.size_limit:
            self.largest_size = self.longest = self.train.size_limit
        self._what = [self.identity["data"], settings.data_weights]
        self._positions: dict[int, Any] = {}

    def screen(self) -> None:
        """The beginning of a stream is no fair sample of it."""

    def epoch(self, step: int) -> float:
        """The passes over the first source that were complete when this step's buffer was filled."""
        return self._positions[step]["places"][0][0] if step in self._positions else 0

    def position(self, step: int) -> Any:
        return self._positions[step] | {"of": self._what}

    def micro_batches_needed(self, examples: float) -> int:
        """The steps of a stream are not known beforehand, so this is for one of the largest examples."""
        return math.ceil(self.step_size / self.largest_size / examples)

    def training_batches(self, first: int, parts: int, position: Any, mixing: Mixing | None = None) -> tuple[Any, Any]:
        position = position if position and position["of"] == self._what else None  # other data starts afresh
        return _Decoded(self._no_examples), self._scattered(first, parts, position)

    def _scattered(self, first: int, parts: int, position: Any) -> Iterator[tuple[Corpus, int]]:
        steps, count = enumerate(self.stream.steps(position), first + 1), self.processes.count

        def micro_batches_by_process() -> list[list[tuple[Corpus, int]]]:
            step, (corpus, after) = next(steps)
            self._positions[step] = after
            self._positions.pop(step - 1000, None)  # far behind what loaders read ahead
            self.skips.total = max(self.skips.total, after["rows"] + after["buffered"])
            self.skips(*corpus.skipped)
            lengths = np.array(replace(self.train, corpus=corpus).lengths())
            shares = ([corpus.items[i] for i in indices] for indices in cut_evenly(lengths, parts))
            batches = [
                (
                    replace(corpus, items=items, inputs={x.row: corpus.inputs[x.row] for x in items}, skipped=[]),
                    self.skips.total,
                )
                for items in shares
            ]
            return [batches[rank::count] for rank in range(count)]

        while True:
            yield from self.processes.scatter(micro_batches_by_process)


@dataclass
class _Decoded:
    """A loader's dataset whose index is the micro-batch itself, with the count of rows that have been read."""

    examples: Examples

    def __getitem__(self, batch: tuple[Corpus, int]) -> list[dict[str, Any]]:
        examples: Any = replace(self.examples, corpus=batch[0])
        examples.on_skip.total = batch[1]
        return examples.draw_many(range(len(examples)), [0] * len(examples))
