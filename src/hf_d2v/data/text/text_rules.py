"""How transcripts are rewritten before a recogniser is trained on them or scored against them."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from transformers import PreTrainedTokenizerBase

from ...errors import UserError
from .casing import Case, change_case, language_tag
from .punctuation import remove_punctuation

Units = Literal["as_typed", "characters", "jamo"]


@dataclass(frozen=True)
class TextRules:
    """The rules that are saved in a recogniser's tokenizer. A run of white space always counts as one space.

    Attributes:
        text_case: The letter case that transcripts are put in.
        remove_punctuation: Whether to remove the marks that are not part of a word's spelling.
        text_units: Accents and Korean can be encoded in two ways. `characters` composes them, and `jamo` then
            splits Korean syllables into their letters.
        language: A BCP 47 tag, for the letter case and the apostrophes of that language.
        version: 1 for a model that was trained on text as hf-d2v 0.3 and earlier rewrote it.
    """

    text_case: Case = "keep"
    remove_punctuation: bool = False
    text_units: Units = "characters"
    language: str | None = None
    version: int = 2

    def __post_init__(self) -> None:
        for name, choices in [("text_case", get_args(Case)), ("text_units", get_args(Units))]:
            if getattr(self, name) not in choices:
                raise UserError(f"--{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        if self.language is not None:
            object.__setattr__(self, "language", language_tag(self.language))

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerBase) -> "TextRules":
        """The rules that the tokenizer's model was trained under."""
        saved = {"text_units": "as_typed"} | tokenizer.init_kwargs.get("text_rules", {})
        if saved.get("remove_punctuation") or saved.get("text_case", "keep") != "keep":
            saved.setdefault("version", 1)
        return cls(**saved)

    def updated(self, **changes: Any) -> "TextRules":
        """These rules in their latest version, with some changed. For a new run that starts from a recogniser."""
        return replace(self, **changes, version=TextRules.version)

    def __call__(self, text: str) -> str:
        if self.text_units != "as_typed":
            text = unicodedata.normalize("NFC", text)
        if self.version == 1:
            text = _rewrite_by_version_1(text, self)
        else:
            text = change_case(text, self.text_case, self.language)
            if self.remove_punctuation:
                text = remove_punctuation(text, self.language)
        if self.text_units == "jamo":
            text = re.sub("[가-힣]+", lambda syllables: unicodedata.normalize("NFD", syllables[0]), text)
        return " ".join(text.split())

    def require_language(self, texts: Iterable[str], letters: Collection[str]) -> None:
        """Refuses to guess the case of I and i, if `letters` show that the language may be Turkish or like it."""
        if self.language or self.text_case == "keep" or self.version == 1 or not {"ı", "İ"} & set(letters):
            return
        for text in texts:
            if change_case(text, self.text_case) != change_case(text, self.text_case, "tr"):
                raise UserError(
                    f"the {self.text_case} case of {text!r} depends on the language; name it, as in --language tr"
                )

    def describe(self) -> str:
        """The rules in words, for beside a score."""
        case = "letter case kept" if self.text_case == "keep" else f"{self.text_case} case"
        punctuation = "punctuation removed" if self.remove_punctuation else "punctuation kept"
        language = [f"language {self.language}"] if self.language else []
        return ", ".join([case, punctuation, *language])


def _rewrite_by_version_1(text: str, rules: TextRules) -> str:
    """Knows no language, and keeps no mark but an apostrophe between two letters."""
    if rules.text_case != "keep":
        text = text.lower() if rules.text_case == "lower" else text.upper()
    if not rules.remove_punctuation:
        return text
    kept = []
    for i, character in enumerate(text):
        category = unicodedata.category(character)
        if character in "'’" and text[i - 1 : i].isalpha() and text[i + 1 : i + 2].isalpha():
            kept.append("'")
        elif category == "Pd":
            kept.append(" ")
        elif not category.startswith("P"):
            kept.append(character)
    return "".join(kept)
