"""The training and validation examples of a run, and its record of those it had to skip."""

import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.batching import BatchPlan
from ..data.corpus import Corpus, Skip
from ..data.examples import EXAMPLES
from ..data.labels import LabelSet
from ..files import append_json

logger = logging.getLogger(__name__)


class RunData:
    """`corpora` are the training part and, if there is one, the validation part."""

    def __init__(
        self, corpora: Sequence[Corpus], inputs: Any, settings: Any, folder: Path, labels: LabelSet | None = None
    ) -> None:
        train, self.inputs = corpora[0], inputs
        self.skips = SkipLog(folder / "skipped.jsonl", corpora, settings.max_skipped_fraction)
        plain = EXAMPLES[inputs.config.modality](train, inputs, settings, self.skips, labels)
        self.train = replace(plain, training=True)
        self.validation = replace(plain, corpus=corpora[1]) if corpora[1:] else None
        self.sample = replace(plain, corpus=train.spread(16))  # for monitors to look at
        weights = labels.balancing_weights(train.items) if labels and settings.balanced_sampling else None
        self.plan = BatchPlan(plain.sizes(), settings.step_size, settings.seed, plain.lengths(), weights)
        self.noun, self.is_audio = train.noun, inputs.role == "audio"

    def identity(self) -> dict[str, Any]:
        held = self.validation.corpus.fingerprint() if self.validation else None
        return {"data": self.train.corpus.fingerprint(), "validation data": held}

    def amount(self, size: float) -> str:
        """Of the plan's units."""
        return f"{size:,.0f} {'s of audio' if self.is_audio else f'{self.noun}s'}"

    def __str__(self) -> str:
        total, counted = sum(item.size for item in self.train.corpus.items), f"{len(self.train):,} {self.noun}s"
        if self.is_audio:
            return f"{counted} ({f'{total / 60:.1f} min' if total < 7200 else f'{total / 3600:,.1f} h'})"
        return f"{counted} ({total:,.0f} tokens)" if self.inputs.role == "text" else counted


class SkipLog:
    """Names each skipped item once in a file, which is how loader workers and processes pool what they find."""

    def __init__(self, path: Path, corpora: Sequence[Corpus], max_fraction: float) -> None:
        self.path, self.check, self.max_fraction = (
            path,
            replace(corpora[0], inputs=None, items=[]).check_skips,
            max_fraction,
        )
        self.foreseen = [skip for corpus in corpora for skip in corpus.skipped]
        self.total = len(self.foreseen) + sum(map(len, corpora))
        self._reported: set[Skip] = set()

    def start(self) -> None:
        """For the main process, once the folder is its own."""
        self.path.unlink(missing_ok=True)
        self._write(self.foreseen)

    def __call__(self, skip: Skip) -> None:
        """Reports an item that failed when it was decoded."""
        if skip not in self._reported:
            self._reported.add(skip)
            if skip not in (known := self.read()):
                self._write([skip])
                logger.warning("Skipping %s: %s", *skip)
            self.check(list(dict.fromkeys([*known, skip])), self.total, self.max_fraction)

    def _write(self, skips: Iterable[Skip]) -> None:
        for skip in skips:
            append_json(self.path, skip._asdict())

    def count(self) -> int:
        return self.path.read_bytes().count(b"\n") if self.path.exists() else 0

    def read(self) -> list[Skip]:
        skips = []
        with suppress(FileNotFoundError, ValueError):  # none yet, or a line that another worker is still writing
            for line in self.path.read_text(encoding="utf-8").splitlines():
                skips.append(Skip(**json.loads(line)))
        return list(dict.fromkeys(skips))
