"""The output folder of a run: who may write to it, its record and log, and the finished model."""

import errno
import json
import logging
import re
import shutil
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from transformers import PreTrainedModel

from ..errors import RunStopped, UserError
from ..files import append_json, checksum, flush, read_json_lines, staging, write_text
from ..hub.card import CardFacts, save_with_card
from ..hub.evaluation import Evaluation
from ..locks import HeartbeatLock, SystemLock, lock_at
from ..recipes.settings import MAY_CHANGE, Settings
from .checkpoints import Checkpoints
from .migration import RECORD_FORMAT, migrated
from .processes import Processes

logger = logging.getLogger(__name__)
FINDINGS_FILE = "findings.json"
KEEPING = ("save_steps", "save_total_limit")  # the settings that decide which checkpoints a run leaves
SettingsT = TypeVar("SettingsT", bound=Settings)
# What torch says when another process, or a loader worker, is gone.
_DEAD = r"by peer|Connection (closed|reset)|Broken pipe|NCCL.*(abort|remote process)|DataLoader worker \(pid"
# safetensors and torch.save report a full disk in their own words.
_FULL = r"No space left|quota exceeded|File too large|file write failed|unexpected pos"


class RunFolder:
    """Held by one run while it is open. Every process may call these methods; only the main one writes."""

    def __init__(self, path: str | Path, task: str, processes: Processes) -> None:
        self.path, self.task, self.processes = Path(path).expanduser(), task, processes
        self.checkpoints, self._record_file = Checkpoints(self.path), self.path / "run.json"
        self._lock: SystemLock | HeartbeatLock | None = None

    def __enter__(self) -> Self:
        try:
            self.record, self.step = self.processes.on_main(self._open)
        except BaseException:
            self._release()
            raise
        self.checkpoint = self.checkpoints.path(self.step) if self.step else None
        return self

    def _open(self) -> tuple[dict[str, Any], int]:
        if not self._record_file.exists():
            names = [entry.name for entry in self.path.glob("*")] if self.path.is_dir() else [self.path.name]
            if self.path.exists() and any(not name.startswith(".") for name in names):
                raise UserError(f"{self.path} already holds something that is not a run; choose another --output_dir")
            return {"format": RECORD_FORMAT}, 0
        self._hold()
        try:
            record = json.loads(self._record_file.read_bytes())
            task = record["identity"]["task"]
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self._record_file} is damaged; start a new run from a checkpoint with --model") from None
        if not (self.checkpoints.steps() or record.get("finished_at")):  # it stopped before it had anything to keep
            return {"format": RECORD_FORMAT}, 0
        if task != self.task:
            raise UserError(
                f"{self.path} holds a run whose task is {task}, not {self.task}; choose another --output_dir"
            )
        return migrated(record, self.checkpoints), self.checkpoints.newest()

    @property
    def began_in_0_3(self) -> bool:
        """Whether `migration` applies to this run."""
        return self.record.get("began_in") == "0.3"

    def _hold(self) -> None:
        lock = lock_at(self.path / ".lock")
        if not lock.acquire():
            raise UserError(f"another run is writing to {self.path}; wait for it or choose another --output_dir")
        self._lock = lock

    def _release(self) -> None:
        if self._lock:
            self._lock.release()

    def __exit__(self, _: Any, error: BaseException | None, *__: Any) -> None:
        """Explains the two faults that come from outside the run."""
        cause = None
        if isinstance(error, Exception) and not isinstance(error, UserError):
            is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
            if is_full or re.search(_FULL, str(error)):
                cause = f"there is no room left on the disk for {self.path}; free some"
            elif isinstance(error, RuntimeError) and re.search(_DEAD, str(error)):
                cause = "another process of this run has died, for example for lack of memory"
        if self._lock and self._lock.is_held:
            if isinstance(error, RunStopped):
                self.update_record(stopped=str(error))
            shutil.rmtree(self.checkpoints.scratch, ignore_errors=True)
        self._release()
        if cause:
            kept = [self.checkpoints.path(step).name for step in self.checkpoints.steps()]
            raise RunStopped(f"{cause}. The same command goes on from {(kept or ['the start'])[-1]}") from error

    def resumed_settings(self, settings: SettingsT, flags: Collection[str]) -> SettingsT:
        """`settings` with the earlier command's choice of checkpoints, where this one's `flags` and recipe make none.

        A flag outranks a recipe, even when it was the earlier command's.
        """
        earlier = self.record.get("keeping", {})
        earlier_flags = self.record.get("keeping_flags", [])
        inherited = {
            name: value
            for name, value in earlier.items()
            if name not in flags and (name in earlier_flags or name not in settings.model_fields_set)
        }
        if "save_total_limit" in settings.model_fields_set:
            self.record.pop("spared", None)
        settings = settings.model_copy(update=inherited)
        self.record["keeping"] = {name: getattr(settings, name) for name in KEEPING}
        self.record["keeping_flags"] = [name for name in KEEPING if name in flags or name in earlier_flags]
        return settings

    def identify(self, settings: Any, unchecked: Collection[str], **inputs: Any) -> None:
        """Says which run this is. If the folder has an earlier one's work, that must be the same run."""
        self.settings, earlier = settings, self.record.get("identity", {})
        self._identity = identity = inputs | settings.model_dump(exclude=MAY_CHANGE)
        reached = max(self.step, self.record.get("finished_at", 0))
        # A setting that the record lacks is newer than the run, which so had its default.
        defaults = {name: field.default for name, field in type(settings).model_fields.items() if name in identity}
        before = defaults | earlier
        differing = [name for name in before if identity.get(name) != before[name] and name not in unchecked]
        if reached and differing:
            raise self._another_run({name: before[name] for name in differing})
        if reached > settings.max_steps:
            raise UserError(f"{self.path} is at step {reached}, past --max_steps; choose another --output_dir")
        if self.record.get("finished_at", 0) > self.step and not (self.finished or self.checkpoints.steps()):
            raise UserError(f"{self.path} has lost its last checkpoint; start a new run from it with --model")

    def _another_run(self, recorded: dict[str, Any]) -> UserError:
        """The refusal of a command whose identity differs from those `recorded` values."""
        changes = [f"{name} is {value}, not {self._identity.get(name)}" for name, value in recorded.items()]
        fixes = ["repeat its settings to resume it"]
        only_data = all(name.startswith(("data", "validation data")) for name in recorded)
        if only_data and self.began_in_0_3:
            fixes.append("add --allow_data_change if the data is the same and hf-d2v 0.3 misread it")
        elif only_data and self.task == "pretrain":
            fixes.append("add --allow_data_change")
        return UserError(
            f"{self.path} holds a run whose {', and whose '.join(changes[:5])}; "
            f"{', '.join(fixes)}, or choose another --output_dir"
        )

    @property
    def finished(self) -> bool:
        return self.record.get("finished_at") == self.settings.max_steps >= self.step

    def begin(self, on_start: Callable[[], None]) -> bool:
        """Whether there is work left, after `identify`. If so, the main process calls `on_start`."""
        if self.finished:
            logger.info("%s has already finished its %d steps.", self.path, self.settings.max_steps)
            return False

        def start() -> None:
            if not self._lock:  # a new folder is made only now, so that a mistake leaves none behind
                self.path.mkdir(parents=True, exist_ok=True)
                self._hold()
                if self._record_file.exists():
                    raise UserError(f"another run has begun in {self.path}; choose another --output_dir")
            self.checkpoints.clear_after(self.step)
            self.update_record(identity=self._identity, stopped=None)
            self._rewind_log()
            on_start()

        self.processes.on_main(start)
        if self.step:
            logger.info("Resuming from %s.", self.checkpoint)
        return True

    def update_record(self, **values: Any) -> None:
        self.record |= values
        if self.processes.is_main:
            write_text(self._record_file, json.dumps(self.record, indent=2))

    def commit(self, step: int, best: int | None = None, healthy: bool = False) -> None:
        """Names the staged checkpoint, once every process has written its part, and prunes older ones.

        The `best` step stays, and so does the last one that was committed as `healthy`.
        """
        if healthy:
            self.record["last_healthy"] = step

        def commit_and_prune() -> None:
            if not (self._lock and self._lock.is_held):
                raise UserError(f"another run has taken over {self.path}; let that one go on")
            self.checkpoints.commit(step)
            if healthy:
                self.update_record()
            spared = {best, self.record.get("last_healthy"), *self.record.get("spared", ())}
            self.checkpoints.prune(self.settings.save_total_limit, spared)

        self.processes.on_main(commit_and_prune)

    @property
    def last_healthy(self) -> Path | None:
        """The last checkpoint that showed no sign of collapse."""
        step = self.record.get("last_healthy")
        return self.checkpoints.path(step) if step else None

    def describe_scores(self, prefix: Literal["eval", "eval_train", "probe"], rows: Evaluation) -> None:
        """Records, for the report, what the logged scores whose names have that prefix are measured on."""
        self.update_record(scored_on=self.record.get("scored_on", {}) | {prefix: rows.describe_rows()})

    def log(self, record: dict[str, Any]) -> None:
        if self.processes.is_main:
            append_json(self.path / "log.jsonl", record)

    def _rewind_log(self) -> None:
        """Drops the lines of steps that will be taken again."""
        if lines := read_json_lines(path := self.path / "log.jsonl"):
            write_text(path, "".join(json.dumps(line) + "\n" for line in lines if line["step"] <= self.step))
        else:
            path.unlink(missing_ok=True)

    def keep_findings(self, findings: dict[str, Any]) -> None:
        """What the report shows beside its curves."""
        if self.processes.is_main:
            write_text(self.path / FINDINGS_FILE, json.dumps(findings))

    def finish(self, model: PreTrainedModel, processor: Any, facts: CardFacts) -> None:
        """Makes the folder itself a model. A card that its owner has edited stays."""

        def write() -> None:
            card = self.path / "README.md"
            with staging(self.path / "model") as scratch:
                save_with_card(model, processor, scratch, self.path.resolve().name, facts)
                ours = checksum(scratch / card.name)
                if card.exists() and checksum(card) != self.record.get("card"):
                    (scratch / card.name).unlink()
                for file in sorted(scratch.iterdir(), key=lambda file: file.name == "config.json"):
                    flush(file)
                    file.replace(self.path / file.name)
            self.update_record(finished_at=self.settings.max_steps, card=ours)
            logger.info("Saved the model to %s.", self.path)

        self.processes.on_main(write)
