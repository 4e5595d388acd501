"""Finds recipe files, and reads their values together with those of the recipes that they extend."""

from collections import Counter
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ..errors import UserError
from ..files import read_text
from .options import is_none, suggest_spelling

BUILT_IN_FOLDER = Path(__file__).parent
DEFAULT_MODALITY = "audio"
ORIGIN = "built-in recipe"  # the key under which `read_recipe` names the nearest one that a recipe is or extends
LENGTHS = {"max_steps", "num_train_epochs"}


def names() -> list[str]:
    """The names of the built-in recipes."""
    return sorted(path.stem for path in BUILT_IN_FOLDER.glob("*.yaml"))


def read_recipe(name: str, folder: Path = Path(), children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The unchecked values of a recipe, with those that it inherits.

    Args:
        name: A built-in recipe, or the path of a file.
        folder: What a relative path starts from.
        children: The files that led here by `extends`.
    """
    is_built_in = name in names()
    path = BUILT_IN_FOLDER / f"{name}.yaml" if is_built_in else folder / name
    if not path.is_file():
        suggestion = suggest_spelling(name, names())
        raise UserError(f"{name} is neither a recipe nor a file{suggestion}; `hf-d2v recipes` lists them")
    if path.resolve() in children:
        raise UserError(f"{path} extends itself")
    values = read_values(path)
    if has_both_lengths(values):
        raise UserError(f"{path} gives both max_steps and num_train_epochs; set one of them to null")
    if is_built_in:
        values[ORIGIN] = name
    parent = values.pop("extends", None)
    if not parent:
        return values
    inherited = read_recipe(str(parent), path.parent, (*children, path.resolve()))
    return override(inherited, values)


def printed_from(description: str, modality: object) -> str | None:
    """The built-in recipe that a file was printed from, going by its description."""
    for name in names():
        values = read_recipe(name)
        if values["description"] == description and values.get("modality", DEFAULT_MODALITY) == modality:
            return name
    return None


def has_both_lengths(values: dict[str, Any]) -> bool:
    """Whether the run's length is given both in steps and in epochs."""
    return not any(is_none(values.get(name)) for name in LENGTHS)


def override(values: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """`values` updated with `later`. A length in steps replaces one in epochs, and the other way round."""
    if LENGTHS & later.keys():
        values = {name: value for name, value in values.items() if name not in LENGTHS}
    return values | later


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
def _load_yaml(text: str) -> tuple[object, yaml.Node | None]:
    """The values, and the tree of nodes that has them as they were typed."""
    return yaml.safe_load(text), yaml.compose(text, yaml.SafeLoader)
