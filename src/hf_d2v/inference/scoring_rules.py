"""How references and predictions are rewritten, so that a model is not charged for what it cannot write."""

from collections.abc import Iterable
from dataclasses import replace

from ..data.text.casing import Case
from ..data.text.punctuation import SPELLING_MARKS, is_mark, remove_unwritable
from ..data.text.vocabulary import Alphabet


class ScoringRules:
    """A model's own text rules, narrowed to the letter case and the marks that its alphabet has.

    `text_case` and `remove_punctuation`, where given, are followed whatever the alphabet has.
    """

    def __init__(
        self,
        alphabet: Alphabet,
        text_case: Case | None = None,
        remove_punctuation: bool | None = None,
        language: str | None = None,
    ) -> None:
        given = {"text_case": text_case, "remove_punctuation": remove_punctuation, "language": language}
        given = {name: value for name, value in given.items() if value is not None}
        rules = alphabet.rules.updated(**given) if given else alphabet.rules

        self.alphabet = alphabet
        self.marks = sorted(filter(is_mark, alphabet.ids))
        self.fits_case, self.fits_marks = text_case is None, remove_punctuation is not False
        if self.fits_case and rules.text_case == "keep":
            rules = replace(rules, text_case=alphabet.only_case)
        if self.fits_marks and SPELLING_MARKS.issuperset(self.marks):
            rules = replace(rules, remove_punctuation=True)
        self.rules = rules

    def require_language(self, references: Iterable[str]) -> None:
        self.rules.require_language(references, self.alphabet.ids)

    def __call__(self, text: str) -> str:
        text = self.rules(text)
        if self.fits_case and self.rules.text_case == "keep":
            text = self.alphabet.in_own_case(text)
        if self.fits_marks:
            text = remove_unwritable(text, self.alphabet.ids)
        return " ".join(text.split())

    def describe(self) -> str:
        """The rules in words, for beside a score."""
        if self.fits_marks and not self.rules.remove_punctuation:
            return f"{self.rules.describe()}, but for the marks that the model cannot write"
        return self.rules.describe()
