"""A list of examples whose recordings or images stay on disk, and the account of those that could not be used."""

import logging
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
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


class Skip(NamedTuple):
    name: str
    reason: str


@dataclass(frozen=True)
class Corpus:
    source: str
    inputs: Any
    items: list[Item]
    skipped: list[Skip] = field(default_factory=list)
    noun: str = "clip"
    classes: Sequence[str] = ()  # the label names that the source declares, in its order
    content: str = ""  # a checksum of the inputs, where the items do not tell them apart

    def __len__(self) -> int:
        return len(self.items)

    def input(self, item: Item) -> Any:
        return self.inputs[item.row] if item.start is None else Segment(self.inputs[item.row], item.start, item.size)

    def without(self, fault: Callable[[Item], str | None]) -> "Corpus":
        """Skips each item for which `fault` gives a reason."""
        judged = [(item, fault(item)) for item in self.items]
        skipped = [Skip(item.name, reason) for item, reason in judged if reason]
        return replace(self, items=[item for item, reason in judged if not reason], skipped=self.skipped + skipped)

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
        return replace(self, items=self.items[:: max(1, len(self) // count)][:count], skipped=[])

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
