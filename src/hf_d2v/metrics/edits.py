"""Edit distance between transcripts, over words or characters."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

from rapidfuzz.distance import Levenshtein

from ..errors import UserError

Units = Callable[[str], Sequence[str]]


def words(text: str) -> list[str]:
    """An accent or a Korean syllable is the same however it is encoded."""
    return unicodedata.normalize("NFC", text).split()


def characters(text: str) -> str:
    """Spaces count, but only one between two words."""
    return " ".join(words(text))


def characters_without_spaces(text: str) -> str:
    return "".join(words(text))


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
    kinds = {"wer": words, "cer": characters, "cer_without_spaces": characters_without_spaces}
    return {name: error_rate(predictions, references, units) for name, units in kinds.items()}


def aligned(prediction: str, reference: str) -> list[dict[str, str]]:
    """Stretches of both texts, each `equal`, `replace`, `delete` or `insert`. One word is aligned by its characters."""
    reference_words, predicted_words = words(reference), words(prediction)
    joint, sides = (
        (" ", (reference_words, predicted_words))
        if len(reference_words) > 1
        else ("", (characters(reference), characters(prediction)))
    )
    return [
        {"edit": tag, "reference": joint.join(sides[0][a:b]), "prediction": joint.join(sides[1][c:d])}
        for tag, a, b, c, d in Levenshtein.opcodes(*sides).as_list()
    ]
