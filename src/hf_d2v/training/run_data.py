"""The training and validation examples of a run, and its record of the clips it had to skip."""

import json
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.batching import BatchPlan
from ..data.corpus import Clip, Corpus, Skip, check_skips
from ..data.examples import Examples
from ..data.manifests import Columns
from ..data.sources import load_corpus
from ..errors import UserError
from ..files import append_json
from ..recipes.settings import Settings

logger = logging.getLogger(__name__)


class RunData:
    """`fault` gives the reason, if any, why the task cannot use a clip."""

    def __init__(
        self,
        data: Any,
        eval_data: Any,
        settings: Settings,
        folder: Path,
        sampling_rate: int,
        transcribed: bool = False,
        fault: Callable[[Clip], str | None] = lambda clip: None,
    ) -> None:
        if settings.eval_fraction and (eval_data is not None or settings.eval_split):
            raise UserError("give either --eval_fraction or validation data, not both")
        columns = Columns(settings.audio_column, settings.text_column, settings.speaker_column)
        too_short = f"shorter than --min_seconds {settings.min_seconds:g}"

        def load(source: Any, split: str | None, default_split: str) -> Corpus:
            corpus = load_corpus(
                source,
                transcribed=transcribed,
                split=split,
                default_split=default_split,
                dataset_config=settings.dataset_config,
                columns=columns,
            )
            usable = corpus.without(lambda clip: too_short if clip.seconds < settings.min_seconds else fault(clip))
            return usable.account(settings.max_skipped_fraction)

        train, held = load(data, settings.split, "train"), None
        if eval_data is not None or settings.eval_split:
            held = load(data if eval_data is None else eval_data, settings.eval_split, "validation")
        elif settings.eval_fraction:
            train, held = train.hold_out(settings.eval_fraction, settings.seed)

        self.skips = SkipLog(
            folder / "skipped.jsonl", [train, held] if held else [train], settings.max_skipped_fraction
        )
        plain = Examples(train, sampling_rate, settings.seed, settings.max_seconds, self.skips)
        self.train = replace(plain, speed_perturbation=settings.speed_perturbation)
        self.validation = replace(plain, corpus=held) if held else None
        self.sample = replace(plain, corpus=train.spread(16))  # for monitors to look at
        self.plan = BatchPlan(self.train.durations(), settings.batch_seconds, settings.seed)

    def identity(self) -> dict[str, Any]:
        held = self.validation.corpus.fingerprint() if self.validation else None
        return {"data": self.train.corpus.fingerprint(), "validation data": held}

    def __str__(self) -> str:
        minutes = sum(clip.seconds for clip in self.train.corpus.clips) / 60
        return f"{len(self.train):,} clips ({f'{minutes:.1f} min' if minutes < 120 else f'{minutes / 60:,.1f} h'})"


class SkipLog:
    """Names each skipped clip once in a file, which is how loader workers and processes pool what they find."""

    def __init__(self, path: Path, corpora: list[Corpus], max_fraction: float) -> None:
        self.path, self.source, self.max_fraction = path, corpora[0].source, max_fraction
        self.foreseen = [skip for corpus in corpora for skip in corpus.skipped]
        self.total = len(self.foreseen) + sum(map(len, corpora))
        self._reported: set[Skip] = set()

    def start(self) -> None:
        """For the main process, once the folder is its own."""
        self.path.unlink(missing_ok=True)
        self._write(self.foreseen)

    def __call__(self, skip: Skip) -> None:
        """Reports a clip that failed when it was decoded."""
        if skip not in self._reported:
            self._reported.add(skip)
            if skip not in (known := self.read()):
                self._write([skip])
                logger.warning("Skipping %s: %s", *skip)
            check_skips(self.source, list(dict.fromkeys([*known, skip])), self.total, self.max_fraction)

    def _write(self, skips: Iterable[Skip]) -> None:
        for skip in skips:
            append_json(self.path, skip._asdict())

    def read(self) -> list[Skip]:
        skips = []
        with suppress(FileNotFoundError, ValueError):  # none yet, or a line that another worker is still writing
            for line in self.path.read_text(encoding="utf-8").splitlines():
                skips.append(Skip(**json.loads(line)))
        return list(dict.fromkeys(skips))
