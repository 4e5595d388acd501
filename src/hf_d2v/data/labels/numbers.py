"""Numbers in a column of labels, however their decimals and thousands are written."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(
    r"(?P<whole>[-+]?[1-9]\d{0,2}(?P<mark>[ '’,.])\d{3}(?:(?P=mark)\d{3})*)"
    r"(?:(?!(?P=mark))[.,](?P<fraction>\d+))?"
)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
# What spreadsheets and data frames write in place of a missing number.
_MISSING = re.compile(r"nan|n/a|na|null|none|#[a-z0-9/]+[!?]?", re.IGNORECASE)


def is_missing_number(word: str) -> bool:
    return bool(_MISSING.fullmatch(word))


def _plain(text: str) -> str:
    """Without marks between thousands, and a whole number without a spreadsheet's exponent. A decimal comma stays."""
    match = _THOUSANDS.fullmatch(text)
    if match:
        whole = match["whole"].replace(match["mark"], "")
        return f"{whole}.{match['fraction']}" if match["fraction"] else whole
    if NUMBER.fullmatch(text) and "e+" in text.lower() and float(text).is_integer():
        return str(int(float(text)))
    return text


def _is_doubtful(text: str) -> bool:
    """Whether, alone, it may be something else than thousands: `1,250` and `1.250` decimals, `12 345` two tags."""
    match = _THOUSANDS.fullmatch(text)
    if not match or match["fraction"] or match["mark"] not in " ,.":
        return False
    groups = match["whole"].split(match["mark"])
    if match["mark"] != " " and len(groups) == 2:
        return True
    return match["mark"] != "." and not any(group.startswith("0") for group in groups)


def _decimal_sign(texts: set[str]) -> str | None:
    """That of the numbers that leave no doubt, if they have one and agree on it."""
    with_fractions = (text for text in texts if re.search("[.,]", _plain(text)))
    signs = {re.findall("[.,]", text)[-1] for text in with_fractions}
    return signs.pop() if len(signs) == 1 else None


def plain_numbers(cells: Sequence[Any], are_numbers: bool) -> tuple[list[Any], list[str]]:
    """The cells with their numbers as Python writes them, and those that can be read in two ways and were left.

    A column that has anything but numbers stays as it is. Unless they `are_numbers`, `3,5` may be two tags.
    """
    written = {cell: unicodedata.normalize("NFKC", cell).strip() for cell in cells if isinstance(cell, str)}
    texts = {text for text in written.values() if text and not is_missing_number(text)}
    if not all(any(form.fullmatch(text) for form in (NUMBER, _THOUSANDS, _DECIMAL_COMMA)) for text in texts):
        return list(cells), []

    doubtful = set(filter(_is_doubtful, texts))
    read = {text: _plain(text) for text in texts - doubtful}
    sign = _decimal_sign(texts - doubtful)
    if sign is None and (are_numbers or doubtful == texts) and not any("," in text for text in doubtful):
        sign = "."
    for text in doubtful:
        if sign and text.count(sign) == 1:
            read[text] = text
        elif (sign and (are_numbers or texts - doubtful)) or (are_numbers and text.count(",") != 1):
            read[text] = _plain(text)

    if are_numbers:
        read = {text: number.replace(",", ".") for text, number in read.items()}
    else:
        read = {text: number for text, number in read.items() if "," not in number}
    plain = [read.get(written[cell], cell) if isinstance(cell, str) else cell for cell in cells]
    return plain, sorted(cell for cell, text in written.items() if text in texts and text not in read)
