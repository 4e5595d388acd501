"""Characters to CTC labels and back, on transformers' stock tokenizer and feature extractor."""

import json
import re
import tempfile
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import count, groupby, pairwise
from pathlib import Path
from typing import Any, Literal

from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2Processor

from ..errors import UserError
from ..models.tokenization_d2v import D2VCTCTokenizer
from .processors import make_feature_extractor


@dataclass(frozen=True)
class TextRules:
    """How transcripts are rewritten for training and scoring. A run of white space always counts as one space."""

    text_case: Literal["keep", "lower", "upper"] = "keep"
    remove_punctuation: bool = False
    # Accents and Korean can be encoded in two ways. `characters` composes them, and `jamo` then parts the Korean.
    text_units: Literal["as_typed", "characters", "jamo"] = "characters"

    @classmethod
    def of(cls, tokenizer: Any) -> "TextRules":
        return cls(**{"text_units": "as_typed"} | tokenizer.init_kwargs.get("text_rules", {}))

    def __call__(self, text: str) -> str:
        if self.text_units != "as_typed":
            text = unicodedata.normalize("NFC", text)
        if self.text_units == "jamo":
            text = re.sub("[가-힣]+", lambda syllables: unicodedata.normalize("NFD", syllables[0]), text)
        if self.text_case != "keep":
            text = text.lower() if self.text_case == "lower" else text.upper()
        if self.remove_punctuation:
            text = "".join(_without_punctuation(text, i) for i in range(len(text)))
        return " ".join(text.split())


def _without_punctuation(text: str, i: int) -> str:
    """An apostrophe inside a word is spelling, and a dash parts two words."""
    category = unicodedata.category(text[i])
    if text[i] in "'’" and text[i - 1 : i].isalpha() and text[i + 1 : i + 2].isalpha():
        return "'"
    return " " if category == "Pd" else "" if category.startswith("P") else text[i]


def make_processor(symbols: Sequence[str], extractor: Any, delimiter: str, rules: TextRules | None = None) -> Any:
    """`symbols` are listed by id, the blank first."""
    rules = rules or TextRules()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vocab.json")
        path.write_text(json.dumps({symbol: i for i, symbol in enumerate(symbols)}), encoding="utf-8")
        tokenizer = (Wav2Vec2CTCTokenizer if delimiter == "|" and rules.text_units != "jamo" else D2VCTCTokenizer)(
            str(path),
            pad_token=symbols[0],
            bos_token=None,
            eos_token=None,
            word_delimiter_token=delimiter,
            clean_up_tokenization_spaces=False,
            split_special_tokens=True,  # a transcript that says "<pad>" means those five characters
            text_rules=asdict(rules),
        )
    return Wav2Vec2Processor(extractor, tokenizer)


def build_processor(
    transcripts: Iterable[str], sampling_rate: int = 16_000, do_normalize: bool = True, **rules: Any
) -> Any:
    """A processor for every character of the transcripts. `rules` are those of `TextRules`."""
    rewrite = TextRules(**rules)
    characters = {character for text in transcripts for character in rewrite(text)} - {" "}
    # "|" is the custom. If the text uses it, the next free character stands for the space.
    delimiter = "|" if "|" not in characters else next(chr(c) for c in count(ord("▁")) if chr(c) not in characters)
    extractor = make_feature_extractor(sampling_rate, do_normalize)
    return make_processor(["<pad>", "<unk>", delimiter, *sorted(characters)], extractor, delimiter, rewrite)


def spells(tokenizer: Any) -> bool:
    """False for one of phonemes."""
    return isinstance(tokenizer, Wav2Vec2CTCTokenizer) and tokenizer.word_delimiter_token in tokenizer.get_vocab()


class Alphabet:
    """A tokenizer's characters and rules, for fast conversion in both directions."""

    def __init__(self, tokenizer: Any) -> None:
        self.rules = TextRules.of(tokenizer)
        self.ids = tokenizer.get_vocab()
        if not spells(tokenizer):
            raise UserError("its tokenizer does not spell words with characters; use it through `pipeline`")
        self.ids[" "] = self.ids.pop(tokenizer.word_delimiter_token)
        if tokenizer.do_lower_case:  # its vocabulary is in upper case, and its text in lower
            self.ids = {character.lower(): i for character, i in self.ids.items()}
        self.unknown = tokenizer.unk_token_id
        self.characters = {i: character for character, i in self.ids.items()}
        self.blank, self.space = tokenizer.pad_token_id, self.ids[" "]
        self.characters |= {self.unknown: "\N{REPLACEMENT CHARACTER}", self.blank: ""}

    def encode(self, text: str) -> list[int]:
        return [self.ids.get(character, self.unknown) for character in self.rules(text)]

    def spellable(self, text: str) -> list[int]:
        """The labels of as much of `text` as the alphabet has, in either letter case."""
        found = (
            next((self.ids[x] for x in (c, c.upper(), c.lower()) if x in self.ids), None)
            for c in self.rules(text.replace("’", "'"))
        )
        return [label for label in found if label is not None]

    def spell(self, labels: Iterable[int]) -> str:
        return unicodedata.normalize("NFC", " ".join("".join(self.characters[i] for i in labels if i >= 0).split()))

    def decode(self, frames: Iterable[int]) -> str:
        """Greedy CTC: repeats merge first, and only then do blanks go."""
        return self.spell(label for label, _ in groupby(frames))


def frames_needed(text: str) -> int:
    """CTC needs a frame for each character, and a blank between equal ones."""
    return len(text) + sum(a == b for a, b in pairwise(text))
