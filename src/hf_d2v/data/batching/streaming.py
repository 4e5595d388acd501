"""Data that is too large to list or to copy: read shard by shard, and shuffled a buffer at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count, islice, takewhile, zip_longest
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from ...errors import BadInput, UserError
from ..cells import Segment
from ..corpus import Corpus
from ..items import Item
from ..readers.listing import Listing
from ..skips import Skip, SkipLimit
from .examples import Examples
from .plan import BatchPlan

OPEN_SHARDS = 4  # read in turn, so that a buffer is not all of one speaker or class
BUFFER_BYTES = 2**30


class Example(NamedTuple):
    cursor: tuple[int, ...]  # where to go on after it: epoch, group of shards, chunk, and examples taken of that
    item: Item | Skip
    cell: Any


@dataclass(frozen=True)
class Source:
    """`convert` makes a corpus of a chunk of rows. `windows` cuts up a long item and its raw input."""

    name: str
    listing: Listing
    convert: Callable[[str, Listing], Corpus]
    windows: Callable[[Item, Any], Iterable[tuple[Item, Any]]]
    settings: Any

    def examples(self, cursor: Sequence[int] = (0, 0, 0, 0), epochs: float = math.inf) -> Iterator[Example]:
        shards, (epoch, first_group, first_chunk, taken) = self.listing.shards, cursor
        damaged: set[Skip] = set()
        limit = SkipLimit(self.settings.max_skipped_fraction, self.name, "shard")
        while epoch < epochs:
            order = np.random.default_rng([self.settings.seed, epoch]).permutation(len(shards)).tolist()
            for group in range(first_group, math.ceil(len(order) / OPEN_SHARDS)):
                turns = zip_longest(*(shards[i]() for i in order[group * OPEN_SHARDS :][:OPEN_SHARDS]))
                chunks = (chunk for turn in turns for chunk in turn if chunk)
                for number, chunk in islice(enumerate(chunks), first_chunk, None):
                    if isinstance(chunk, Skip):
                        damaged.add(chunk)
                        limit.check_shards(len(damaged), len(shards), chunk)
                    for i, (item, cell) in islice(enumerate(self._unpacked(chunk), 1), taken, None):
                        yield Example((epoch, group, number, i), item, cell)
                    taken = 0
                first_chunk = 0
            epoch, first_group = epoch + 1, 0

    def _unpacked(self, chunk: Listing | Skip) -> Iterator[tuple[Item | Skip, Any]]:
        if isinstance(chunk, Skip):
            yield chunk, None
            return
        corpus = self.convert(self.name, chunk)
        yield from ((skip, None) for skip in corpus.skipped)
        for item in corpus.items:
            try:
                windows = list(self.windows(item, corpus.input(item)))
            except BadInput as error:
                yield Skip(item.name, error.reason), None
            else:
                for window, cell in windows:
                    yield window._replace(start=None, channel=None), cell  # the cell is that part already

    def head(self, limit: int) -> Corpus:
        """The first examples, in memory."""
        taken, size = [], 0
        for example in islice(self.examples(epochs=1), limit):
            taken.append(example)
            size += _bytes(example.cell)
            if size > BUFFER_BYTES:
                break
        if not taken:
            raise UserError(f"{self.name} has no usable row")
        return _corpus(self.convert(self.name, self.listing), taken, 0)


def _bytes(cell: Any) -> int:
    if isinstance(cell, Segment):
        cell = cell.source
    if isinstance(cell, dict):
        return len(cell.get("bytes") or b"")
    return cell.nbytes if isinstance(cell, np.ndarray) else 0


def _corpus(like: Corpus, examples: Iterable[Example], first_row: int) -> Corpus:
    rows = list(enumerate(examples, first_row))
    items = [example.item._replace(row=row) for row, example in rows if isinstance(example.item, Item)]
    skipped = [example.item for _, example in rows if isinstance(example.item, Skip)]
    return replace(like, inputs={row: example.cell for row, example in rows}, items=items, skipped=skipped)


class Stream:
    """The steps of a run, from sources in the given shares. They depend on the seed alone, whatever the hardware.

    A position is plain JSON: where the buffer that is in use began, and how many of its steps are done.
    """

    def __init__(self, sources: Sequence[Source], weights: Sequence[float], like: Examples) -> None:
        self.sources, self.weights, self.settings = sources, weights, sources[0].settings
        self.like = like  # it has no items, but says how they are sized

    def steps(self, position: dict[str, Any] | None) -> Iterator[tuple[Corpus, dict[str, Any]]]:
        """Each step's examples, and the position after it. A buffer's unusable rows come with its first step."""
        sources = range(len(self.sources))
        start: Any = position or {"places": [(0, 0, 0, 0) for _ in sources], "drawn": [0 for _ in sources], "rows": 0}
        stopping = Event()
        readers: list[Iterator[Example]] = [
            takewhile(lambda _: not stopping.is_set(), source.examples(cursor))
            for source, cursor in zip(self.sources, start["places"], strict=True)
        ]
        with ThreadPoolExecutor(1) as thread, ExitStack() as on_exit:
            on_exit.callback(stopping.set)  # so that Ctrl-C does not wait for the next buffer to fill
            filling = thread.submit(self._fill, readers, start)
            while True:
                buffer, steps, end = filling.result()
                filling = thread.submit(self._fill, readers, end)
                sizes = [self.like.size_of(item) for item in buffer.items]
                lengths = [self.like.length_of(item) for item in buffer.items]
                plan = BatchPlan(sizes, 1.000001 * sum(sizes) / steps, self.settings.seed + start["rows"], lengths)
                for step in range(start.get("done", 0), plan.steps_per_epoch):
                    items = [buffer.items[i] for i in plan.batch(step)[1]]
                    yield (
                        replace(buffer, items=items, skipped=[] if step else buffer.skipped),
                        start | {"done": step + 1, "buffered": end["rows"] - start["rows"]},
                    )
                start = end

    def _fill(self, readers: list[Iterator[Example]], start: dict[str, Any]) -> tuple[Corpus, int, dict[str, Any]]:
        """A whole number of steps, that number, and where the next buffer begins."""
        settings, cursors, drawn = self.settings, list(start["places"]), list(start["drawn"])
        examples, total, held = [], 0.0, 0
        for steps in count(1):
            while total < steps * settings.step_size:
                behind = min(range(len(readers)), key=lambda i: drawn[i] / self.weights[i])
                examples.append(example := next(readers[behind]))
                if example.cursor[0] > cursors[behind][0] and not drawn[behind]:
                    raise UserError(f"{self.sources[behind].name} has no usable row")
                size = self.like.size_of(example.item) if isinstance(example.item, Item) else 0
                cursors[behind], drawn[behind] = example.cursor, drawn[behind] + size
                total, held = total + size, held + _bytes(example.cell)
            if len(examples) >= settings.shuffle_buffer or held >= BUFFER_BYTES:
                break
        buffer, rows = _corpus(self.like.corpus, examples, start["rows"]), start["rows"] + len(examples)
        # Over all that has been read, so that one bad stretch does not end a long run.
        skipped = start.get("skipped", 0) + len(buffer.skipped)
        limit = buffer.skip_limit(settings.max_skipped_fraction)
        if limit.is_exceeded(skipped, rows):
            limit.check(buffer.skipped, len(examples))
        return buffer, steps, {"places": cursors, "drawn": drawn, "rows": rows, "skipped": skipped}
