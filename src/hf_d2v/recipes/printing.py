"""Writes a recipe's options as YAML, with their descriptions as comments."""

from dataclasses import dataclass

import yaml

COMMENT_COLUMN = 36


@dataclass(frozen=True)
class Entry:
    """An option as it is shown to the user."""

    name: str
    description: str
    value: str | None  # as YAML. None if the recipe leaves it to the starting model, the architecture or the data


def yaml_value(value: object) -> str:
    """`value` as YAML on one line."""
    # PyYAML ends a document that is a bare scalar with a line of dots, so it is written as a list's only item.
    in_list = yaml.safe_dump([value], default_flow_style=True, width=10**6, allow_unicode=True)
    return in_list.strip()[1:-1]


def yaml_sections(sections: dict[str, list[Entry]]) -> str:
    """A recipe file with a heading for each section, and a line for each entry that has a value."""
    lines = []
    for title, entries in sections.items():
        lines.append(f"# {title}")
        for entry in entries:
            if entry.value is None:
                continue
            line = f"{entry.name}: {entry.value}"
            if entry.description:
                line = f"{line:<{COMMENT_COLUMN}}  # {entry.description}"
            lines.append(line)
        lines.append("")
    return "\n".join(lines)
