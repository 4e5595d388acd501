"""The output folder of a run: who may write to it, its logs, its checkpoints and the finished model."""

import json
import logging
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.utils import broadcast_object_list
from filelock import FileLock, Timeout

from ..errors import UserError
from ..files import append_json, staging, write_text
from ..hub.card import CardFacts, save_with_card
from ..recipes.settings import MAY_CHANGE

logger = logging.getLogger(__name__)
STATE_FILE = "trainer_state.json"  # the last file of a checkpoint to be written


class RunFolder:
    """Every process may call these methods; only the main one writes."""

    def __init__(self, path: str | Path) -> None:
        self.path, self.state = Path(path).expanduser(), PartialState()
        self._record_file = self.path / "run.json"
        if self.path.exists() and not self._record_file.exists():
            names = [entry.name for entry in self.path.iterdir()] if self.path.is_dir() else [self.path.name]
            if any(not name.startswith(".") for name in names):
                raise UserError(f"{self.path} already holds something that is not a run; choose another --output_dir")
        self.record = json.loads(self._record_file.read_text(encoding="utf-8")) if self._record_file.exists() else {}
        self.checkpoint, self.step = self._newest_checkpoint()

    @property
    def finished(self) -> bool:
        return self.record.get("finished_at") == self.settings.max_steps >= self.step

    @contextmanager
    def claim(self, on_start: Callable[[], None]) -> Iterator[None]:
        """Holds the folder for this run, after `identify`. The main process calls `on_start` if there is work left."""
        lock, error = FileLock(self.path / ".lock"), None
        self.state.wait_for_everyone()
        if self.state.is_main_process:
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                error = f"another run is writing to {self.path}; wait for it or choose another --output_dir"
        if error := broadcast_object_list([error])[0]:
            raise UserError(error)
        try:
            if self.finished:
                logger.info("%s has already finished its %d steps.", self.path, self.settings.max_steps)
            else:
                self._update_record(identity=self._identity)
                if self.state.is_main_process:
                    self._rewind_log()
                    on_start()
                self.state.wait_for_everyone()
                if self.step:
                    logger.info("Resuming from %s.", self.checkpoint)
            yield
        finally:
            lock.release()

    def identify(self, settings: Any, **inputs: Any) -> None:
        """Says which run this is. If the folder has an earlier one's work, that must be the same run."""
        self.settings = settings
        self._identity = identity = inputs | settings.model_dump(exclude=MAY_CHANGE)
        reached = max(self.step, self.record.get("finished_at", 0))
        for name, earlier in self.record["identity"].items() if reached else ():
            if identity.get(name) != earlier:
                raise UserError(
                    f"{self.path} holds a run whose {name} is {earlier}, not {identity.get(name)}; "
                    "repeat its settings to resume it, or choose another --output_dir"
                )
        if reached > self.settings.max_steps:
            raise UserError(f"{self.path} is at step {reached}, past --max_steps; choose another --output_dir")
        if reached > self.step and not self.finished:
            raise UserError(f"{self.path} has lost its last checkpoint; start a new run from it with --model")

    def _update_record(self, **values: Any) -> None:
        self.record |= values
        if self.state.is_main_process:
            write_text(self._record_file, json.dumps(self.record, indent=2))

    def _checkpoints(self) -> dict[int, Path]:
        matches = (re.fullmatch(r"checkpoint-(\d+)", path.name) for path in self.path.glob("checkpoint-*"))
        return dict(sorted((int(match[1]), self.path / match[0]) for match in matches if match))

    def _newest_checkpoint(self) -> tuple[Path | None, int]:
        for step, path in reversed(self._checkpoints().items()):
            try:
                json.loads((path / STATE_FILE).read_bytes())
            except (OSError, ValueError):
                logger.warning("%s is incomplete, and is passed over.", path)
            else:
                return path, step
        return None, 0

    @contextmanager
    def new_checkpoint(self, step: int) -> Iterator[Path]:
        """For the main process to fill. Older checkpoints go only once this one is whole."""
        path = self.path / f"checkpoint-{step}"
        with staging(path) as scratch:
            yield scratch
            (scratch / STATE_FILE).write_text(json.dumps({"global_step": step}))
            shutil.rmtree(path, ignore_errors=True)  # an incomplete one
            scratch.replace(path)
        for old in [old for at, old in self._checkpoints().items() if at <= step][: -self.settings.save_total_limit]:
            (old / STATE_FILE).unlink(missing_ok=True)
            shutil.rmtree(old)

    def log(self, record: dict[str, Any]) -> None:
        if self.state.is_main_process:
            append_json(self.path / "log.jsonl", record)

    def _rewind_log(self) -> None:
        """Drops the lines of steps that will be taken again."""
        path, kept = self.path / "log.jsonl", []
        if path.exists():
            for line in path.read_text(encoding="utf-8").splitlines():
                with suppress(ValueError):  # a line cut short by a kill
                    kept += [line + "\n"] * (json.loads(line)["step"] <= self.step)
            write_text(path, "".join(kept))

    def finish(self, model: Any, processor: Any, facts: CardFacts) -> None:
        """Makes the folder itself a model. A card that its owner has edited stays."""
        if self.state.is_main_process:
            card = self.path / "README.md"
            with staging(self.path / "model") as scratch:
                save_with_card(model, processor, scratch, self.path.resolve().name, facts)
                checksum = zlib.crc32((scratch / card.name).read_bytes())
                if card.exists() and zlib.crc32(card.read_bytes()) != self.record.get("card"):
                    (scratch / card.name).unlink()
                for file in sorted(scratch.iterdir(), key=lambda file: file.name == "config.json"):
                    file.replace(self.path / file.name)
            self._update_record(finished_at=self.settings.max_steps, card=checksum)
            logger.info("Saved the model to %s.", self.path)
        self.state.wait_for_everyone()
