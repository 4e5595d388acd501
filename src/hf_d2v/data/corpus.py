"""A list of examples whose recordings or images stay on disk, and the account of those that could not be used."""

import io
import logging
import pickle
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError
from .audio import Segment

logger = logging.getLogger(__name__)


class Item(NamedTuple):
    row: int  # in `Corpus.inputs`
    name: str
    size: float  # seconds of audio, tokens of text, or 1
    text: str = ""
    speaker: str = ""
    label: Any = None
    start: float | None = None  # if it is only a part of its recording

    def windows(self, seconds: float) -> list["Item"]:
        """Equal parts of about that length, so that a long recording weighs by its length."""
        if (count := int(self.size / seconds + 0.5)) < 2:
            return [self]
        size = self.size / count
        starts = ((self.start or 0) + i * size for i in range(count))
        return [self._replace(name=f"{self.name}, from {start:.1f} s", size=size, start=start) for start in starts]


class Skip(NamedTuple):
    name: str
    reason: str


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
        return cls(source, inputs, items, skipped, parts[0].noun, classes, content, firsts)

    def packed(self) -> "Corpus":
        """For a large corpus that loader workers will read."""
        return replace(self, items=Packed(self.items), inputs=Packed(x) if isinstance(x := self.inputs, list) else x)

    def __len__(self) -> int:
        return len(self.items)

    def input(self, item: Item) -> Any:
        return self.inputs[item.row] if item.start is None else Segment(self.inputs[item.row], item.start, item.size)

    def without(self, fault: Callable[[Item], str | None]) -> "Corpus":
        """Skips each item for which `fault` gives a reason."""
        reasons = list(map(fault, self.items))
        skipped = [Skip(item.name, reason) for item, reason in zip(self.items, reasons, strict=True) if reason]
        kept = [item for item, reason in zip(self.items, reasons, strict=True) if not reason]
        return replace(self, items=kept, skipped=self.skipped + skipped)

    def account(self, max_fraction: float) -> "Corpus":
        """Says what was skipped and why, or refuses the data if that is too much of it."""
        if self.skipped:
            logger.warning(self.check_skips(self.skipped, len(self) + len(self.skipped), max_fraction))
        return self

    def check_skips(self, skipped: Sequence[Skip], total: int, max_fraction: float) -> str:
        """One line about the skipped items, raised as an error if they are too many."""
        examples = {skip.reason: skip.name for skip in reversed(skipped)}
        counts = Counter(skip.reason for skip in skipped).most_common()
        causes = "; ".join(f"{reason} ({f'{n}, such as ' * (n > 1)}{examples[reason]})" for reason, n in counts)
        if len(skipped) >= total:
            raise UserError(f"no {self.noun} of {self.source} can be used: {causes}")
        share = f"{len(skipped)} of {total} {self.noun}s of {self.source}"
        if len(skipped) > max_fraction * total:
            raise UserError(
                f"{share} cannot be used: {causes}. Mend them, or raise --max_skipped_fraction from {max_fraction}"
            )
        return f"Skipping {share}: {causes}"

    def spread(self, count: int) -> "Corpus":
        """At most `count` items, from all over the list."""
        places = np.arange(min(count, len(self))) * max(count, len(self)) // count
        return replace(self, items=[self.items[i] for i in places.tolist()], skipped=[])

    def hold_out(self, fraction: float, seed: int) -> tuple["Corpus", "Corpus"]:
        """Training and validation parts. No speaker is in both, unless there is only one."""
        groups = [item.speaker or item.row for item in self.items]
        if len(set(groups)) < 2:
            groups = [item.row for item in self.items]
        sizes = list(Counter(groups).items())
        if len(sizes) < 2:
            raise UserError(f"{self.source} has a single {self.noun}, so --eval_fraction cannot hold any out")
        held, total = set(), 0
        for i in np.random.default_rng(seed).permutation(len(sizes))[:-1]:
            if total < fraction * len(self):
                held.add(sizes[i][0])
                total += sizes[i][1]
        kept, out = (
            [item for item, g in zip(self.items, groups, strict=True) if (g in held) == side] for side in (False, True)
        )
        return replace(self, items=kept), replace(self, items=out, skipped=[])

    def fingerprint(self) -> str:
        """Changes with the items' sizes, texts, labels or order, and not when the files merely move."""
        checksum = zlib.crc32(self.content.encode())
        for item in self.items:
            extras = (value for value in (item.label, item.start) if value is not None)
            checksum = zlib.crc32(repr((round(item.size, 3), item.text, *extras)).encode(), checksum)
        return f"{len(self)} {self.noun}s, checksum {checksum:08x}"
