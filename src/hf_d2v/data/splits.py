"""Tells the training part of a data set from the others, so that one is never passed off as another."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import UserError

logger = logging.getLogger(__name__)
KINDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev", "eval"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class Split(NamedTuple):
    """The split that the user named, and the kind to take if they named none."""

    name: str | None
    default: str

    def choose(self, names: Sequence[str], source: Any) -> str:
        fitting = [name for name in names if (name == self.name if self.name else kind_of(name) == self.default)]
        if len(names) == 1 and not self.name:
            return names[0]
        if len(fitting) != 1:
            problem = f"{'more than one' if fitting else 'no'} split {self.name or self.default!r}"
            raise UserError(
                f"{source} has {problem} among {list(names)}; choose with --split, or in training also --eval_split"
            )
        logger.info("Using the split %r of %s, which has %s.", fitting[0], source, ", ".join(names))
        return fitting[0]

    def subfolder(self, folder: Path) -> Path | None:
        """The chosen one, if the subfolders are splits. A lone `train` beside `bus` and `car` is not one."""
        names = sorted(path.name for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))
        named = [name for name in names if kind_of(name)]
        plain = [name for name in named if re.split(r"[-.]", name.lower())[0] in KINDS]
        # Names such as `seg_train` count only if most are like that: `bullet_train` and `test_tube` are classes.
        if self.name in names or len(plain) > 1 or len(named) > max(1, len(names) // 2):
            return folder / self.choose(names, folder)
        return None

    def shards(self, files: list[str], folder: Path, documents: bool = False) -> list[str]:
        """Those files whose path names the split, as in `train-00000.parquet` or `default/test/0.parquet`.

        Among `documents`, the odd title such as `the-night-train.txt` names none.
        """

        def split_of(file: str) -> str:
            for part in reversed(re.split(r"[-./\\]", str(Path(file).relative_to(folder)))):
                name, words = re.sub(r"(_\d+|_of)+$", "", part), part.split("_")
                if self.name in (name, *words) and (self.name == name or kind_of(name) in (None, "train")):
                    return str(self.name)
                if kind := next((word for word in reversed(words) if word.lower() in KINDS), None):
                    # All training files belong together, but `test_clean` and `test_other` do not.
                    return kind if kind_of(kind) == "train" else name[name.index(kind) :]
            return "(unnamed)"

        names = list(map(split_of, files))
        if (
            documents
            and not self.name
            and (len(set(names) - {"(unnamed)"}) < 2 or 2 * names.count("(unnamed)") > len(names))
        ):
            return files
        chosen = self.choose(sorted(set(names)), folder)
        return [file for file in files if split_of(file) == chosen]


def kind_of(name: str) -> str | None:
    return next((KINDS[word] for word in re.split(r"[-._ ]", name.lower()) if word in KINDS), None)
