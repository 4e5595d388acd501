"""Labels as people write them: names, ids, lists, lists saved as text, multi-hot vectors and numbers."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...errors import UserError
from ...models.classification import MULTI, REGRESSION, SINGLE
from ..corpus import Corpus
from ..items import Item
from .numbers import NUMBER, is_missing_number, plain_numbers

Label = dict[str, float]  # the weight of each class that a row has; in regression, the value of each output
NO_LABEL = "-1"  # as the Hub marks the rows whose class is withheld
MISSING_NAMES = {"#N/A", "NaN"}  # of a spreadsheet and a data frame; `None` and `nan` may be classes
# A list, set or tuple as Python or SQL writes it.
_SAVED_LIST = re.compile(r"\[.*\]|\{[^:]*\}|\(['\"].*\)", re.DOTALL)
_SAVED_RECORD = re.compile(r"\[?\s*\{\s*(['\"])[^'\"]*\1\s*:")


def _word(value: Any) -> str:
    """`1.0` is the class `1`, as a spreadsheet would show it. An accent is the same however it is encoded."""
    text = unicodedata.normalize("NFC", str(int(value) if isinstance(value, bool) else value).strip())
    return "" if isinstance(value, float) and math.isnan(value) else re.sub(r"^(-?\d+)\.0*$", r"\1", text)


def _listed(cell: Any) -> list[str] | None:
    """The words of a list, or of a list that was saved as text. `3,5` is not one, since it may be a number."""
    if isinstance(cell, str):
        inner = _SAVED_LIST.fullmatch(cell.strip())
        text = inner[0][1:-1] if inner else cell
        numbers = [{"true": "1", "false": "0"}.get(x.lower(), x) for x in re.findall(r"[^\s,;]+", text)]
        if all(map(NUMBER.fullmatch, numbers)) and (inner or len(numbers) > 1 + ("," in text)):
            cell = numbers
        elif inner:
            quoted = [single or double for single, double in re.findall(r"'([^']*)'|\"([^\"]*)\"", text)]
            cell = quoted or text.split(",")
    return [word for value in cell if value is not None and (word := _word(value))] if isinstance(cell, list) else None


def words_of(cell: Any, problem: str, separator: str = "[,;|]", known: Sequence[str] = ()) -> list[str]:
    """`known` names that hold a comma stay whole."""
    if (words := _listed(cell)) is not None:
        return words
    if isinstance(cell, str) and problem == MULTI:
        whole = "".join(rf"\s*{re.escape(name)}(?=\s*(?:{separator}|$))|" for name in known if name in cell)
        return _listed(re.findall(rf"{whole}(?:(?!{separator}).)+", cell, re.DOTALL)) or []
    return _listed([cell]) or []


def _separator(cells: list[Any]) -> str:
    """What parts the tags in this column. Names may hold commas if something else does that, and spaces too."""
    texts = {cell.strip() for cell in cells if isinstance(cell, str)}
    if any(";" in text or "|" in text for text in texts):
        return "[;|]"
    return r"\s" if _spaced_tags(texts) and not any("," in text for text in texts) else ","


def _spaced_tags(texts: set[str]) -> set[str]:
    """Those of several words, of which each also stands alone."""
    return {text for text in texts if len(text.split()) > 1 and texts.issuperset(text.split())}


def _are_vectors(rows: list[list[str]]) -> bool:
    """Whether the rows have a number from 0 to 1 for every class. Ids would not repeat, nor fill every row."""
    if not all(NUMBER.fullmatch(word) and 0 <= float(word) <= 1 for word in {word for row in rows for word in row}):
        return False
    return {len(row) for row in rows if row} == {2} or any(
        len(row) > len({*row} & {"0", "1"}) > 0 or len(row) > 2 for row in rows
    )


def _cells(corpus: Corpus) -> list[Any]:
    """Each item's label as it was written. Records, which annotation tools give to regions, are refused."""
    for item in corpus.items:
        first = item.label[0] if isinstance(item.label, list) and item.label else item.label
        if isinstance(first, dict) or (isinstance(first, str) and _SAVED_RECORD.match(first)):
            raise UserError(
                f"{corpus.source}, {item.name}: its label is a record with fields; give names or numbers, and a row "
                "with start and end columns for each region of a recording"
            )
    return [item.label for item in corpus.items]


def infer_problem(corpus: Corpus) -> str:
    """Lists are tags, numbers with fractions are regression, and anything else is a class."""
    cells = _cells(corpus)
    if corpus.classes:
        return MULTI if any(isinstance(cell, list) and len(cell) != 1 for cell in cells) else SINGLE
    cells, doubtful = plain_numbers(cells, are_numbers=False)
    if doubtful:
        other = "two tags" if re.search("[ ,]", doubtful[0]) else "a class in the thousands"
        raise UserError(
            f"the label {doubtful[0]!r} of {corpus.source} may be a number or {other}; say which with --problem_type"
        )
    if any(_listed(cell) is not None for cell in cells):
        rows = [words_of(cell, MULTI) for cell in cells]
        if any(NUMBER.fullmatch(word) and "." in word for row in rows for word in row):
            raise UserError(
                f"the labels of {corpus.source} are lists with fractions; say what they are with --problem_type"
            )
        counts = (row.count("1") for row in rows) if _are_vectors(rows) else map(len, rows)
        return SINGLE if set(counts) == {1} else MULTI
    words = {word for cell in cells for word in words_of(cell, SINGLE)}
    if odd := sorted(word for word in words if re.fullmatch(r"-?\d+,\d+", word)):
        raise UserError(
            f"the label {odd[0]!r} of {corpus.source} may be a number or two tags; say which with --problem_type"
        )
    numbers = [word for word in words if NUMBER.fullmatch(word)]
    if 2 * len(numbers) > len(words) and not all(float(number).is_integer() for number in numbers):
        return REGRESSION
    if words == {NO_LABEL, "0", "1"}:
        raise UserError(
            f"the label -1 of {corpus.source} may be a class, or mean that a row has none; add --problem_type {SINGLE} "
            "if it is a class, and otherwise empty those cells"
        )
    # A name may hold a comma and a space, but not if what they join are labels elsewhere.
    joined = (word for word in words if len(words_of(word, MULTI)) > 1)
    if any(re.search(r",\S", word) or words.issuperset(words_of(word, MULTI)) for word in joined):
        return MULTI
    # Among many names of several words, the odd `wolf spider` is one class.
    spaced = [word for word in words if len(word.split()) > 1]
    return MULTI if 2 * len(_spaced_tags(words)) > len(spaced) else SINGLE


def _marks_of_no_label(words: set[str], known: Sequence[str]) -> set[str]:
    """Those of a column's classes that stand for none: -1, unless it is on a scale around zero, and `NaN` among ids."""
    missing = set(filter(is_missing_number, words))
    others = words - missing - {NO_LABEL}
    are_ids = bool(others) and all(map(NUMBER.fullmatch, others))
    marks = missing if are_ids else set(MISSING_NAMES)
    if all(len(word) > 1 for word in others - {"-"}):  # as in SNLI; beside `+` or `7`, a dash is a class
        marks.add("-")
    is_scale = are_ids and (min(map(float, others)) < 0 or max(map(float, others)) == 1)
    if known or not is_scale:
        marks.add(NO_LABEL)
    return marks - set(known)


def _rows_of_words(corpus: Corpus, problem: str, known: Sequence[str]) -> list[list[str]]:
    cells = _cells(corpus)
    if corpus.classes:  # names that a data set declares are taken as they are
        return [cell if isinstance(cell, list) else [] if cell is None else [cell] for cell in cells]

    cells, doubtful = plain_numbers(cells, are_numbers=problem == REGRESSION)
    if doubtful and problem == REGRESSION:
        row = next(item.name for item in corpus.items if item.label == doubtful[0])
        raise UserError(
            f"{corpus.source}, {row}: the comma in {doubtful[0]!r} may mark decimals or thousands; write the numbers "
            "with a decimal point and nothing between the thousands"
        )
    separator = _separator(cells)
    with_separator = sorted((name for name in known if re.search(separator, name)), key=len, reverse=True)
    rows = [words_of(cell, problem, separator, with_separator) for cell in cells]
    if problem == REGRESSION:
        return [[] if len(row) == 1 and is_missing_number(row[0]) else row for row in rows]
    marks = _marks_of_no_label({word for row in rows for word in row}, known)
    return [[word for word in row if word not in marks] for row in rows]


def read_labels(corpus: Corpus, problem: str, known: Sequence[str] = ()) -> Corpus:
    """Makes each item's label a `Label`. A row with none has no tags, or else is skipped.

    `known` are the classes of the model, if it has some already.
    """
    rows = _rows_of_words(corpus, problem, known)
    vectors = problem == REGRESSION or (not corpus.classes and _are_vectors(rows))
    width = max(map(len, rows), default=0)

    def label(item: Item, words: list[str]) -> Label | None:
        if vectors and words and not (len(words) == width and all(map(NUMBER.fullmatch, words))):
            raise UserError(f"{corpus.source}, {item.name}: the label must be {width} number(s), not {item.label!r}")
        weights = {str(i): float(word) for i, word in enumerate(words)} if vectors else dict.fromkeys(words, 1.0)
        weights = {name: weight for name, weight in weights.items() if weight or problem == REGRESSION}
        if problem == SINGLE and len(weights) > 1:
            raise UserError(f"{corpus.source}, {item.name}: it has several labels; add --problem_type {MULTI}")
        return weights if weights or problem == MULTI else None

    items = [item._replace(label=label(item, words)) for item, words in zip(corpus.items, rows, strict=True)]
    if isinstance(corpus.inputs, list) and corpus.in_files:
        if problem == MULTI:
            items = _merged(items, corpus.inputs)
        else:
            _refuse_two_labels(items, corpus)
    read = replace(corpus, items=items, classes=[str(i) for i in range(width)] if vectors else corpus.classes)
    return read.without(lambda item: "no label" if item.label is None else None)


def _example(item: Item, files: list[Any]) -> tuple[Any, ...]:
    """What two rows share if they mean the same image, or the same part of a recording."""
    return str(files[item.row]), item.start, item.size, item.channel


def _merged(items: list[Item], files: list[Any]) -> list[Item]:
    """A table may have a row for each tag of a file."""
    first: dict[Any, Item] = {}
    for item in items:
        first.setdefault(_example(item, files), item).label.update(item.label)
    return list(first.values())


def _refuse_two_labels(items: list[Item], corpus: Corpus) -> None:
    first: dict[Any, Item] = {}
    for item in items:
        if item.label is None:
            continue
        other = first.setdefault(_example(item, corpus.inputs), item)
        if other.label != item.label:
            times = "name their times with --start_column and --end_column, " if corpus.has_spans else ""
            raise UserError(
                f"{corpus.source} gives one file different labels ({other.name}; {item.name}); {times}keep one of "
                f"the rows, or add --problem_type {MULTI}"
            )
