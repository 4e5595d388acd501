"""Copies the model code into a saved folder, where `trust_remote_code=True` finds it."""

import re
from pathlib import Path

PREFIX = "d2v_"  # so that no file of the user's is overwritten
_SIBLING = re.compile(rf"^from \.(?:{PREFIX})?(\w+) import", re.MULTILINE)


def copy_code(entry: str, folder: Path) -> str:
    """Copies the module `entry` and all that it imports, and returns its name in the folder."""
    here = Path(__file__)
    own_prefix = PREFIX if here.name.startswith(PREFIX) else ""  # this may be such a copy
    folder.mkdir(parents=True, exist_ok=True)
    modules = [entry]
    for module in modules:
        code = here.with_name(f"{own_prefix}{module}.py").read_text(encoding="utf-8")
        modules += sorted(set(_SIBLING.findall(code)) - set(modules))
        (folder / f"{PREFIX}{module}.py").write_text(_SIBLING.sub(rf"from .{PREFIX}\1 import", code), encoding="utf-8")
    return PREFIX + entry
