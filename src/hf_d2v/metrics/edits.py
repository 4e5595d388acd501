"""Edit distance between transcripts, over words or characters."""

from collections import Counter
from collections.abc import Callable, Sequence

from rapidfuzz.distance import Levenshtein

from ..errors import UserError

Units = Callable[[str], Sequence[str]]
words: Units = str.split


def characters(text: str) -> str:
    """Spaces count, but only one between two words."""
    return " ".join(text.split())


def _check(predictions: Sequence[str], references: Sequence[str]) -> None:
    if isinstance(predictions, str) or isinstance(references, str):
        raise UserError("predictions and references must be lists of texts, not one text")
    if len(predictions) != len(references):
        raise UserError(f"there are {len(predictions)} predictions for {len(references)} references")


def error_rate(predictions: Sequence[str], references: Sequence[str], units: Units) -> float:
    """All edits over the length of all references, or over 1 if they are all empty."""
    _check(predictions, references)
    edits = length = 0
    for prediction, reference in zip(predictions, map(units, references), strict=True):
        edits += Levenshtein.distance(reference, units(prediction))
        length += len(reference)
    return edits / max(length, 1)


def edit_counts(predictions: Sequence[str], references: Sequence[str], units: Units) -> dict[str, int]:
    _check(predictions, references)
    tags, length = Counter[str](), 0
    for prediction, reference in zip(predictions, map(units, references), strict=True):
        tags.update(edit[0] for edit in Levenshtein.editops(reference, units(prediction)).as_list())
        length += len(reference)
    return {
        "substitutions": tags["replace"],
        "deletions": tags["delete"],
        "insertions": tags["insert"],
        "reference_length": length,
    }


def error_rates(predictions: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    return {"wer": error_rate(predictions, references, words), "cer": error_rate(predictions, references, characters)}
