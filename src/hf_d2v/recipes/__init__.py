"""Recipes: flat YAML files of training settings and model fields. One may build on another with `extends`."""

import difflib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_origin

import yaml
from pydantic import PositiveInt, TypeAdapter, ValidationError

from ..errors import UserError
from ..models.registry import CONFIGS, config_class
from .applicability import Choice, unread_by_task
from .recipe_files import read_values
from .settings import SCHEMAS

_FOLDER = Path(__file__).parent
_ORIGIN = "built-in recipe"  # the key under which `_read` names the nearest one that a recipe extends
_LENGTHS = {"max_steps", "num_train_epochs"}
# Options of one kind of run, each with the option of another kind that does the like.
_COUNTERPARTS = [
    {"batch_size", "batch_seconds"},
    {"per_device_train_batch_size", "per_device_batch_seconds"},
    {"max_length", "max_seconds"},
    {"label_column", "probe_label_column"},
    {"label_column", "text_column"},
    {"label_smoothing_factor", "label_smoothing"},
    {"warmup_ratio", "warmup_steps"},
    {"num_beams", "beam_width"},
]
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
    chosen: dict[str, Choice]  # what the user gave, as against the values of a built-in recipe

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
        inherited = architecture.model
        # The decoder is not built, so it must not stand in the way of another width.
        if inherited.get("decoder_layers") and "hidden_size" in self.model:
            groups = inherited.get("decoder_groups", CONFIGS[self.modality].decoder_groups)
            inherited = inherited | {"decoder_groups": math.gcd(groups, self.model["hidden_size"])}
        return self._laid_over(inherited)

    def config_to_go_on(self, start: Any) -> Any:
        """The config for training a saved model further. Pretraining takes only its encoder, unless told otherwise."""
        if start.modality != self.modality:
            raise UserError(f"the starting model is for {start.modality}, but {self.name} is for {self.modality}")
        own = model_values(start, start.encoder_fields)
        for name, value in model_values(self._laid_over(own), own).items():
            if value != own[name] and name in self.chosen:
                raise UserError(f"the starting model has {name} {own[name]}, which it keeps; drop {self.chosen[name]}")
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
        """Every value that the task reads, defaults included, ready to edit."""
        whole = self.task == "pretrain" and not self.settings.keep_objective
        head = {"task": self.task, "modality": self.modality, "head": self.head, "description": self.description}
        model = model_values(self.config()) | self.model if whole else self.model
        model = {name: value for name, value in model.items() if name != "position_grid"}  # it follows `image_size`
        sections = {"Recipe": head, "Training": self.settings.model_dump(), "Model": model}
        for unread in unread_by_task(self.modality, self.head):
            for title in ("Training", "Model"):
                sections[title] = {name: value for name, value in sections[title].items() if name not in unread}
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
    origin = values.pop(_ORIGIN, None) or _printed_from(description, values.get("modality", "audio"))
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
    _refuse_both_lengths(overrides, "give --max_steps or --num_train_epochs, not both")
    for name, value in _over(values, overrides).items():
        label = f"--{name}" if name in overrides else f"{name} in {recipe}"
        if name not in types:
            meant = _counterpart(name, types) or _nearest(str(name), types)
            raise UserError(f"{label} is not a setting of this recipe{meant}; `hf-d2v recipes {recipe}` prints them")
        typed[name] = _coerce(label, value, types[name])
    try:
        settings = settings_class(**{name: value for name, value in typed.items() if name not in of_model})
    except ValidationError as error:
        raise UserError(f"{error.errors()[0]['loc'][0]} in {recipe}: {error.errors()[0]['msg'].lower()}") from None
    if not (settings.max_steps or settings.num_train_epochs):
        raise UserError(f"{recipe} needs max_steps or num_train_epochs")
    model = {name: value for name, value in typed.items() if name in of_model}

    defaults = {name: field.default for name, field in settings_class.model_fields.items()}
    defaults |= model_values(config_class(modality, head)())
    built_in = defaults | (_read(origin, Path(), ()) if origin else {})
    chosen = {}
    for name, value in typed.items():
        if name in overrides:
            chosen[name] = Choice(name, value, file=None)
        elif value != built_in.get(name):
            chosen[name] = Choice(name, value, file=str(recipe))
    return Recipe(Path(recipe).stem, modality, head, description, settings, model, chosen)


def recipe_config(recipe: str | Path, **overrides: Any) -> Any:
    """The model config that a recipe trains from scratch."""
    return load_recipe(recipe, **overrides).config()


def _read(name: str, folder: Path, parents: tuple[Path, ...]) -> dict[str, Any]:
    path = _FOLDER / f"{name}.yaml" if name in names() else folder / name
    if not path.is_file():
        raise UserError(f"{name} is neither a recipe nor a file{_nearest(name, names())}; `hf-d2v recipes` lists them")
    if path.resolve() in parents:
        raise UserError(f"{path} extends itself")
    values = read_values(path)
    _refuse_both_lengths(values, f"{path} gives both max_steps and num_train_epochs; set one of them to null")
    if name in names():
        values[_ORIGIN] = name
    parent = values.pop("extends", None)
    return _over(_read(str(parent), path.parent, (*parents, path.resolve())) if parent else {}, values)


def _printed_from(description: str, modality: str) -> str | None:
    """The built-in recipe that a file was printed from, which it tells by its description."""
    for name in names():
        values = _read(name, Path(), ())
        if (values["description"], values.get("modality", "audio")) == (description, modality):
            return name
    return None


def _refuse_both_lengths(values: dict[str, Any], message: str) -> None:
    if not any(_is_none(values.get(name)) for name in _LENGTHS):
        raise UserError(message)


def _over(values: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """A length in steps replaces one in epochs, and the other way round."""
    if _LENGTHS & later.keys():
        values = {name: value for name, value in values.items() if name not in _LENGTHS}
    return values | later


def _counterpart(name: str, known: Iterable[str]) -> str:
    for pair in _COUNTERPARTS:
        if name in pair and pair.intersection(known):
            return f" (did you mean {pair.intersection(known).pop()}?)"
    return ""


def _nearest(name: str, known: Iterable[str]) -> str:
    return "".join(f" (did you mean {match}?)" for match in difflib.get_close_matches(name, list(known), 1))


@cache
def _adapter(annotation: Any) -> TypeAdapter:
    return TypeAdapter(annotation)


def _is_none(value: Any) -> bool:
    return str(value).lower() in ("none", "null")


def _coerce(label: str, value: Any, annotation: Any) -> Any:
    parsed = value
    if isinstance(value, str):
        absent = _is_none(value)
        if get_origin(annotation) is list:
            parsed = [] if absent else value.strip("[]").replace(",", " ").split()
        elif absent and get_origin(annotation) is not Literal:
            parsed = None
    try:
        return _adapter(annotation).validate_python(parsed)
    except ValidationError as error:
        raise UserError(f"{label} cannot be {value!r}: {error.errors()[0]['msg'].lower()}") from None
