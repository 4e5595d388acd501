"""Reads another project's settings. Whatever is missing or malformed in them becomes a `UserError` here."""

from collections.abc import Mapping
from copy import deepcopy
from numbers import Real
from typing import Any, TypeAlias, TypeVar

from huggingface_hub.errors import StrictDataclassError
from transformers import PreTrainedConfig

from ..errors import UserError

Fields: TypeAlias = dict[str, Any]  # the arguments of a config
SettingsTable: TypeAlias = Mapping[str, tuple[str, Any]]  # our field: (their key, their default)
Value = TypeVar("Value")
Config = TypeVar("Config", bound=PreTrainedConfig)


def required(values: Mapping[str, Value], key: str) -> Value:
    """An entry that the source must have."""
    if key not in values:
        raise UserError(f"it lacks '{key}'")
    return values[key]


def section(values: Mapping[str, Any], key: str, optional: bool = False) -> dict[str, Any]:
    """A copy of the dictionary under `key`. An optional one that is absent is empty."""
    if optional and not values.get(key):
        return {}
    content = required(values, key)
    if not isinstance(content, dict):
        raise UserError(f"its '{key}' is not a dictionary")
    return dict(content)


def make_config(config_class: type[Config], fields: Fields, refusal: str = "") -> Config:
    """Builds a config of values that came from a file. `refusal` starts the message if they are not valid."""
    try:
        return config_class.from_dict(deepcopy(fields))
    except (StrictDataclassError, ValueError, TypeError, AttributeError) as error:  # a config checks its own values
        raise UserError(refusal + " ".join(str(error).split())) from None


class ForeignSettings:
    """Another project's settings. It remembers which keys were read, so that the others can be reported."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self.read = {"_name"}

    def get(self, key: str, default: Any = None) -> Any:
        """The value of `key`, which must be a number if the default is one."""
        self.read.add(key)
        value = self.values.get(key)
        # An unresolved reference, such as ${model.num_heads}, is how fairseq writes some of its defaults.
        if value is None or str(value).startswith("${"):
            return default
        if type(default) in (int, float) and not isinstance(value, Real):
            raise UserError(f"{key}={value} is not a number")
        return value

    def rename(self, table: SettingsTable) -> Fields:
        """The settings that `table` lists, under the names of our fields."""
        return {ours: self.get(theirs, default) for ours, (theirs, default) in table.items()}

    def require(self, supported: Mapping[str, Any]) -> None:
        """Refuses a model in which one of those switches has another value than the supported one."""
        for key, value in supported.items():
            if self.get(key, value) != value:
                raise UserError(f"{key}={self.values[key]} is not supported, only {value}")

    def norms(self, **norm_of_flag: str) -> list[str]:
        """The norms whose flags are set, in the order of the arguments."""
        return [norm for flag, norm in norm_of_flag.items() if self.get(flag)]

    def unread(self) -> set[str]:
        return self.values.keys() - self.read
