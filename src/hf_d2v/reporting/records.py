"""What a run's folder says about it."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..files import read_json_lines
from ..training.run_folder import FINDINGS_FILE


@dataclass(frozen=True)
class RunRecords:
    name: str
    record: dict[str, Any]
    log: list[dict[str, Any]]
    skipped: list[dict[str, Any]]
    findings: dict[str, Any]  # a masked example, or the details of the evaluation that was kept

    @classmethod
    def read(cls, folder: str | Path) -> "RunRecords":
        path = Path(folder).expanduser()
        try:
            record = json.loads((path / "run.json").read_bytes())
            findings = json.loads((path / FINDINGS_FILE).read_bytes()) if (path / FINDINGS_FILE).exists() else {}
        except (OSError, ValueError):
            raise UserError(f"{folder} has no run.json that can be read; name a run's --output_dir") from None
        log = read_json_lines(path / "log.jsonl")
        return cls(str(folder), record, log, read_json_lines(path / "skipped.jsonl"), findings)

    @property
    def step(self) -> int:
        return self.log[-1]["step"] if self.log else 0

    def scored_on(self, prefix: str) -> str:
        """The rows and text rules behind the logged scores of that prefix: `eval`, `eval_train` or `probe`."""
        return self.record.get("scored_on", {}).get(prefix, "rows that this run did not record")

    def curve(self, field: str) -> list[tuple[int, float]]:
        lines = [{"step": 0, **self.record.get("probe_at_start", {})}, *self.log]
        return [
            (x["step"], x[field]) for x in lines if isinstance(x.get(field), int | float) and math.isfinite(x[field])
        ]

    def fields(self) -> list[str]:
        return list(dict.fromkeys(name for line in [*self.log, self.record.get("probe_at_start", {})] for name in line))
