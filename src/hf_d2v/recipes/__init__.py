"""Recipes: flat YAML files of training settings and model fields. One may build on another with `extends`."""

import difflib
import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, get_origin

import yaml
from pydantic import TypeAdapter, ValidationError

from ..errors import UserError
from ..files import read_text
from ..models.configuration import D2VAudioConfig, D2VConfig
from .settings import FinetuneSettings, PretrainSettings

_FOLDER = Path(__file__).parent
_TASKS: dict[str, Any] = {"pretrain": PretrainSettings, "finetune": FinetuneSettings}
MODEL_FIELDS = inspect.get_annotations(D2VConfig) | inspect.get_annotations(D2VAudioConfig)
del MODEL_FIELDS["format_version"]
# The fields that the encoder's weights were trained for, which no recipe may change.
ARCHITECTURE = [
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "layer_norm_eps", "use_alibi"),
    *(name for name in MODEL_FIELDS if any(word in name for word in ("conv_", "mel_", "sampling_rate"))),
]


def model_values(config: D2VAudioConfig, fields: Iterable[str] = MODEL_FIELDS) -> dict[str, Any]:
    return {name: getattr(config, name) for name in fields}


@dataclass(frozen=True)
class Recipe:
    name: str
    task: str
    description: str
    settings: Any
    model: dict[str, Any]  # the config fields that the recipe sets

    def config(self, start: D2VAudioConfig | None = None) -> D2VAudioConfig:
        """The recipe's model fields, laid over those of `start`. Pretraining takes only its architecture."""
        fields = ARCHITECTURE if self.task == "pretrain" else MODEL_FIELDS
        inherited = {} if start is None else model_values(start, fields)
        try:
            return D2VAudioConfig(**inherited | self.model)
        except ValueError as error:
            raise UserError(str(error)) from None

    def config_to_go_on(self, start: D2VAudioConfig) -> D2VAudioConfig:
        """The config for training a saved model further."""
        for name in ARCHITECTURE:
            if self.model.get(name, own := getattr(start, name)) != own:
                raise UserError(f"the starting model has {name} {own}, but {self.name} has {self.model[name]}")
        return self.config(start)

    def to_yaml(self) -> str:
        """Every value, defaults included, ready to edit."""
        model = model_values(self.config()) if self.task == "pretrain" else self.model
        head = {"task": self.task, "description": self.description}
        sections = {"Recipe": head, "Training": self.settings.model_dump(), "Model": model}
        return "\n".join(f"# {title}\n{_lines(values)}" for title, values in sections.items())


def _lines(values: dict[str, Any]) -> str:
    def inline(value: Any) -> str:
        return yaml.safe_dump([value], default_flow_style=True, width=10**6, allow_unicode=True).strip()[1:-1]

    return "".join(f"{name}: {inline(value)}\n" for name, value in values.items())


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def load_recipe(recipe: str | Path, task: str | None = None, /, **overrides: Any) -> Recipe:
    """A built-in recipe by name, or a YAML file. An override may be text, as typed after a flag."""
    values = _read(str(recipe), Path(), ())
    own_task, description = values.pop("task", task), str(values.pop("description", ""))
    if own_task not in _TASKS:
        raise UserError(f"{recipe} must say `task: pretrain` or `task: finetune`, or extend a recipe that does")
    if task not in (None, own_task):
        raise UserError(f"{recipe} is a recipe for `hf-d2v {own_task}`; `hf-d2v recipes` lists the others")

    schema = _TASKS[own_task]
    types = MODEL_FIELDS | {name: field.rebuild_annotation() for name, field in schema.model_fields.items()}
    typed = {}
    for name, value in (values | overrides).items():
        label = f"--{name}" if name in overrides else f"{name} in {recipe}"
        if name not in types:
            raise UserError(
                f"{label} is not a setting{_nearest(str(name), types)}; `hf-d2v recipes {recipe}` prints them"
            )
        typed[name] = _coerce(label, value, types[name])
    try:
        settings = schema(**{name: value for name, value in typed.items() if name not in MODEL_FIELDS})
    except ValidationError as error:
        raise UserError(f"{error.errors()[0]['loc'][0]} in {recipe}: {error.errors()[0]['msg'].lower()}") from None
    model = {name: value for name, value in typed.items() if name in MODEL_FIELDS}
    return Recipe(Path(recipe).stem, own_task, description, settings, model)


def recipe_config(recipe: str | Path, **overrides: Any) -> D2VAudioConfig:
    """The model config that a recipe trains from scratch."""
    loaded = load_recipe(recipe, **overrides)
    return loaded.config(scratch_config(loaded))


def scratch_config(recipe: Recipe) -> D2VAudioConfig | None:
    return load_recipe(recipe.settings.architecture, "pretrain").config() if recipe.task == "finetune" else None


def _read(name: str, folder: Path, parents: tuple[Path, ...]) -> dict[str, Any]:
    path = _FOLDER / f"{name}.yaml" if name in names() else folder / name
    if not path.is_file():
        raise UserError(f"{name} is neither a recipe nor a file{_nearest(name, names())}; `hf-d2v recipes` lists them")
    if path.resolve() in parents:
        raise UserError(f"{path} extends itself")
    try:
        values = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold lines of the form `name: value`")
    parent = values.pop("extends", None)
    return (_read(str(parent), path.parent, (*parents, path.resolve())) if parent else {}) | values


def _nearest(name: str, known: Iterable[str]) -> str:
    return "".join(f" (did you mean {match}?)" for match in difflib.get_close_matches(name, list(known), 1))


@cache
def _adapter(annotation: Any) -> TypeAdapter:
    return TypeAdapter(annotation)


def _coerce(label: str, value: Any, annotation: Any) -> Any:
    parsed = value
    if isinstance(value, str):
        absent = value.lower() in ("none", "null")
        if get_origin(annotation) is list:
            parsed = [] if absent else value.strip("[]").replace(",", " ").split()
        elif absent:
            parsed = None
    try:
        return _adapter(annotation).validate_python(parsed)
    except ValidationError as error:
        raise UserError(f"{label} cannot be {value!r}: {error.errors()[0]['msg'].lower()}") from None
