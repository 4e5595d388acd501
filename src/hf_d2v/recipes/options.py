"""The options that a recipe or a flag may set: the run's settings and the fields of the model's config."""

import difflib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, get_origin

from pydantic import TypeAdapter, ValidationError

from ..errors import UserError
from ..models.configuration import D2VConfig
from .settings import Settings

# Pairs of options that do the same job in different kinds of run, or here and in another library.
COUNTERPARTS = [
    {"batch_size", "batch_seconds"},
    {"per_device_train_batch_size", "per_device_batch_seconds"},
    {"max_length", "max_seconds"},
    {"label_column", "probe_label_column"},
    {"label_column", "text_column"},
    {"label_smoothing_factor", "label_smoothing"},
    {"warmup_ratio", "warmup_steps"},
    {"num_beams", "beam_width"},
]


@dataclass(frozen=True)
class Option:
    """The type and the description of a setting or a config field."""

    annotation: object
    description: str


def model_fields(config: D2VConfig | type[D2VConfig]) -> dict[str, object]:
    """The config fields that a recipe may set, with their types."""
    return {name: kind for name, kind in config.field_types().items() if name != "format_version"}


def model_values(config: D2VConfig, fields: Iterable[str] | None = None) -> dict[str, Any]:
    """The values of the given fields, or of all that a recipe may set."""
    return {name: getattr(config, name) for name in fields or model_fields(config)}


def training_options(settings_class: type[Settings]) -> dict[str, Option]:
    """The options that go into the run's settings."""
    return {
        name: Option(field.rebuild_annotation(), field.description or "")
        for name, field in settings_class.model_fields.items()
    }


def model_options(config_class: type[D2VConfig], settings_class: type[Settings]) -> dict[str, Option]:
    """The options that go into the model's config."""
    descriptions = config_class.field_descriptions()
    options = {name: Option(kind, descriptions.get(name, "")) for name, kind in model_fields(config_class).items()}
    for name, field in settings_class.head_fields().items():
        options[name] = Option(field.rebuild_annotation(), field.description or "")
    return options


def is_none(value: object) -> bool:
    """Whether a value is None, or the text `none` or `null`."""
    return str(value).lower() in ("none", "null")


def parse_value(label: str, value: object, annotation: object) -> Any:
    """`value` as the type `annotation`. It may be text, as typed after a flag. `label` names it in an error."""
    parsed = value
    if isinstance(value, str):
        if get_origin(annotation) is list:
            parsed = [] if is_none(value) else value.strip("[]").replace(",", " ").split()
        elif is_none(value) and get_origin(annotation) is not Literal:
            parsed = None
    try:
        return _validator(annotation).validate_python(parsed)
    except ValidationError as error:
        raise UserError(f"{label} cannot be {value!r}: {error.errors()[0]['msg'].lower()}") from None


@cache
def _validator(annotation: Any) -> TypeAdapter:
    return TypeAdapter(annotation)


def suggest_option(name: str, known: Collection[str]) -> str:
    """Words for an error that name the known option that does the job of `name`, or else is spelt like it."""
    for pair in COUNTERPARTS:
        if name in pair and pair.intersection(known):
            return f" (did you mean {pair.intersection(known).pop()}?)"
    return suggest_spelling(name, known)


def suggest_spelling(name: str, known: Iterable[str]) -> str:
    """Words for an error that give the known name nearest to `name`. They are empty if none is near."""
    matches = difflib.get_close_matches(name, list(known), n=1)
    return f" (did you mean {matches[0]}?)" if matches else ""
