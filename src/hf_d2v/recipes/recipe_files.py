"""Reads one recipe file."""

from collections import Counter
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ..errors import UserError
from ..files import read_text


def read_values(path: Path) -> dict[str, Any]:
    """The names and values in the file. A name that is given twice is refused, where YAML would keep the last."""
    try:
        values, tree = _load_yaml(read_text(path))
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict) or tree is None:
        raise UserError(f"{path} must hold lines of the form `name: value`")
    values = deepcopy(values)
    for name, count in Counter(key.value for key, _ in tree.value).items():
        if count > 1:
            raise UserError(f"{path} gives {name} {count} times; keep one line")
    for key, node in tree.value:  # to YAML, `no` is false and not Norwegian
        if key.value.endswith(("language", "_column")) and isinstance(values[key.value], bool):
            values[key.value] = node.value
    return values


@cache
def _load_yaml(text: str) -> tuple[Any, yaml.Node | None]:
    """The values, and the tree of nodes that has them as they were typed."""
    return yaml.safe_load(text), yaml.compose(text, yaml.SafeLoader)
