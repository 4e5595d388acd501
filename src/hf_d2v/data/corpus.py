"""A list of clips whose audio stays on disk, and the account of those that could not be used."""

import logging
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError

logger = logging.getLogger(__name__)


class Clip(NamedTuple):
    row: int  # in `Corpus.audio`
    name: str
    seconds: float
    text: str = ""
    speaker: str = ""


class Skip(NamedTuple):
    name: str
    reason: str


@dataclass(frozen=True)
class Corpus:
    source: str
    audio: Any  # indexed by `Clip.row`; gives something that `load_audio` takes
    clips: list[Clip]
    skipped: list[Skip] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.clips)

    def without(self, fault: Callable[[Clip], str | None]) -> "Corpus":
        """Skips each clip for which `fault` gives a reason."""
        judged = [(clip, fault(clip)) for clip in self.clips]
        skipped = [Skip(clip.name, reason) for clip, reason in judged if reason]
        return replace(self, clips=[clip for clip, reason in judged if not reason], skipped=self.skipped + skipped)

    def account(self, max_fraction: float) -> "Corpus":
        """Says what was skipped and why, or refuses the data if that is too much of it."""
        if self.skipped:
            summary = check_skips(self.source, self.skipped, len(self) + len(self.skipped), max_fraction)
            logger.warning(summary)
        return self

    def spread(self, count: int) -> "Corpus":
        """At most `count` clips, from all over the list."""
        return replace(self, clips=self.clips[:: max(1, len(self) // count)][:count], skipped=[])

    def hold_out(self, fraction: float, seed: int) -> tuple["Corpus", "Corpus"]:
        """Training and validation parts. No speaker is in both, unless there is only one."""
        groups = [clip.speaker or clip.row for clip in self.clips]
        if len(set(groups)) < 2:
            groups = [clip.row for clip in self.clips]
        sizes = list(Counter(groups).items())
        if len(sizes) < 2:
            raise UserError(f"{self.source} has a single clip, so --eval_fraction cannot hold any out")
        held, total = set(), 0
        for i in np.random.default_rng(seed).permutation(len(sizes))[:-1]:
            if total < fraction * len(self):
                held.add(sizes[i][0])
                total += sizes[i][1]
        kept, out = (
            [c for c, g in zip(self.clips, groups, strict=True) if (g in held) == side] for side in (False, True)
        )
        return replace(self, clips=kept), replace(self, clips=out, skipped=[])

    def fingerprint(self) -> str:
        """Changes with the clips' lengths, texts or order, and not when the files merely move."""
        checksum = 0
        for clip in self.clips:
            checksum = zlib.crc32(repr((round(clip.seconds, 3), clip.text)).encode(), checksum)
        return f"{len(self)} clips, checksum {checksum:08x}"


def check_skips(source: str, skipped: Sequence[Skip], total: int, max_fraction: float) -> str:
    """One line about the skipped clips, raised as an error if they are too many."""
    examples = {skip.reason: skip.name for skip in reversed(skipped)}
    counts = Counter(skip.reason for skip in skipped).most_common()
    causes = "; ".join(f"{reason} ({f'{n}, such as ' * (n > 1)}{examples[reason]})" for reason, n in counts)
    if len(skipped) >= total:
        raise UserError(f"no clip of {source} can be used: {causes}")
    if len(skipped) > max_fraction * total:
        raise UserError(
            f"{len(skipped)} of {total} clips of {source} cannot be used: {causes}. "
            f"Mend them, or raise --max_skipped_fraction from {max_fraction}"
        )
    return f"Skipping {len(skipped)} of {total} clips of {source}: {causes}"
