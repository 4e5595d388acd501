"""The examples that cannot be used, and the one judge of whether they are too many."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..errors import UserError


class Skip(NamedTuple):
    name: str
    reason: str


@dataclass(frozen=True)
class SkipLimit:
    """`--max_skipped_fraction`, for the data that is called `source`. The checks raise `UserError`."""

    max_fraction: float
    source: str
    noun: str

    def is_exceeded(self, skipped: int, total: int) -> bool:
        return skipped > self.max_fraction * total

    def check(self, skipped: Sequence[Skip], total: int) -> str:
        """Returns one line about the skipped items, unless they are too many of `total`."""
        causes = _causes(skipped)
        if len(skipped) >= total:
            raise UserError(f"no {self.noun} of {self.source} can be used: {causes}")
        share = f"{len(skipped)} of {total} {self.noun}s of {self.source}"
        if self.is_exceeded(len(skipped), total):
            raise UserError(
                f"{share} cannot be used: {causes}. Mend them, or raise --max_skipped_fraction from {self.max_fraction}"
            )
        return f"Skipping {share}: {causes}"

    def check_sample(self, known: list[Skip], total: int, found: list[Skip], sampled: int, listed: int) -> None:
        """`known` of `total` items were skipped on listing, and `found` in a sample of the `listed` rest."""
        if sampled == listed:
            self.check(known + found, total)
            return
        known_share = len(known) / total
        # The share of those listed that may still fail, and three deviations of a sample's error.
        allowed = max(0, self.max_fraction - known_share) / (1 - known_share)
        allowed += 3 * math.sqrt(allowed * (1 - allowed) / sampled * (1 - sampled / listed))
        if len(found) > allowed * sampled:
            known_in_proportion = known[: math.ceil(known_share / (1 - known_share) * sampled)]
            of_sample = replace(self, source=f"a random sample of {self.source}")
            of_sample.check(known_in_proportion + found, len(known_in_proportion) + sampled)

    def check_shards(self, damaged: int, total: int, example: Skip) -> None:
        """A damaged shard of a stream counts as one row, but may have held thousands. One is always allowed."""
        if damaged > 1 and self.is_exceeded(damaged, total):
            raise UserError(
                f"{damaged} of the {total} shards of {self.source} cannot be read to their end, such as "
                f"{example.name} ({example.reason}). Mend them, or raise --max_skipped_fraction"
            )


def _causes(skipped: Sequence[Skip]) -> str:
    """Each reason with its count and its first example, the most common first."""
    examples = {skip.reason: skip.name for skip in reversed(skipped)}
    causes = []
    for reason, count in Counter(skip.reason for skip in skipped).most_common():
        which = f"{count}, such as {examples[reason]}" if count > 1 else examples[reason]
        causes.append(f"{reason} ({which})")
    return "; ".join(causes)
