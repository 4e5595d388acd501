"""Chooses one split of a source, so that training and held-out rows are never passed off as each other."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from ...errors import UserError
from .split_names import KINDS, TRAIN, is_held_out, kind_of

logger = logging.getLogger(__name__)
ALL = "all"  # as a split's name: every row
ANY = "any"  # as the default: the training split, or else the only one


@dataclass(frozen=True)
class Split:
    """The search for a split, as it goes from a source's name down through its folders, files and rows.

    Each level that has splits calls `choose` or `select`, and the last calls `confirm`.
    """

    name: str | None  # that the user asked for
    default: str  # the kind to take if they asked for none
    current: str | None = None  # the split that the levels so far have led to
    is_named: bool = False  # the user named it, by `name` or in the source's path

    @property
    def kind(self) -> str:
        """The kind that is wanted."""
        return kind_of(self.name or "") or (TRAIN if self.default == ANY else self.default)

    @property
    def flag(self) -> str:
        return "--split (in training, --eval_split)" if self.default == "validation" else "--split"

    def starting_in(self, split: str) -> "Split":
        """For a source whose own name is that of a split, such as `test.csv`."""
        return replace(self, current=split, is_named=not self.name or bool(self._asked_for([split])))

    def _asked_for(self, names: Collection[str]) -> list[str]:
        """`test` also stands for `Test set`, unless there is a `test`."""
        if self.name in names:
            return [str(self.name)]
        return [name for name in names if self.name in KINDS and kind_of(name) == self.kind]

    def _fitting(self, names: Collection[str]) -> list[str]:
        if self.name and not self.is_named:
            return self._asked_for(names)
        return self._asked_for(names) or [name for name in names if kind_of(name) == self.kind]

    def _entering(self, split: str) -> "Split":
        is_named = bool(self.name) and (self.is_named or bool(self._asked_for([split])))
        return replace(self, current=split, is_named=is_named)

    def _is_unchanged_by(self, names: Collection[str]) -> bool:
        """Within one split, only the names of other splits matter: `test/train-0.parquet` is test data."""
        if self.current is None or (self.name and not self.is_named):
            return False
        kinds = set(map(kind_of, names)) - {None}
        return len(kinds) < 2 and (is_held_out(self.current) or not any(map(is_held_out, names)))

    def choose(self, names: Collection[str], source: object) -> tuple[str, "Split"]:
        """One of the splits `names`, and the search within it. A lone one is taken, for `confirm` to judge."""
        if len(names) == 1:
            (only,) = names
            return only, self if self._is_unchanged_by(names) else self._entering(only)
        fitting = self._fitting(names)
        if len(fitting) != 1:
            problem = f"{'more than one' if fitting else 'no'} split {self.name or self.kind!r}"
            raise UserError(f"{source} has {problem} among {sorted(names)}; choose one with {self.flag}")
        logger.info("Using the split %r of %s, which has %s.", fitting[0], source, ", ".join(sorted(names)))
        return fitting[0], self._entering(fitting[0])

    def select(self, splits: Sequence[str], source: object, place: Callable[[int], str]) -> tuple[list[int], "Split"]:
        """The rows of the wanted split, and the search within it. `splits` has each row's split, or ""."""
        names = set(splits) - {""}
        if not names or (self.name == ALL and ALL not in names) or self._is_unchanged_by(names):
            return list(range(len(splits))), self

        fitting = self._fitting(names)
        if "" in splits and not fitting:
            chosen, inner = self._unnamed_rows(names, source, place(splits.index("")))
        elif len(fitting) > 1 and self.kind == TRAIN:  # training parts belong together; two test sets do not
            chosen, inner = set(fitting), self._entering(TRAIN)
        elif len({name.casefold() for name in fitting}) == 1 < len(fitting):
            chosen, inner = set(fitting), self._entering(min(fitting))
        else:
            name, inner = self.choose(names, source)
            chosen = {name}
        if "" in splits and "" not in chosen:
            message = "Leaving out %d file(s) or row(s) of %s that are in no split, such as %s."
            logger.warning(message, splits.count(""), source, place(splits.index("")))
        return [row for row, name in enumerate(splits) if name in chosen], inner

    def _unnamed_rows(self, names: Collection[str], source: object, example: str) -> tuple[set[str], "Split"]:
        """Beside `test`, the rest may be the training data, or `test` may be a class or a speaker."""
        if self.name == TRAIN:
            return {""}, self._entering(TRAIN)
        advice = "--split train takes that rest, and --split all everything"
        if self.kind != TRAIN:
            advice = f"choose one with {self.flag}, or `all` for everything"
        raise UserError(
            f"{source} has no split {self.name or self.kind!r}, only {sorted(names)} and a rest that is in no split, "
            f"such as {example}; {advice}"
        )

    def keeps(self, split: str) -> bool:
        """Whether a row of a stream, whose other rows are unknown, is of the wanted split."""
        if self.name in (ALL, split):
            return True
        if kind_of(split) is None:
            return self.is_named or not self.name
        if self.current and is_held_out(self.current) and (self.is_named or not self.name):
            return is_held_out(split)
        return kind_of(split) == self.kind

    def confirm(self, source: object) -> str | None:
        """The name of the split that was reached, or a refusal if it cannot stand in for the wanted one."""
        if self.is_named:
            return self.current
        if self.name == ALL:
            return ALL
        if self.name:
            has = f"only {self.current!r}" if self.current else "nor any other"
            raise UserError(f"{source} has no split {self.name!r}, {has}; name the file or folder of that split")
        kind = kind_of(self.current or "")
        if kind and self.default != ANY and (kind == TRAIN) != (self.default == TRAIN):
            use = "score on training data" if kind == TRAIN else "train on held-out data"
            raise UserError(
                f"there is no split {self.default!r}, only {self.current!r}, in {source}; to {use}, name that "
                f"split with {self.flag}"
            )
        return self.current
