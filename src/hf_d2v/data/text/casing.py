"""Upper and lower case, by the rules of a language.

`str.lower` and `str.upper` follow Unicode's rules for all languages. The exceptions for single languages are here:
those of Unicode's SpecialCasing.txt, and ICU's for Greek and Armenian capitals.
"""

import unicodedata
from typing import Literal

import regex

from ...errors import UserError

Case = Literal["keep", "lower", "upper"]

# Languages with a dotted and a dotless i, each with its own capital.
_TURKIC = {"tr", "tur", "az", "aze", "azj", "crh", "gag"}
_LITHUANIAN = {"lt", "lit"}
_GREEK = {"el", "ell"}
_ARMENIAN = {"hy", "hye"}

_DOT = "\N{COMBINING DOT ABOVE}"
_DIAERESIS = "\N{COMBINING DIAERESIS}"
_ACUTE = "\N{COMBINING ACUTE ACCENT}"
_MARKS_BELOW = r"[^\p{ccc=0}\p{ccc=230}]*"


def language_tag(language: str) -> str:
    """Checks the form of a BCP 47 tag, and spells it in the usual way: `pt_br` becomes `pt-BR`."""
    if not isinstance(language, str) or not regex.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{1,8})*", language):
        raise UserError(f"--language takes a BCP 47 tag such as tr, yue or pt-BR, not {language!r}")
    first, *others = regex.split("[-_]", language.lower())
    subtags = [first]
    for subtag in others:
        if len(subtag) == 2:  # a region
            subtag = subtag.upper()
        elif len(subtag) == 4:  # a script
            subtag = subtag.title()
        subtags.append(subtag)
    return "-".join(subtags)


def change_case(text: str, case: Case, language: str | None = None) -> str:
    """`text` in that case, in Unicode's composed form unless the case is `keep`."""
    if case == "keep":
        return text
    code = (language or "").partition("-")[0]
    decomposed = unicodedata.normalize("NFD", text)
    changed = _lower(decomposed, code) if case == "lower" else _upper(decomposed, code)
    return unicodedata.normalize("NFC", changed)


def _lower(text: str, code: str) -> str:
    if code in _LITHUANIAN:  # an i keeps its dot under an accent
        return regex.sub(rf"([IJ]{_MARKS_BELOW})(?=\p{{ccc=230}})", rf"\1{_DOT}", text).lower()
    text = text.replace(f"I{_DOT}", "i")  # `str.lower` would leave a second dot on it
    if code in _TURKIC:
        text = regex.sub(r"I(?!\p{ccc=230})", "ı", text)  # Î goes with î
    return text.lower()


def _upper(text: str, code: str) -> str:
    if code in _TURKIC:
        text = regex.sub(r"i(?!\p{ccc=230})", "İ", text)
    elif code in _LITHUANIAN:
        text = regex.sub(rf"(\p{{Soft_Dotted}}{_MARKS_BELOW}){_DOT}", r"\1", text)
    elif code in _ARMENIAN:
        text = text.replace("և", "եվ")
    elif code in _GREEK:
        return _without_greek_accents(text.upper())
    return text.upper()


def _without_greek_accents(capitals: str) -> str:
    """Greek capitals carry no accent, except in the word Ή. A diaeresis takes over from one that parted two vowels."""
    capitals = regex.sub(rf"(?<=[ΑΕΗΙΟΥΩ]{_ACUTE})([ΙΥ])(?!{_DIAERESIS})", rf"\1{_DIAERESIS}", capitals)
    return regex.sub(rf"(?<=\p{{Greek}}\p{{M}}*)(?!{_DIAERESIS})(?!(?<=\bΗ){_ACUTE}\b)\p{{Mn}}", "", capitals)
