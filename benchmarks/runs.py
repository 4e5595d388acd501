"""Runs and scores that are made once, and kept in a folder."""

import json
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import transformers

import hf_d2v
from hf_d2v.files import read_json_lines
from hf_d2v.recipes.settings import SCHEMAS
from hf_d2v.tasks.probe import Probe


@dataclass
class Runs:
    data: Path  # with a folder for each data set, which holds train.parquet and test.parquet
    folder: Path

    def kept(self, name: str, work: Callable[[], Any]) -> Any:
        if not (path := self.folder / f"{name}.json").exists():
            path.write_text(json.dumps(work()))
        return json.loads(path.read_text())

    def pretrain(self, name: str, recipe: str, *data: str, **settings: Any) -> Path:
        sources = [self.data / each / "train.parquet" for each in data]
        hf_d2v.pretrain(recipe, sources, self.folder / name, **settings)
        return self.folder / name

    def probe(self, run: Path, data: str, trained: bool = True) -> float:
        """The score of `--probe_data`, for the run's model or for its architecture with random weights."""

        def work() -> dict[str, float]:
            predictor = hf_d2v.Predictor(run)
            transformers.set_seed(42)
            encoder = predictor.model if trained else transformers.AutoModel.from_config(predictor.config).eval()
            settings_class = SCHEMAS[predictor.config.modality, "pretraining"]
            settings = settings_class.model_construct(probe_data=str(self.data / data / "train.parquet"))
            return Probe(predictor.inputs, settings)(encoder)

        return next(iter(self.kept(f"{run.name}-probe{'' if trained else '-random'}", work).values()))

    def finetune(self, name: str, recipe: str, data: str, labels: int, model: Path | None, **settings: Any) -> Any:
        """On the first rows. Scored on the test set and, to choose settings by, on the last training rows."""
        source = datasets.Dataset.from_parquet(str(self.data / data / "train.parquet"))
        hf_d2v.finetune(recipe, source.select(range(labels)), self.folder / name, model, **settings)

        def work() -> dict[str, Any]:
            predictor = hf_d2v.Predictor(self.folder / name)
            parts = {"validation": source.select(range(len(source) * 4 // 5, len(source))), "test": self.data / data}
            return {part: predictor.evaluate(predictor.load_corpus(rows)) for part, rows in parts.items()}

        return self.kept(f"{name}-scores", work)

    def step_seconds(self, recipes: dict[str, tuple[str, dict[str, Any]]], data: str) -> dict[str, float]:
        """Measured afresh and in turn, because the long runs may have shared the machine.

        The first 140 steps are left out: they decode the audio, and build a kernel for each new shape.
        """

        def work() -> dict[str, float]:
            found = {}
            for name, (recipe, settings) in recipes.items():
                short = settings | {"max_steps": 200, "logging_steps": 20}
                with tempfile.TemporaryDirectory() as folder:
                    hf_d2v.pretrain(recipe, self.data / data / "train.parquet", folder, **short)
                    speeds = [line["audio_seconds_per_second"] for line in read_json_lines(Path(folder, "log.jsonl"))]
                found[name] = settings["batch_seconds"] / statistics.median(speeds[-3:])
            return found

        return self.kept("step-seconds", work)
