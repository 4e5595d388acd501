# `evaluate.load` copies this file elsewhere and takes the first metric class it finds, so import modules, absolutely.
from typing import Any

from hf_d2v.metrics import edits, modules


class Cer(modules.ErrorRate):
    """Character error rate: substitutions, deletions and insertions for each of the references' characters."""

    units = staticmethod(edits.characters)

    def _compute(
        self, predictions: Any, references: Any, return_counts: bool = False, ignore_spaces: bool = False
    ) -> Any:
        if ignore_spaces:
            predictions, references = (list(map(edits.characters_without_spaces, x)) for x in (predictions, references))
        return super()._compute(predictions, references, return_counts)
