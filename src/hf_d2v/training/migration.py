"""All that is done for a run that release 0.3 began, so that its command resumes it on the same rows.

Its record is brought up to date. It keeps the recordings' lengths, the held-out part and the schedule that it had.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..data.audio.waveforms import measure_audio
from ..data.cells import Measurement, explained, file_name, open_cell
from ..data.corpus import Corpus
from ..data.items import Item
from ..errors import BadInput, UserError
from ..files import read_json_lines
from ..recipes import Recipe
from .checkpoints import Checkpoints

RECORD_FORMAT = 2  # of `run.json`. Release 0.3 wrote none
UNKNOWN_LENGTH = 2**62  # libsndfile gives at least this many frames for a stream whose header has no length


def migrated(record: dict[str, Any], checkpoints: Checkpoints) -> dict[str, Any]:
    """The record of a run in today's format."""
    if "format" in record:
        return record
    if "data_weights" not in record["identity"]:
        raise UserError(
            f"{checkpoints.folder} holds a run of hf-d2v 0.2, which cannot be resumed; "
            "start a new run from one of its checkpoints with --model"
        )
    # It did not note how many checkpoints it was told to keep, so all are spared until a command says.
    added = {"format": RECORD_FORMAT, "began_in": "0.3", "spared": checkpoints.steps()}
    return record | added | {"last_healthy": _last_healthy(record, checkpoints)}


def _last_healthy(record: dict[str, Any], checkpoints: Checkpoints) -> int | None:
    """The last checkpoint up to the last logged step at which no spread was below its minimum."""
    minima, healthy_at = record.get("minima", {}), 0
    for line in read_json_lines(checkpoints.folder / "log.jsonl") if minima else []:
        if all((line[name] or 0) >= minimum for name, minimum in minima.items() if name in line):
            healthy_at = line["step"]
    return max((step for step in checkpoints.steps() if step <= healthy_at), default=None)


def migrated_optimizer(saved: dict[str, Any], checkpoint: Path) -> dict[str, Any]:
    """A checkpoint's optimizer file in today's format. Fine-tuning had `Trainer`'s, with the fp16 scaler apart."""
    if "optimizer" in saved:
        return saved
    scaler = checkpoint / "scaler.pt"
    return {"optimizer": saved, "scaler": torch.load(scaler, weights_only=True) if scaler.exists() else None}


def phases_as_in_0_3(recipe: Recipe, identity: dict[str, Any]) -> dict[str, float]:
    """The recorded lengths of the phases that its recipe gave in steps, and now gives as shares of the run."""
    return {
        name: identity[name]
        for name in ("warmup_steps", "head_only_steps")
        if name not in recipe.chosen and 0 < getattr(recipe.settings, name) < 1 <= identity[name]
    }


def measure_as_in_0_3(cell: Any) -> Measurement:
    """Like `measure_audio`, but with the length in the file's header wherever libsndfile reads one.

    That is not the decoded length of a joined MP3, one without a length header, or a file that was cut short.
    """
    header = _read_header(cell)
    if header is None:
        return measure_audio(cell)
    try:
        return measure_audio(cell)._replace(seconds=header.seconds)
    except BadInput:  # its row keeps its place, and is skipped when it is drawn
        return header


def _read_header(cell: Any) -> Measurement | None:
    import soundfile

    is_decoded = isinstance(cell, dict) and cell.get("array") is not None
    if is_decoded:
        return None
    with explained(cell, "audio"), open_cell(cell, "audio") as file, suppress(soundfile.LibsndfileError):
        info = soundfile.info(file)
        if info.frames < UNKNOWN_LENGTH:
            return Measurement(0, info.frames / info.samplerate, info.samplerate, info.channels)
    return None


def hold_out_as_in_0_3(corpus: Corpus, fraction: float, seed: int) -> tuple[Corpus, Corpus]:
    """Whole speakers in random order, until they make up `fraction` of the items or more."""

    def group_of(item: Item) -> str | int:
        recording = "" if item.start is None else file_name(corpus.inputs[item.row])
        return item.speaker or recording or item.row

    groups = [group_of(item) for item in corpus.items]
    if len(set(groups)) < 2:
        groups = [item.row for item in corpus.items]
    sizes = list(Counter(groups).items())
    if len(sizes) < 2:
        raise UserError(f"{corpus.source} has a single {corpus.noun}, so --eval_fraction cannot hold any out")
    held_out, total = set(), 0
    for index in np.random.default_rng(seed).permutation(len(sizes))[:-1]:
        if total < fraction * len(corpus):
            group, size = sizes[index]
            held_out.add(group)
            total += size
    training = [item for item, group in zip(corpus.items, groups, strict=True) if group not in held_out]
    validation = [item for item, group in zip(corpus.items, groups, strict=True) if group in held_out]
    return replace(corpus, items=training), replace(corpus, items=validation, skipped=[])
