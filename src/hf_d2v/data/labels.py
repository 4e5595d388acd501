"""Labels as people write them, and the targets that a classification head learns from them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import UserError
from ..models.classification import IGNORED, MULTI, REGRESSION, SINGLE, problem_type
from .corpus import Corpus, Item

MAX_LABELS = 100_000
Label = dict[str, float]  # the weight of each class that a row has; in regression, the value of each output
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SEPARATOR = re.compile(r"[,;|]")


def _word(value: Any) -> str:
    """`1.0` is the class `1`, as a spreadsheet would show it. An accent is the same however it is encoded."""
    text = unicodedata.normalize("NFC", str(int(value) if isinstance(value, bool) else value).strip())
    return "" if isinstance(value, float) and math.isnan(value) else re.sub(r"^(-?\d+)\.0*$", r"\1", text)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def _listed(cell: Any) -> list[str] | None:
    """The words of a list, or of a list that was saved as text."""
    if isinstance(cell, str) and (inner := re.fullmatch(r"\s*\[(.*)\]\s*", cell, re.DOTALL)):
        quoted = [single or double for single, double in re.findall(r"'([^']*)'|\"([^\"]*)\"", inner[1])]
        numbers = inner[1].replace(",", " ").split()
        cell = quoted or (numbers if all(map(_NUMBER.fullmatch, numbers)) else inner[1].split(","))
    return [word for value in cell if value is not None and (word := _word(value))] if isinstance(cell, list) else None


def _words(cell: Any, problem: str) -> list[str]:
    if (words := _listed(cell)) is not None:
        return words
    if problem == REGRESSION and isinstance(cell, str):
        cell = cell.replace(",", ".")
    return _listed(_SEPARATOR.split(cell) if problem == MULTI and isinstance(cell, str) else [cell]) or []


def _declared(cell: Any) -> list[str]:
    """Names that a data set declares are taken as they are."""
    return cell if isinstance(cell, list) else [] if cell is None else [cell]


def _are_vectors(rows: list[list[str]]) -> bool:
    """Whether each row has a number from 0 to 1 for every class."""
    values = {word for row in rows for word in row}
    lengths = {len(row) for row in rows if row}
    return len(lengths) == 1 and lengths != {1} and all(_NUMBER.fullmatch(x) and 0 <= float(x) <= 1 for x in values)


def infer_problem(corpus: Corpus) -> str:
    """Lists are tags, numbers with fractions are regression, and anything else is a class."""
    cells = [item.label for item in corpus.items]
    if any(_listed(cell) is not None for cell in cells):
        rows = [_words(cell, MULTI) for cell in cells]
        if any(_NUMBER.fullmatch(word) and "." in word for row in rows for word in row):
            raise UserError(
                f"the labels of {corpus.source} are lists with fractions; say what they are with --problem_type"
            )
        counts = (row.count("1") for row in rows) if _are_vectors(rows) else map(len, rows)
        return SINGLE if set(counts) == {1} else MULTI
    words = {word for cell in cells for word in _words(cell, SINGLE)}
    if corpus.classes:
        return SINGLE
    if odd := sorted(word for word in words if re.fullmatch(r"-?\d+,\d+", word)):
        raise UserError(
            f"the label {odd[0]!r} of {corpus.source} may be a number or two tags; say which with --problem_type"
        )
    fractions = [word for word in words if _NUMBER.fullmatch(word) and not float(word).is_integer()]
    if fractions and 2 * sum(bool(_NUMBER.fullmatch(word)) for word in words) > len(words):
        return REGRESSION
    # A comma may be part of a name, but not if what it joins are labels elsewhere.
    joined = [set(parts) for word in words if len(parts := _words(word, MULTI)) > 1]
    return MULTI if any(parts <= words for parts in joined) else SINGLE


def read_labels(corpus: Corpus, problem: str) -> Corpus:
    """Makes each item's label a `Label`. A row with none has no tags, or else is skipped."""
    rows = [_declared(item.label) if corpus.classes else _words(item.label, problem) for item in corpus.items]
    vectors = problem == REGRESSION or (not corpus.classes and _are_vectors(rows))
    width = max(map(len, rows), default=0)

    def label(item: Item, words: list[str]) -> Label | None:
        if problem == REGRESSION and words and not (len(words) == width and all(map(_NUMBER.fullmatch, words))):
            raise UserError(f"{corpus.source}, {item.name}: regression needs {width} number(s), not {item.label!r}")
        weights = {str(i): float(word) for i, word in enumerate(words)} if vectors else dict.fromkeys(words, 1.0)
        weights = {name: weight for name, weight in weights.items() if weight or problem == REGRESSION}
        if problem == SINGLE and len(weights) > 1:
            raise UserError(f"{corpus.source}, {item.name}: it has several labels; add --problem_type {MULTI}")
        return weights if weights or problem == MULTI else None

    items = [item._replace(label=label(item, words)) for item, words in zip(corpus.items, rows, strict=True)]
    read = replace(corpus, items=items, classes=[str(i) for i in range(width)] if vectors else corpus.classes)
    return read.without(lambda item: "no label" if item.label is None else None)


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

    def config_fields(self) -> dict[str, Any]:
        id2label = dict(enumerate(self.names))
        return {"problem_type": self.problem, "id2label": id2label, "label2id": {n: i for i, n in id2label.items()}}

    @cached_property
    def ids(self) -> dict[str, int]:
        """By name, by name in any letter case and, unless numbers are names, by position."""
        places = {} if any(map(_NUMBER.fullmatch, self.names)) else {str(i): i for i in range(len(self.names))}
        exact = {name: i for i, name in enumerate(self.names)}
        return places | {_folded(name): i for name, i in exact.items()} | exact

    def id_of(self, name: str) -> int | None:
        return self.ids.get(name, self.ids.get(_folded(name)))

    def unknown(self, corpus: Corpus) -> str | None:
        """A message about the first label that the head has no output for."""
        for item in corpus.items:
            for name in item.label:
                if self.id_of(name) is None:
                    known = ", ".join(self.names[:5]) + ", ..." * (len(self.names) > 5)
                    return f"{corpus.source}, {item.name}: the label {name!r} is not among those trained on ({known})"
        return None

    def require_known(self, corpus: Corpus) -> Corpus:
        if message := self.unknown(corpus):
            raise UserError(f"{message}; mend or remove such rows")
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
            names = [self.names[int(i)] for i in values.flat] if numbers else _words(values.tolist(), self.problem)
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
