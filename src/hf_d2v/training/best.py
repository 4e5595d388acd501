"""Which of a run's checkpoints has the best validation score."""

from typing import Any

from .checkpoints import Checkpoints


class BestCheckpoint:
    """`history` has a line for each evaluation: its `step`, its `eval_rank` and its scores. Checkpoints keep it."""

    def __init__(self, history: list[dict[str, Any]]) -> None:
        self.history = [line for line in history if "eval_rank" in line]

    def add(self, step: int, rank: float, values: dict[str, Any]) -> None:
        scores = {name: value for name, value in values.items() if isinstance(value, float)}
        self.history.append({"step": step, "eval_rank": rank, **scores})

    @property
    def step(self) -> int | None:
        """Of equally good ones, the first."""
        return self._ranked()[0]["step"] if self.history else None

    def best_whole(self, checkpoints: Checkpoints) -> tuple[int, dict[str, float]]:
        """The step and the scores of the best checkpoint that is still on the disk and undamaged."""
        line = next(line for line in self._ranked() if not checkpoints.fault(line["step"]))
        return line["step"], {name.removeprefix("eval_"): value for name, value in line.items()}

    def _ranked(self) -> list[dict[str, Any]]:
        return sorted(self.history, key=lambda line: line["eval_rank"])
