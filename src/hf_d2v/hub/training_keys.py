"""The content keys of the rows that a model was fine-tuned on. They stay in its run's folder and are never uploaded."""

from pathlib import Path

import numpy as np

from ..errors import UserError
from ..files import flush
from .stored import Stored

KEYS_FILE = "training_rows.npy"


def training_keys(model: str | Path) -> np.ndarray | None:
    """The keys kept for a run's folder or one of its checkpoints. None for any other model."""
    stored = Stored(model)
    if not stored.is_local:
        return None
    folder = stored.path.resolve().parent if stored.is_checkpoint else stored.path
    path = folder / KEYS_FILE
    if not path.is_file():
        return None
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError):
        raise UserError(f"{path} is damaged; delete it, and the model's training rows are no longer known") from None


def keep_training_keys(folder: Path, keys: np.ndarray, start: str | Path | None = None) -> None:
    """Saves `keys` in a run's folder, with those of the model `start` that it goes on from."""
    inherited = training_keys(start) if start else None
    if inherited is not None:
        keys = np.concatenate([inherited, keys])
    scratch = folder / f".{KEYS_FILE}"
    np.save(scratch, keys)
    flush(scratch)
    scratch.replace(folder / KEYS_FILE)
