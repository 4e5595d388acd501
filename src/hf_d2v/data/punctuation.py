"""Tells punctuation from spelling, by Unicode's character properties."""

from collections.abc import Collection

import regex

# A letter of a script that puts no spaces between words, as a class for the `regex` library.
UNSPACED = r"[\p{Line_Break=SA}\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}ーｰ]"
APOSTROPHES = "'’‘\N{ARMENIAN APOSTROPHE}"
_MIDDLE_DOTS = "·‧・"
_GERESH, _GERSHAYIM = "\N{HEBREW PUNCTUATION GERESH}", "\N{HEBREW PUNCTUATION GERSHAYIM}"
_TSHEGS = "\N{TIBETAN MARK INTERSYLLABIC TSHEG}\N{TIBETAN MARK DELIMITER TSHEG BSTAR}"
SPELLING_MARKS = frozenset(APOSTROPHES + _MIDDLE_DOTS + _GERESH + _GERSHAYIM + _TSHEGS)

# Invisible characters that only steer the layout. Joiners are not among them: Persian and Sinhala spell with those.
_LAYOUT = r"[\p{Bidi_Control}\N{SOFT HYPHEN}\N{WORD JOINER}\N{ZERO WIDTH NO-BREAK SPACE}]"
_MARK = regex.compile(rf"\p{{P}}|{_LAYOUT}")
_INVISIBLE_WORD = regex.compile(r"(?<!\S)\p{Default_Ignorable_Code_Point}+(?!\S)")

# The patterns below are matched at the place of one mark, and look at its neighbours.
_LETTER = rf"(?!{UNSPACED}|\p{{Hangul}})\p{{L}}"  # of a script that has apostrophes
_AFTER_LETTER = rf"(?<={_LETTER}\p{{M}}*)"
_APOSTROPHE = rf"{_AFTER_LETTER}[{APOSTROPHES}](?={_LETTER})|(?<=\p{{Hebrew}})'(?<!(?<!\S)'[^']*')"
_GLOTTAL_STOP = rf"(?<!\w)[{APOSTROPHES}](?=[AEIOUaeiouĀĒĪŌŪāēīōū])"
# At the edge of a word it is taken for a quotation mark, unless the language has a letter like that.
_APOSTROPHE_IN = {
    None: regex.compile(_APOSTROPHE),
    "uz": regex.compile(rf"{_APOSTROPHE}|(?<=[OGog])[{APOSTROPHES}]"),
    "af": regex.compile(rf"{_APOSTROPHE}|(?<!\w)[{APOSTROPHES}](?=[Nn]\b)"),
    **dict.fromkeys(["haw", "sm", "to"], regex.compile(rf"{_APOSTROPHE}|{_GLOTTAL_STOP}")),
}
_SPELLING = regex.compile(
    rf"""
      (?<=\p{{L}}\p{{M}}*) [{_MIDDLE_DOTS}] (?=\p{{L}})
    | (?<=\p{{Hebrew}}) (?: {_GERESH} | ["{_GERSHAYIM}] (?=\p{{Hebrew}}) )
    | [{_TSHEGS}]
    | (?<=\d) [.,:\N{{ARABIC DECIMAL SEPARATOR}}\N{{ARABIC THOUSANDS SEPARATOR}}] (?=\d)
    """,
    regex.VERBOSE,
)
_PARTS_NO_WORDS = regex.compile(
    rf"""
      {_LAYOUT}
    | [\p{{Quotation_Mark}}\p{{Ps}}\p{{Pe}}]  # an ending may follow the closing one
    | \p{{Word_Break=ALetter}}  # Armenian puts its question mark inside the word
    | (?<={UNSPACED}[\p{{M}}\p{{P}}]*) \p{{P}}
    | \p{{P}} (?=\p{{P}}*{UNSPACED})
    """,
    regex.VERBOSE,
)


def is_mark(character: str) -> bool:
    """Whether it is punctuation, or an invisible character that steers the layout."""
    return _MARK.fullmatch(character) is not None


def remove_punctuation(text: str, language: str | None = None) -> str:
    """Keeps the marks that spell a word or a number, with every apostrophe as `'`. Words stay apart."""
    apostrophe = _APOSTROPHE_IN.get((language or "").partition("-")[0], _APOSTROPHE_IN[None])

    def replace(mark: regex.Match[str]) -> str:
        if apostrophe.match(text, mark.start()):
            return "'"
        if _SPELLING.match(text, mark.start()):
            return mark[0]
        return _gap(mark)

    return _INVISIBLE_WORD.sub("", _MARK.sub(replace, text))


def remove_unwritable(text: str, alphabet: Collection[str]) -> str:
    """Removes each mark that is not in `alphabet`. An apostrophe inside a word becomes the kind that is, if any."""
    own_apostrophe = next((mark for mark in f"{APOSTROPHES}ʼʻ" if mark in alphabet), "")

    def replace(mark: regex.Match[str]) -> str:
        if mark[0] in alphabet:
            return mark[0]
        if _APOSTROPHE_IN[None].match(text, mark.start()):
            return own_apostrophe
        if mark[0] == "·" and _SPELLING.match(text, mark.start()):  # Catalan's l·l is inside one word
            return ""
        return _gap(mark)

    return _INVISIBLE_WORD.sub("", _MARK.sub(replace, text))


def _gap(mark: regex.Match[str]) -> str:
    """What a mark leaves behind: a space, if it may be all that parts two words."""
    return "" if _PARTS_NO_WORDS.match(mark.string, mark.start()) else " "
