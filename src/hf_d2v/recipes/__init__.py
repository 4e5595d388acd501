"""Recipes: flat YAML files of training settings and model fields. One may build on another with `extends`."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_origin

import yaml
from pydantic import PositiveInt, TypeAdapter, ValidationError

from ..errors import UserError
from ..files import read_text
from ..models.registry import CONFIGS, config_class
from .settings import SCHEMAS

_FOLDER = Path(__file__).parent
_LABEL_FIELDS = {
    "problem_type": Literal["single_label_classification", "multi_label_classification", "regression"] | None,
    "num_labels": PositiveInt,
}


def model_fields(config: Any) -> dict[str, Any]:
    """The config fields that a recipe may set, with their types."""
    return {name: kind for name, kind in config.field_types().items() if name != "format_version"}


def model_values(config: Any, fields: Iterable[str] | None = None) -> dict[str, Any]:
    return {name: getattr(config, name) for name in fields or model_fields(config)}


@dataclass(frozen=True)
class Recipe:
    name: str
    modality: str
    head: str  # pretraining, ctc, seq2seq or classifier
    description: str
    settings: Any
    model: dict[str, Any]  # the config fields that the recipe sets

    @property
    def task(self) -> str:
        return "pretrain" if self.head == "pretraining" else "finetune"

    def config(self) -> Any:
        """The config for training from scratch."""
        if self.task == "pretrain" or not self.settings.architecture:
            return self._laid_over({})
        architecture = load_recipe(self.settings.architecture, "pretrain")
        if architecture.modality != self.modality:
            raise UserError(
                f"{self.name} is for {self.modality}, but {architecture.name} is for {architecture.modality}"
            )
        return self._laid_over(architecture.model)

    def config_to_go_on(self, start: Any) -> Any:
        """The config for training a saved model further. Pretraining takes only its encoder, unless told otherwise."""
        if start.modality != self.modality:
            raise UserError(f"the starting model is for {start.modality}, but {self.name} is for {self.modality}")
        own = model_values(start, start.encoder_fields)
        for name, value in model_values(self._laid_over(own), own).items():
            if value != own[name]:
                hint = f"; {_CONTINUE[self.modality]} suits any encoder" if self.task == "pretrain" else ""
                raise UserError(f"the starting model has {name} {own[name]}, but {self.name} has {value}{hint}")
        return self._laid_over(
            own if self.task == "pretrain" and not self.settings.keep_objective else model_values(start)
        )

    def _laid_over(self, inherited: dict[str, Any]) -> Any:
        try:
            own = config_class(self.modality, self.head)
            return own(**{name: value for name, value in inherited.items() if name in model_fields(own)} | self.model)
        except ValueError as error:
            raise UserError(str(error)) from None

    def to_yaml(self) -> str:
        """Every value, defaults included, ready to edit."""
        whole = self.task == "pretrain" and not self.settings.keep_objective
        head = {"task": self.task, "modality": self.modality, "head": self.head, "description": self.description}
        model = model_values(self.config()) | self.model if whole else self.model
        model = {name: value for name, value in model.items() if name != "position_grid"}  # it follows `image_size`
        sections = {"Recipe": head, "Training": self.settings.model_dump(), "Model": model}
        return "\n".join(f"# {title}\n{_lines(values)}" for title, values in sections.items())


_CONTINUE = {"audio": "speech-continue", "vision": "vision-continue", "text": "text-continue"}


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
    if own_task not in ("pretrain", "finetune"):
        raise UserError(f"{recipe} must say `task: pretrain` or `task: finetune`, or extend a recipe that does")
    if task not in (None, own_task):
        raise UserError(f"{recipe} is a recipe for `hf-d2v {own_task}`; `hf-d2v recipes` lists the others")
    modality = _coerce(f"modality in {recipe}", values.pop("modality", "audio"), Literal[tuple(CONFIGS)])
    heads = (
        ("pretraining",)
        if own_task == "pretrain"
        else ("ctc", "seq2seq", "classifier")
        if modality == "audio"
        else ("classifier",)
    )
    head = _coerce(f"head in {recipe}", values.pop("head", heads[0]), Literal[heads])

    settings_class = SCHEMAS[modality, head]
    of_model = model_fields(config_class(modality, head)) | (_LABEL_FIELDS if head == "classifier" else {})
    types = of_model | {name: field.rebuild_annotation() for name, field in settings_class.model_fields.items()}
    typed = {}
    for name, value in _over(values, overrides).items():
        label = f"--{name}" if name in overrides else f"{name} in {recipe}"
        if name not in types:
            raise UserError(
                f"{label} is not a setting{_nearest(str(name), types)}; `hf-d2v recipes {recipe}` prints them"
            )
        typed[name] = _coerce(label, value, types[name])
    try:
        settings = settings_class(**{name: value for name, value in typed.items() if name not in of_model})
    except ValidationError as error:
        raise UserError(f"{error.errors()[0]['loc'][0]} in {recipe}: {error.errors()[0]['msg'].lower()}") from None
    if not (settings.max_steps or settings.num_train_epochs):
        raise UserError(f"{recipe} needs max_steps or num_train_epochs")
    model = {name: value for name, value in typed.items() if name in of_model}
    return Recipe(Path(recipe).stem, modality, head, description, settings, model)


def recipe_config(recipe: str | Path, **overrides: Any) -> Any:
    """The model config that a recipe trains from scratch."""
    return load_recipe(recipe, **overrides).config()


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
    return _over(_read(str(parent), path.parent, (*parents, path.resolve())) if parent else {}, values)


def _over(values: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """A length in steps replaces one in epochs, and the other way round."""
    lengths = {"max_steps", "num_train_epochs"}
    return {name: value for name, value in values.items() if not (name in lengths and lengths & later.keys())} | later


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
        elif absent and get_origin(annotation) is not Literal:
            parsed = None
    try:
        return _adapter(annotation).validate_python(parsed)
    except ValidationError as error:
        raise UserError(f"{label} cannot be {value!r}: {error.errors()[0]['msg'].lower()}") from None
