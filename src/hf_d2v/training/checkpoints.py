"""A run's checkpoints. One appears under its name only when it is whole and on the disk, with its files' checksums."""

import json
import logging
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from ..errors import UserError
from ..files import checksum, flush

logger = logging.getLogger(__name__)
CHECKSUMS, STATE_FILE, OPTIMIZER_FILE = "checksums.json", "trainer_state.json", "optimizer.pt"


class Checkpoints:
    """For the main process, but for `scratch`, which any process may write to."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.scratch = folder, folder / ".saving"

    def path(self, step: int) -> Path:
        return self.folder / f"checkpoint-{step}"

    def staged(self, step: int) -> Path:
        return self.scratch / self.path(step).name

    def steps(self) -> list[int]:
        matches = (re.fullmatch(r"checkpoint-([1-9]\d*)", path.name) for path in self.folder.glob("checkpoint-*"))
        return sorted(int(match[1]) for match in matches if match)

    def fault(self, step: int) -> str | None:
        path = self.path(step)
        try:
            sums = json.loads((path / CHECKSUMS).read_bytes())
            return next((f"{name} has changed" for name in sums if checksum(path / name) != sums[name]), None)
        except (OSError, ValueError) as error:
            file = error.filename if isinstance(error, OSError) else None
            return f"{Path(file or 'a file').name} cannot be read"

    def newest(self) -> int:
        """The step of the last whole one, or 0."""
        for step in reversed(self.steps()):
            if not (fault := self.fault(step)):
                return step
            logger.warning("%s is damaged (%s), and is passed over.", self.path(step), fault)
        return 0

    def clear_after(self, step: int) -> None:
        """Sets aside the damaged ones, and removes what a kill left half written."""
        later = [self.path(at) for at in self.steps() if at > step]
        if later and not step:
            raise UserError(
                f"every checkpoint in {self.folder} is damaged; restore one, or choose another --output_dir"
            )
        for path in later:
            shutil.rmtree(aside := path.with_name(f"damaged-{path.name}"), ignore_errors=True)
            path.replace(aside)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def commit(self, step: int) -> None:
        """Gives a staged checkpoint its name."""
        staged = self.staged(step)
        sums = {path.name: checksum(path) for path in sorted(staged.iterdir()) if path.is_file()}
        (staged / CHECKSUMS).write_text(json.dumps(sums, indent=2))
        for path in [*staged.iterdir(), staged]:
            flush(path)
        staged.replace(self.path(step))
        flush(self.folder)

    def prune(self, limit: int, spared: Collection[int | None]) -> None:
        """Deletes all but the last `limit` and the `spared` steps. Each loses its name before it loses a file."""
        for step in self.steps()[:-limit]:
            if step not in spared:
                self.path(step).replace(self.staged(step))
        shutil.rmtree(self.scratch)
