"""Where a run reports its progress: the bar, `log.jsonl`, and any trackers the user asked for."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm.auto import tqdm

from .run_data import RunData
from .run_folder import RunFolder

logger = logging.getLogger(__name__)


class Progress:
    """A bar with speed and time left on a terminal, and a line now and then anywhere else."""

    def __init__(self, folder: RunFolder, data: RunData, title: str) -> None:
        self.folder, self.data, settings = folder, data, folder.settings
        self.silent = settings.disable_tqdm or not folder.processes.is_main
        self.bar = tqdm(
            desc=title, total=settings.max_steps, initial=folder.step, unit="step", disable=self.silent or None
        )
        self._since = folder.step, time.perf_counter()
        self._printed = 0.0

    def step(self) -> None:
        self.bar.update()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For work that the logged speed is not to include."""
        start = time.perf_counter()
        yield
        self._since = self._since[0], self._since[1] + time.perf_counter() - start

    def log(self, step: int, values: dict[str, Any]) -> dict[str, Any]:
        """Writes a line of `log.jsonl` and returns it."""
        now, total = time.perf_counter(), self.folder.settings.max_steps
        rate = (step - self._since[0]) / (now - self._since[1])
        self._since = step, now
        data = self.data
        speed, unit = rate * data.step_size, data.train.size_unit
        record = {"step": step, **values, "epoch": data.epoch(step)}
        record |= {f"{unit}s_per_second": speed, f"skipped_{data.noun}s": len(data.skips.known())}
        self.folder.log(record)

        status = f"loss {values['loss']:.3f}, {data.train.describe_size(speed)}/s"
        self.bar.set_postfix_str(status, refresh=False)
        if self.bar.disable and not self.silent and (now - self._printed > 20 or step == total):
            self._printed = now
            logger.info("Step %d/%d: %s, %s left", step, total, status, tqdm.format_interval((total - step) / rate))
        return record
