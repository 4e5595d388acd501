"""The classes of a head, and the targets that it learns."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import UserError
from ..models.classification import IGNORED, REGRESSION, SINGLE, problem_type
from .corpus import Corpus, Item
from .label_cells import NUMBER, words_of

MAX_LABELS = 100_000


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


@dataclass(frozen=True)
class LabelSet:
    problem: str
    names: list[str]

    @classmethod
    def of(cls, config: Any) -> "LabelSet":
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
        spellings: dict[str, str] = {}
        for name in () if corpora[0].classes else names:
            if len(name) > 1 and "/" not in name and (other := spellings.setdefault(_folded(name), name)) != name:
                raise UserError(
                    f"{source} has both {other!r} ({seen[other]}) and {name!r} ({seen[name]}); spell them alike"
                )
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
        """By name, by name in any letter case and, unless numbers are names, by position."""
        places = {} if any(map(NUMBER.fullmatch, self.names)) else {str(i): i for i in range(len(self.names))}
        exact = {name: i for i, name in enumerate(self.names)}
        return places | {_folded(name): i for name, i in exact.items()} | exact

    def id_of(self, name: str) -> int | None:
        return self.ids.get(name, self.ids.get(_folded(name)))

    def require_known(self, corpus: Corpus) -> Corpus:
        for item in corpus.items:
            for name in item.label:
                if self.id_of(name) is None:
                    known = ", ".join(self.names[:5]) + ", ..." * (len(self.names) > 5)
                    raise UserError(
                        f"{corpus.source}, {item.name}: the label {name!r} is not among those trained on ({known}); "
                        "mend or remove such rows"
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
