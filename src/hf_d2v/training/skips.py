"""The examples that a run could not use."""

import json
import logging
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.batching.examples import Examples
from ..data.corpus import Corpus
from ..data.skips import Skip
from ..files import write_text

logger = logging.getLogger(__name__)
SHOWN = 20  # warnings; the file has the rest
FIRST_LOOK, SECOND_LOOK = 16, 256
_reporting = threading.Lock()  # the examples of a batch may be decoded side by side


def _lines(skips: Iterable[Skip]) -> str:
    return "".join(json.dumps(skip._asdict()) + "\n" for skip in skips)


class SkipLog:
    """Names each once in a file, which is how loader workers and processes pool what they find."""

    def __init__(self, path: Path, corpora: Sequence[Corpus], max_fraction: float) -> None:
        self.path = path
        self.limit = corpora[0].skip_limit(max_fraction)
        self.foreseen = [skip for corpus in corpora for skip in corpus.skipped]
        self.total = len(self.foreseen) + sum(map(len, corpora))
        self._known: dict[Skip, None] = {}
        self._read_up_to = 0

    def start(self, resuming: bool) -> None:
        """For the main process, once the folder is its own."""
        write_text(self.path, _lines(dict.fromkeys([*self.foreseen, *(self.known() if resuming else ())])))
        self._known, self._read_up_to = {}, 0

    def known(self) -> dict[Skip, None]:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._read_up_to)
            for line in file:
                if line.endswith(b"\n"):  # otherwise another worker is still writing it
                    self._read_up_to += len(line)
                    with suppress(ValueError, TypeError):
                        self._known[Skip(**json.loads(line))] = None
        return self._known

    def __call__(self, *skips: Skip) -> None:
        """Reports items that failed when they were read, and stops the run if there have been too many."""
        with _reporting:
            known = self.known()
            if new := [skip for skip in dict.fromkeys(skips) if skip not in known]:
                with self.path.open("a", encoding="utf-8") as file:
                    file.write(_lines(new))
                for skip in new[: max(0, len(self.foreseen) + SHOWN - len(known))]:
                    logger.warning("Skipping %s: %s", *skip)
                if self.limit.is_exceeded(len(self.known()), self.total):
                    self.limit.check(list(known), self.total)

    def screen(self, examples: Examples) -> None:
        """Decodes a random sample, so that data that is mostly silent or damaged stops the run before it begins."""
        found: list[Skip] = []
        trial = replace(examples, on_skip=found.append)
        chosen = np.random.default_rng(0).choice(len(trial), min(len(trial), SECOND_LOOK), replace=False).tolist()
        for looked, index in enumerate(chosen, 1):
            trial.draw(index, epoch=0)
            if looked == FIRST_LOOK and not found:
                return
        self.limit.check_sample(self.foreseen, self.total, found, sampled=len(chosen), listed=len(trial))
