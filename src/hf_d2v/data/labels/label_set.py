"""The classes of a head, and the targets that it learns."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import UserError
from ...models.classification import IGNORED, REGRESSION, SINGLE, problem_type
from ...models.configuration import D2VConfig
from ..corpus import Corpus
from ..items import Item
from .cells import words_of
from .numbers import NUMBER

MAX_LABELS = 100_000


def _folded(name: str) -> str:
    """What is the same in two spellings of one label: `Sci/Tech` and `sci/tech`, `01` and `1`, `TRUE` and `1`."""
    text = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
    text = {"true": "1", "false": "0"}.get(text, text)
    if NUMBER.fullmatch(text) and not re.search(r"e\d", text):  # `12e3` is more likely a code
        return str(Decimal(text).normalize())
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", text)


def _refuse_two_spellings(rows: dict[str, str], source: str) -> None:
    """`rows` has a row for each name. Letter case does tell single letters apart, and ids such as `/m/09x0r`."""
    spellings: dict[str, str] = {}
    for name in sorted(rows):
        if name.startswith("/") or (len(name) == 1 and name.isalpha()):
            continue
        other = spellings.setdefault(_folded(name), name)
        if other != name:
            raise UserError(
                f"{source} has both {other!r} ({rows[other]}) and {name!r} ({rows[name]}); spell them alike"
            )


@dataclass(frozen=True)
class LabelSet:
    problem: str
    names: list[str]

    @classmethod
    def of(cls, config: D2VConfig) -> "LabelSet":
        return cls(problem_type(config), [config.id2label[i] for i in range(config.num_labels)])

    @classmethod
    def found_in(cls, corpora: Sequence[Corpus], problem: str, count: int | None = None) -> "LabelSet":
        """The classes that the source declares, or those that occur. Ids below `count` keep their places."""
        source = corpora[0].source
        seen = {name: item.name for corpus in corpora for item in reversed(corpus.items) for name in item.label}
        numeric = all(name.lstrip("-").isdecimal() for name in seen)
        names = list(corpora[0].classes) or sorted(seen, key=int if numeric else str)
        if count and seen and seen.keys() <= set(ids := [str(i) for i in range(count)]) and not corpora[0].classes:
            names = ids
        if not 1 + (problem == SINGLE) <= len(names) <= MAX_LABELS:
            raise UserError(f"{source} has {len(names):,} different labels; a classifier takes 2 to {MAX_LABELS:,}")
        if not corpora[0].classes:
            _refuse_two_spellings(seen, source)
        return cls(problem, ["score"] if problem == REGRESSION and len(names) == 1 else names)

    def extended(self, found: "LabelSet") -> "LabelSet | None":
        """These labels in their places, followed by those of `found` that are new.

        None if `found` is another task: another kind of problem, or classes of which none is known.
        """
        if found.problem != self.problem:
            return None
        if self.problem == REGRESSION:
            return self if len(found.names) == len(self.names) else None
        new = [name for name in found.names if self.id_of(name) is None]
        if len(new) == len(found.names):
            return None
        return LabelSet(self.problem, [*self.names, *new])

    def config_fields(self) -> dict[str, Any]:
        id2label = dict(enumerate(self.names))
        return {"problem_type": self.problem, "id2label": id2label, "label2id": {n: i for i, n in id2label.items()}}

    @cached_property
    def ids(self) -> dict[str, int]:
        """By name in any spelling, and by position where the outputs have no names of their own."""
        is_unnamed = self.problem == REGRESSION or all(name == f"LABEL_{i}" for i, name in enumerate(self.names))
        class_ids = {str(i): i for i in range(len(self.names))} if is_unnamed else {}
        exact = {name: i for i, name in enumerate(self.names)}
        return class_ids | {_folded(name): i for name, i in exact.items()} | exact

    def id_of(self, name: str) -> int | None:
        return self.ids.get(name, self.ids.get(_folded(name)))

    def require_known(self, corpus: Corpus) -> Corpus:
        for item in corpus.items:
            for name in item.label:
                if self.id_of(name) is None:
                    known = ", ".join(self.names[:5] + (["..."] if self.names[5:] else []))
                    is_id = name.isdecimal() and not any(map(NUMBER.fullmatch, self.names))
                    fix = "write the names of the classes in place of numbers" if is_id else "mend or remove such rows"
                    raise UserError(
                        f"{corpus.source}, {item.name}: the label {name!r} is not among those trained on ({known}); "
                        f"{fix}"
                    )
        return corpus

    def target(self, label: Any) -> Any:
        """A class id, or a vector. Beside a `Label`, this takes a name, an id, a list of either, or a vector."""
        if not isinstance(label, dict):
            values = np.asarray(label)
            numbers = values.dtype.kind in "biuf"
            if self.problem == SINGLE and numbers and values.ndim == 0:
                return int(values)
            if numbers and values.size == len(self.names) and (self.problem == REGRESSION or values.max() <= 1):
                return self._counted(values.astype(np.float32).flatten())
            names = [self.names[int(i)] for i in values.flat] if numbers else words_of(values.tolist(), self.problem)
            label = dict.fromkeys(names, 1.0)
        vector = np.zeros(len(self.names), np.float32)
        for name, weight in label.items():
            if (place := self.id_of(name)) is None:
                raise UserError(f"the label {name!r} is not in the model's id2label")
            vector[place] = weight
        return int(vector.argmax()) if self.problem == SINGLE else self._counted(vector)

    @staticmethod
    def _counted(vector: np.ndarray) -> np.ndarray:
        """A true value of -100 must not pass for the mark of an ignored row."""
        return np.where(vector == IGNORED, np.nextafter(vector, 0), vector)

    def balancing_weights(self, items: Iterable[Item]) -> np.ndarray:
        """How often to draw each item, so that all classes are about as frequent. Having no tag is a class too."""
        rows: list[Any] = [[self.id_of(name) for name in item.label] or [len(self.names)] for item in items]
        counts = np.bincount(np.concatenate(rows))
        return np.array([(1 / counts[row]).sum() for row in rows])
