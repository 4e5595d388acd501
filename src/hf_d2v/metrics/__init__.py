"""`evaluate` modules that need no network."""

from importlib import import_module
from pathlib import Path
from typing import Any

from ..errors import UserError

NAMES = (
    "wer",
    "cer",
    "lrap",
    "mean_average_precision",
    "accuracy",
    "f1",
    "matthews_correlation",
    "pearsonr",
    "spearmanr",
)


def path(name: str) -> str:
    """What to give `evaluate.load`."""
    name = "mean_average_precision" if name == "map" else name
    if name not in NAMES:
        raise UserError(f"there is no metric {name!r}; choose from {', '.join(NAMES)}")
    return str(Path(__file__).with_name(f"{name}.py"))


def load(name: str, **kwargs: Any) -> Any:
    """The same module as `evaluate.load(path(name))`, with no copy in the cache."""
    name = Path(path(name)).stem
    return getattr(import_module(f".{name}", __name__), name.title().replace("_", ""))(**kwargs)
