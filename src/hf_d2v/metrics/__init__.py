"""`evaluate` modules that need no network."""

from importlib import import_module
from pathlib import Path
from typing import Any

from ..errors import UserError

NAMES = ("wer", "cer")


def path(name: str) -> str:
    """What to give `evaluate.load`."""
    if name not in NAMES:
        raise UserError(f"there is no metric {name!r}; choose from {', '.join(NAMES)}")
    return str(Path(__file__).with_name(f"{name}.py"))


def load(name: str, **kwargs: Any) -> Any:
    """The same module as `evaluate.load(path(name))`, with no copy in the cache."""
    module = import_module(f".{Path(path(name)).stem}", __name__)
    return getattr(module, name.capitalize())(**kwargs)
