"""Writes the page."""

import re
from collections import Counter
from pathlib import Path

import jinja2

from ..errors import UserError
from ..files import write_text
from . import charts
from .records import RunRecords
from .verdict import Verdict, in_words, verdict

MARK = '<meta name="generator" content="hf-d2v report">'
TITLES = {
    "loss": "Loss",
    "eval_loss": "Held-out loss",
    r"probe_(\w+)": r"Probe \1",
    "effective_rank": "Effective rank of the features",
    "eval_(wer|cer|accuracy|lwlrap|map|pearsonr|blank_share)": r"Held-out \1",
    "eval_train_(wer|cer|accuracy|lwlrap|map|pearsonr|blank_share)": r"Training \1",
    "target_std": "Spread of the targets",
    "prediction_std": "Spread of the predictions",
    "between_clips_std": "Spread between examples",
    "learning_rate": "Learning rate",
    "ema_decay": "Teacher decay",
    "grad_norm": "Gradient norm",
    r"(\w+)_per_second": r"Speed, \1 a second",
    r"skipped_(\w+)": r"Skipped \1",
}


def report(*folders: str | Path, output: str | Path | None = None) -> tuple[Path, list[Verdict]]:
    """Writes `output`, by default `report.html` in the first folder. Returns that path, and each run's verdict."""
    runs = list(map(RunRecords.read, folders))
    path = Path(output or Path(folders[0], "report.html")).expanduser()
    if not path.parent.is_dir() or (path.exists() and (path.is_dir() or MARK.encode() not in path.read_bytes())):
        raise UserError(f"{path} must be an earlier report, or a new file in a folder that exists; change --output")
    fields = dict.fromkeys(name for run in runs for name in run.fields())
    drawn = [
        charts.chart(in_words(match.expand(title)), curves)
        for pattern, title in TITLES.items()
        for name in fields
        if (match := re.fullmatch(pattern, name)) and any(curves := [run.curve(name) for run in runs])
    ]
    identities = [run.record.get("identity", {}) for run in runs]
    shared = [name for name in identities[0] if all(name in identity for identity in identities)]
    differing = {name: row for name in shared if len(set(map(str, row := [x[name] for x in identities]))) > 1}
    verdicts = list(map(verdict, runs))
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = templates.get_template("report.html").render(
        runs=list(zip(runs, verdicts, (Counter(x["reason"] for x in run.skipped) for run in runs), strict=True)),
        charts=drawn,
        frame=charts,
        differing=differing,
    )
    write_text(path, page.encode(errors="replace").decode())  # a file's name may not be Unicode
    return path, verdicts
