"""A list of examples whose recordings or images stay on disk, and the account of those that could not be used."""

import io
import logging
import pickle
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, compress
from typing import Any

import numpy as np
import xxhash

from .cells import Segment
from .items import Item
from .skips import Skip, SkipLimit
from .splits.holdout import choose_held_out

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Chained:
    """Several sequences as one."""

    parts: Sequence[Any]
    firsts: Sequence[int]

    def __getitem__(self, row: Any) -> Any:
        part = bisect_right(self.firsts, row) - 1
        return self.parts[part][row - self.firsts[part]]


class Packed(Sequence):
    """A list as one block of bytes. Loader workers share that, while they would copy each object they touch."""

    def __init__(self, values: Iterable[Any]) -> None:
        block = io.BytesIO()
        self.ends = np.fromiter((block.write(pickle.dumps(value)) for value in values), np.int64).cumsum()
        self.block = block.getvalue()

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: Any) -> Any:
        return pickle.loads(self.block[self.ends[index - 1] if index else 0 : self.ends[index]])


@dataclass(frozen=True)
class Corpus:
    source: str
    inputs: Any
    items: Sequence[Item]
    skipped: list[Skip] = field(default_factory=list)
    noun: str = "clip"
    classes: Sequence[str] = ()  # the label names that the source declares, in its order
    content: str = ""  # a checksum of the inputs, where the items do not tell them apart
    firsts: Sequence[int] = (0,)  # the first row of each source that it was joined from
    split: str | None = None  # the split of the source that the rows came from
    in_files: bool = True  # whether a string in `inputs` is a path, and not the input itself
    has_spans: bool = False  # whether an item may be a part of a recording
    recurs_by_chance: bool = False  # whether separate sets may share a few items, as they do short texts
    has_checksums: bool = True  # on its items. Rows of packed text have only `content`
    trained_on: int = 0  # validation items that are also training items, which only release 0.3 allowed

    @classmethod
    def joined(cls, parts: Sequence["Corpus"]) -> "Corpus":
        if len(parts) == 1:
            return parts[0]
        *firsts, _ = accumulate((len(part.inputs) for part in parts), initial=0)
        columns = [part.inputs for part in parts]
        inputs = list(chain(*columns)) if all(isinstance(x, list) for x in columns) else Chained(columns, firsts)
        items = [
            item._replace(row=first + item.row, name=f"{part.source}: {item.name}")
            for part, first in zip(parts, firsts, strict=True)
            for item in part.items
        ]
        skipped = [Skip(f"{part.source}: {skip.name}", skip.reason) for part in parts for skip in part.skipped]
        declared = [part.classes for part in parts]
        classes = list(dict.fromkeys(chain(*declared))) if all(declared) else ()
        source, content = " and ".join(part.source for part in parts), "".join(part.content for part in parts)
        splits = {part.split for part in parts}
        split = splits.pop() if len(splits) == 1 else None
        return replace(
            parts[0],
            source=source,
            inputs=inputs,
            items=items,
            skipped=skipped,
            classes=classes,
            content=content,
            firsts=firsts,
            split=split,
        )

    def packed(self) -> "Corpus":
        """For a large corpus that loader workers will read."""
        return replace(self, items=Packed(self.items), inputs=Packed(x) if isinstance(x := self.inputs, list) else x)

    def __len__(self) -> int:
        return len(self.items)

    def input(self, item: Item) -> Any:
        """The item's recording, image or text, in a form that `load_audio` or `load_image` takes."""
        cell = self.inputs[item.row]
        if item.start is not None:
            return Segment(cell, item.start, item.size, item.channel, item.seekable)
        if item.channel is not None:
            return Segment(cell, channel=item.channel)
        return cell

    def without(self, fault: Callable[[Item], str | None]) -> "Corpus":
        """Skips each item for which `fault` gives a reason."""
        reasons = list(map(fault, self.items))
        skipped = [Skip(item.name, reason) for item, reason in zip(self.items, reasons, strict=True) if reason]
        kept = [item for item, reason in zip(self.items, reasons, strict=True) if not reason]
        return replace(self, items=kept, skipped=self.skipped + skipped)

    def account(self, max_fraction: float) -> "Corpus":
        """Says what was skipped and why, or refuses the data if that is too much of it."""
        if self.skipped:
            logger.warning(self.skip_limit(max_fraction).check(self.skipped, len(self) + len(self.skipped)))
        return self

    def skip_limit(self, max_fraction: float) -> SkipLimit:
        return SkipLimit(max_fraction, self.source, self.noun)

    def spread(self, count: int) -> "Corpus":
        """At most `count` items, from all over the list."""
        indices = np.arange(min(count, len(self))) * max(count, len(self)) // count
        return replace(self, items=[self.items[i] for i in indices.tolist()], skipped=[])

    def hold_out(self, fraction: float, seed: int) -> tuple["Corpus", "Corpus"]:
        """Splits the items into a training part and a validation part of about that fraction.

        A recording, with all its spans and copies, stays on one side. So does a speaker, if the fraction allows it.
        """
        is_held_out = choose_held_out(
            self.items, fraction, seed, self.source, "recording" if self.has_spans else self.noun
        )
        training = list(compress(self.items, ~is_held_out))
        validation = list(compress(self.items, is_held_out))
        return replace(self, items=training), replace(self, items=validation, skipped=[])

    def fingerprint(self) -> str:
        """Changes with the items' sizes, texts, labels or order, and not when the files merely move.

        Run folders keep this value, so it must never change for the same rows.
        """
        checksum = zlib.crc32(self.content.encode())
        for item in self.items:
            extras = (value for value in (item.label, item.start) if value is not None)
            checksum = zlib.crc32(repr((round(item.size, 3), item.text, *extras)).encode(), checksum)
        return f"{len(self)} {self.noun}s, checksum {checksum:08x}"

    def content_checksum(self) -> str:
        """Changes with the items' samples, pixels or texts, their channels or their order, wherever the files are."""
        digest = xxhash.xxh3_64(b"" if self.has_checksums else self.content.encode())
        digest.update(np.array([item.checksum for item in self.items], "<u8").tobytes())
        digest.update(np.array([-1 if item.channel is None else item.channel for item in self.items], "<i2").tobytes())
        return f"checksum {digest.hexdigest()}"
