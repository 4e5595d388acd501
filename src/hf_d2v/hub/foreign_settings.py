"""Reads another project's config by table, and remembers which of its keys were used."""

from typing import Any

from ..errors import UserError


class ForeignSettings:
    def __init__(self, values: dict[str, Any] | None) -> None:
        self.values, self.read = values or {}, {"_name"}

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        value = self.values.get(key)
        # An unresolved reference, such as ${model.num_heads}, is how fairseq writes some of its defaults.
        return default if value is None or str(value).startswith("${") else value

    def rename(self, table: dict[str, tuple[str, Any]]) -> dict[str, Any]:
        """The table has our fields, each with their key and their default."""
        return {ours: self.get(*theirs) for ours, theirs in table.items()}

    def require(self, fixed: dict[str, Any]) -> None:
        """Switches that change the network, and the one value of each that is supported."""
        for key, value in fixed.items():
            if self.get(key, value) != value:
                raise UserError(f"{key}={self.values[key]} is not supported, only {value}")

    def norms(self, **flags: str) -> list[str]:
        return [norm for flag, norm in flags.items() if self.get(flag)]

    def unread(self) -> set[str]:
        return self.values.keys() - self.read
