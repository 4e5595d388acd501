"""Checks the values of a recipe file and its flags, and gives the settings and the model config that they describe."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from ..errors import UserError
from ..models.configuration import D2VConfig
from ..models.registry import config_class
from .applicability import Choice
from .options import Option, model_fields, model_options, model_values, parse_value, suggest_option, training_options
from .printing import Entry, yaml_sections, yaml_value
from .recipe_files import DEFAULT_MODALITY, ORIGIN, has_both_lengths, override, printed_from, read_recipe
from .settings import SCHEMAS, Finetune, Pretrain, Settings


@dataclass(frozen=True)
class Recipe:
    """The checked values of a recipe file and of the flags that override it. `load_recipe` makes one.

    Args:
        name: The built-in recipe's name, or the file's without its suffix.
        modality: The kind of data, such as `audio`.
        head: What is trained on top of the encoder: `pretraining`, `ctc`, `seq2seq` or `classifier`.
        description: One line on what the recipe is for.
        settings: How the run trains.
        model: The config fields that the recipe sets.
        chosen: What the user gave, as against the values of a built-in recipe.
    """

    name: str
    modality: str
    head: str
    description: str
    settings: Settings
    model: dict[str, Any]
    chosen: dict[str, Choice]

    @property
    def task(self) -> str:
        """The command that runs this recipe: `pretrain` or `finetune`."""
        return self.settings.task

    @property
    def _has_own_objective(self) -> bool:
        """Whether this recipe pretrains with its own masks, head and targets, and not with a starting model's."""
        return isinstance(self.settings, Pretrain) and not self.settings.keep_objective

    def config(self) -> D2VConfig:
        """The config for training from scratch."""
        if not isinstance(self.settings, Finetune) or not self.settings.architecture:
            return self._build_config({})
        architecture = load_recipe(self.settings.architecture, "pretrain")
        if architecture.modality != self.modality:
            raise UserError(
                f"{self.name} is for {self.modality}, but {architecture.name} is for {architecture.modality}"
            )
        inherited = dict(architecture.model)
        # Fine-tuning builds no pretraining decoder, so its groups must not rule out another width.
        if inherited.get("decoder_layers") and "hidden_size" in self.model:
            groups = inherited.get("decoder_groups", config_class(self.modality, self.head).decoder_groups)
            inherited["decoder_groups"] = math.gcd(groups, self.model["hidden_size"])
        return self._build_config(inherited)

    def config_to_go_on(self, start: D2VConfig) -> D2VConfig:
        """The config for training the saved model `start` further. Its encoder's fields cannot change."""
        if start.modality != self.modality:
            raise UserError(f"the starting model is for {start.modality}, but {self.name} is for {self.modality}")
        encoder = model_values(start, start.encoder_fields)
        config = self._build_config(encoder)
        for name, value in model_values(config, start.encoder_fields).items():
            if value == encoder[name]:
                continue
            fact = f"the starting model has {name} {encoder[name]}"
            if name in self.chosen:
                raise UserError(f"{fact}, which it keeps; drop {self.chosen[name]}")
            message = f"{fact}, but {self.name} has {value}"
            if self.task == "pretrain" and self.settings.continuing_recipe:
                message += f"; {self.settings.continuing_recipe} suits any encoder"
            raise UserError(message)
        if self._has_own_objective:
            return config
        return self._build_config(model_values(start))

    def _build_config(self, inherited: dict[str, Any]) -> D2VConfig:
        """A config with this recipe's fields, and with the `inherited` values for the others."""
        own_class = config_class(self.modality, self.head)
        known = model_fields(own_class)
        values = {name: value for name, value in inherited.items() if name in known}
        try:
            return own_class(**(values | self.model))
        except ValueError as error:
            raise UserError(str(error)) from None

    def entries(self) -> dict[str, list[Entry]]:
        """Every option that this recipe's task reads, under the titles `Training` and `Model`."""
        settings_class = type(self.settings)
        model = dict(self.model)
        if self._has_own_objective:
            model = model_values(self.config()) | model
        model.pop("position_grid", None)  # it follows `image_size`, unless it is given
        of_model = model_options(config_class(self.modality, self.head), settings_class)
        return {
            "Training": self._entries(training_options(settings_class), self.settings.model_dump()),
            "Model": self._entries(of_model, model),
        }

    def _entries(self, options: dict[str, Option], values: dict[str, Any]) -> list[Entry]:
        """The options that have a value, in the order of `values`, and then the others."""
        entries = [Entry(name, options[name].description, yaml_value(value)) for name, value in values.items()]
        entries += [Entry(name, option.description, None) for name, option in options.items() if name not in values]
        for unread in self.settings.unread_always():
            entries = [entry for entry in entries if entry.name not in unread]
        return entries

    def to_yaml(self) -> str:
        """A file to edit, with every value that the task reads, defaults included, and what each means."""
        header = {"task": self.task, "modality": self.modality, "head": self.head, "description": self.description}
        header_entries = [Entry(name, "", yaml_value(value)) for name, value in header.items()]
        return yaml_sections({"Recipe": header_entries, **self.entries()})


def load_recipe(recipe: str | Path, task: str | None = None, /, **overrides: Any) -> Recipe:
    """Reads and checks a recipe.

    Args:
        recipe: The name of a built-in recipe, or the path of a YAML file.
        task: `pretrain` or `finetune`, to refuse a recipe for the other.
        overrides: Values that replace the recipe's. Each may be text, as typed after a flag.
    """
    values = read_recipe(str(recipe))
    description = str(values.pop("description", ""))
    origin = values.pop(ORIGIN, None) or printed_from(description, values.get("modality", DEFAULT_MODALITY))
    modality, head = _pop_modality_and_head(recipe, values, task)

    settings_class = SCHEMAS[modality, head]
    own_config_class = config_class(modality, head)
    of_model = model_options(own_config_class, settings_class)
    parsed = _parse_values(recipe, values, overrides, of_model | training_options(settings_class))
    model = {name: value for name, value in parsed.items() if name in of_model}
    try:
        settings = settings_class(**{name: value for name, value in parsed.items() if name not in of_model})
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{first['loc'][0]} in {recipe}: {first['msg'].lower()}") from None
    if not (settings.max_steps or settings.num_train_epochs):
        raise UserError(f"{recipe} needs max_steps or num_train_epochs")

    built_in = {name: field.default for name, field in settings_class.model_fields.items()}
    built_in |= model_values(own_config_class())
    if origin:
        built_in |= read_recipe(origin)
    chosen = {}
    for name, value in parsed.items():
        if name in overrides:
            chosen[name] = Choice(name, value, file=None)
        elif value != built_in.get(name):
            chosen[name] = Choice(name, value, file=str(recipe))
    return Recipe(Path(recipe).stem, modality, head, description, settings, model, chosen)


def recipe_config(recipe: str | Path, **overrides: Any) -> D2VConfig:
    """The config of the model that a recipe trains from scratch.

    Args:
        recipe: The name of a built-in recipe, or the path of a YAML file.
        overrides: Values that replace the recipe's, such as `hidden_size=256`.
    """
    return load_recipe(recipe, **overrides).config()


def _pop_modality_and_head(recipe: str | Path, values: dict[str, Any], task: str | None) -> tuple[str, str]:
    """Takes `task`, `modality` and `head` out of `values`, and returns the key of their settings class."""
    own_task = values.pop("task", task)
    if own_task not in ("pretrain", "finetune"):
        raise UserError(f"{recipe} must say `task: pretrain` or `task: finetune`, or extend a recipe that does")
    if task not in (None, own_task):
        raise UserError(f"{recipe} is a recipe for `hf-d2v {own_task}`; `hf-d2v recipes` lists the others")

    heads: dict[str, list[str]] = {}  # by modality
    for (modality, head), settings_class in SCHEMAS.items():
        if settings_class.task == own_task:
            heads.setdefault(modality, []).append(head)
    modality = parse_value(f"modality in {recipe}", values.pop("modality", DEFAULT_MODALITY), Literal[tuple(heads)])
    head = parse_value(f"head in {recipe}", values.pop("head", heads[modality][0]), Literal[tuple(heads[modality])])
    return modality, head


def _parse_values(
    recipe: str | Path, values: dict[str, Any], overrides: dict[str, Any], options: dict[str, Option]
) -> dict[str, Any]:
    """The file's values and the overrides, each as its option's type. An unknown name is refused."""
    if has_both_lengths(overrides):
        raise UserError("give --max_steps or --num_train_epochs, not both")
    parsed = {}
    for name, value in override(values, overrides).items():
        label = f"--{name}" if name in overrides else f"{name} in {recipe}"
        if name not in options:
            meant = suggest_option(str(name), options)
            raise UserError(f"{label} is not a setting of this recipe{meant}; `hf-d2v recipes {recipe}` prints them")
        parsed[name] = parse_value(label, value, options[name].annotation)
    return parsed
