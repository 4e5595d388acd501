"""Tells punctuation from spelling, by Unicode's character properties."""

from collections.abc import Collection

import regex

# A letter of a script that puts no spaces between words, as a class for the `regex` library.
UNSPACED = r"[\p{Line_Break=SA}\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}ーｰ]"
APOSTROPHES = "'’‘`´\N{ARMENIAN APOSTROPHE}"
_APOSTROPHE_LETTERS = "ʼʻ"
_PERCENT_SIGNS = "%％‰\N{ARABIC PERCENT SIGN}"
_MIDDLE_DOTS = "·‧・"
_GERESH, _GERSHAYIM = "\N{HEBREW PUNCTUATION GERESH}", "\N{HEBREW PUNCTUATION GERSHAYIM}"
_TSHEGS = "\N{TIBETAN MARK INTERSYLLABIC TSHEG}\N{TIBETAN MARK DELIMITER TSHEG BSTAR}"
SPELLING_MARKS = frozenset(APOSTROPHES + _MIDDLE_DOTS + _GERESH + _GERSHAYIM + _TSHEGS + _PERCENT_SIGNS + "&")

# Invisible characters that only steer the layout. Joiners are not among them: Persian and Sinhala spell with those.
_LAYOUT = r"[\p{Bidi_Control}\N{SOFT HYPHEN}\N{WORD JOINER}\N{ZERO WIDTH NO-BREAK SPACE}]"
# Unicode calls these symbols, but people type them for an apostrophe, a danda or a dash.
_STAND_INS = "`´|~～"
_MARK = regex.compile(rf"[\p{{P}}{_STAND_INS}]|{_LAYOUT}")
_INVISIBLE_WORD = regex.compile(r"(?<!\S)\p{Default_Ignorable_Code_Point}+(?!\S)")

# The patterns below are matched at the place of one mark, and look at its neighbours.
_LETTER = rf"(?!{UNSPACED}|\p{{Hangul}})\p{{L}}"  # of a script that has apostrophes
_AFTER_LETTER = rf"(?<={_LETTER}\p{{M}}*)"
_ANY_APOSTROPHE = regex.compile(f"[{APOSTROPHES}]")
_ENDS_WORD = regex.compile(rf"{_AFTER_LETTER}[{APOSTROPHES}]")
_STARTS_WORD = regex.compile(rf"[{APOSTROPHES}](?={_LETTER})")
_OPENS_QUOTATION = regex.compile(rf"(?<!\w)[{APOSTROPHES}](?=\p{{P}}{{0,9}}\w)")
_SPELLING = regex.compile(
    rf"""
      (?<=\p{{L}}\p{{M}}*) [{_MIDDLE_DOTS}] (?=\p{{L}})
    | (?<=\p{{Hebrew}}) (?: {_GERESH} | ["{_GERSHAYIM}] (?=\p{{Hebrew}}) )
    | [{_TSHEGS}]
    | (?<=\d) [.,:\N{{ARABIC DECIMAL SEPARATOR}}\N{{ARABIC THOUSANDS SEPARATOR}}] (?=\d)
    | (?<=\d\s?) [{_PERCENT_SIGNS}] | [{_PERCENT_SIGNS}] (?=\d)
    | (?<=\w\s?) & (?=\s?\w)
    """,
    regex.VERBOSE,
)
_PARTS_NO_WORDS = regex.compile(
    rf"""
      {_LAYOUT}
    | [\p{{Quotation_Mark}}\p{{Ps}}\p{{Pe}}]  # an ending may follow the closing one
    | \p{{Word_Break=ALetter}}  # Armenian puts its question mark inside the word
    | (?<={UNSPACED}[\p{{M}}\p{{P}}]{{0,9}}) .
    | . (?=\p{{P}}{{0,9}}{UNSPACED})
    """,
    regex.VERBOSE,
)


def is_mark(character: str) -> bool:
    """Whether it is punctuation, or an invisible character that steers the layout."""
    return _MARK.fullmatch(character) is not None


def remove_punctuation(text: str, language: str | None = None) -> str:
    """Keeps the marks that spell a word or a number, with every apostrophe as `'`. Words stay apart."""
    apostrophes = _apostrophes(text, language)

    def replace(mark: regex.Match[str]) -> str:
        if mark.start() in apostrophes:
            return "'"
        if _SPELLING.match(text, mark.start()):
            return mark[0]
        return _gap(mark)

    return _INVISIBLE_WORD.sub("", _MARK.sub(replace, text))


def remove_unwritable(text: str, alphabet: Collection[str]) -> str:
    """Removes each mark that is not in `alphabet`. An apostrophe of any kind becomes the kind that is, if any."""
    own_apostrophe = next((mark for mark in APOSTROPHES + _APOSTROPHE_LETTERS if mark in alphabet), "")
    for letter in _APOSTROPHE_LETTERS:
        if letter not in alphabet:
            text = text.replace(letter, own_apostrophe)
    apostrophes = _apostrophes(text, None)

    def replace(mark: regex.Match[str]) -> str:
        if mark[0] in alphabet:
            return mark[0]
        if mark.start() in apostrophes:
            return own_apostrophe
        if mark[0] == "·" and _SPELLING.match(text, mark.start()):  # Catalan's l·l is inside one word
            return ""
        return _gap(mark)

    return _INVISIBLE_WORD.sub("", _MARK.sub(replace, text))


def _apostrophes(text: str, language: str | None) -> set[int]:
    """The positions of the apostrophes that spell a word, as against those that enclose a quotation.

    One that starts a word and is never closed may open a quotation that ends in a later transcript. It is taken for
    spelling only if the language is known, and is not English.
    """
    spelling = set()
    unclosed = []
    for mark in _ANY_APOSTROPHE.finditer(text):
        position = mark.start()
        ends_word = _ENDS_WORD.match(text, position)
        if ends_word and _STARTS_WORD.match(text, position):  # so it is inside one
            spelling.add(position)
        elif _OPENS_QUOTATION.match(text, position):
            unclosed.append(position)
        elif unclosed:
            unclosed.pop()
        elif ends_word:
            spelling.add(position)
    if language and language.partition("-")[0] not in ("en", "eng"):
        spelling.update(position for position in unclosed if _STARTS_WORD.match(text, position))
    return spelling


def _gap(mark: regex.Match[str]) -> str:
    """What a mark leaves behind: a space, if it may be all that parts two words."""
    return "" if _PARTS_NO_WORDS.match(mark.string, mark.start()) else " "
