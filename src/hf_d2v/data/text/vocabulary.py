"""Characters to CTC labels and back, and the processor that is saved with a recogniser."""

import json
import tempfile
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from itertools import count, groupby, pairwise
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase, Wav2Vec2CTCTokenizer, Wav2Vec2FeatureExtractor, Wav2Vec2Processor

from ...errors import UserError
from ...models.tokenization_d2v import D2VCTCTokenizer
from ..processors import make_feature_extractor
from .casing import Case, change_case
from .punctuation import remove_unwritable
from .text_rules import TextRules


def make_processor(
    symbols: Sequence[str],
    extractor: Wav2Vec2FeatureExtractor,
    delimiter: str,
    rules: TextRules | None = None,
    tokenizer_class: type[Wav2Vec2CTCTokenizer] = D2VCTCTokenizer,
    **options: Any,
) -> Wav2Vec2Processor:
    """`symbols` are listed by id. The first is the blank, unless the tokenizer's `options` name a `pad_token`."""
    options = {"pad_token": symbols[0], "bos_token": None, "eos_token": None} | options
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vocab.json")
        path.write_text(json.dumps({symbol: i for i, symbol in enumerate(symbols)}), encoding="utf-8")
        tokenizer = tokenizer_class(
            str(path),
            word_delimiter_token=delimiter,
            clean_up_tokenization_spaces=False,
            split_special_tokens=True,  # a transcript that says "<pad>" means those five characters
            text_rules=asdict(rules or TextRules()),
            **options,
        )
    return Wav2Vec2Processor(extractor, tokenizer)


def build_processor(
    transcripts: Iterable[str], sampling_rate: int = 16_000, do_normalize: bool = True, **rules: Any
) -> Wav2Vec2Processor:
    """A processor whose tokenizer has every character of the transcripts.

    Args:
        transcripts: The training texts, as typed.
        sampling_rate: The rate of the audio that the model takes.
        do_normalize: Whether each clip is standardised.
        **rules: `text_case`, `remove_punctuation`, `text_units` and `language`. They are saved in the tokenizer.
    """
    text_rules = TextRules(**rules)
    characters = _characters_of(transcripts, text_rules)
    delimiter = _free_delimiter(characters)
    extractor = make_feature_extractor(sampling_rate, do_normalize)
    return make_processor(["<pad>", "<unk>", delimiter, *sorted(characters)], extractor, delimiter, text_rules)


def extend_processor(processor: Wav2Vec2Processor, texts: Iterable[str], rules: TextRules) -> Wav2Vec2Processor:
    """A processor with `rules` that spells all of `texts`. Known tokens keep their ids, and new characters follow.

    If no character is new, it is `processor` itself.
    """
    tokenizer = processor.tokenizer
    alphabet = Alphabet(tokenizer)
    new = sorted(_characters_of(texts, rules) - alphabet.ids.keys())
    if not new:
        tokenizer.init_kwargs["text_rules"] = asdict(rules)
        return processor
    symbols = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    if tokenizer.do_lower_case:  # from now on the vocabulary is in the case of the text
        symbols = [symbol.lower() if len(symbol) == 1 else symbol for symbol in symbols]
    if symbols[alphabet.space] in new:
        symbols[alphabet.space] = _free_delimiter([*symbols, *new])
    symbols += new
    special = {name: getattr(tokenizer, name) for name in ("pad_token", "unk_token", "bos_token", "eos_token")}
    return make_processor(symbols, processor.feature_extractor, symbols[alphabet.space], rules, **special)


def tokenizer_of(processor: object) -> PreTrainedTokenizerBase | None:
    """The tokenizer in a recogniser's processor. None for the processor of any other model."""
    return processor.tokenizer if isinstance(processor, Wav2Vec2Processor) else None


def stock_processor(processor: Any) -> Any:
    """The same processor with transformers' own CTC tokenizer, if that can stand in for ours."""
    tokenizer = tokenizer_of(processor)
    if not isinstance(tokenizer, D2VCTCTokenizer):
        return processor
    if tokenizer.word_delimiter_token != "|" or TextRules.of(tokenizer).text_units == "jamo":
        return processor
    symbols = tokenizer.convert_ids_to_tokens(list(range(tokenizer.vocab_size)))
    names = ("pad_token", "unk_token", "bos_token", "eos_token", "do_lower_case")
    options = {name: getattr(tokenizer, name) for name in names}
    rules = TextRules.of(tokenizer)
    return make_processor(symbols, processor.feature_extractor, "|", rules, Wav2Vec2CTCTokenizer, **options)


def _characters_of(texts: Iterable[str], rules: TextRules) -> set[str]:
    """All but the space, once the texts are rewritten."""
    texts = list(texts)
    rules.require_language(texts, set(unicodedata.normalize("NFC", "".join(texts))))
    return set("".join(map(rules, texts))) - {" "}


def _free_delimiter(characters: Collection[str]) -> str:
    """The token for the space: "|" by custom, or if the text uses that, the first free character from "▁" on."""
    if "|" not in characters:
        return "|"
    return next(chr(code) for code in count(ord("▁")) if chr(code) not in characters)


def spells(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether the tokenizer spells words with characters, which one of phonemes does not."""
    return isinstance(tokenizer, Wav2Vec2CTCTokenizer) and tokenizer.word_delimiter_token in tokenizer.get_vocab()


class Alphabet:
    """A tokenizer's characters and rules, for fast conversion in both directions."""

    def __init__(self, tokenizer: Wav2Vec2CTCTokenizer) -> None:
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

    @property
    def only_case(self) -> Case:
        """`lower` or `upper` if all of its letters are in that case, and otherwise `keep`."""
        letters = "".join(character for character in self.ids if len(character) == 1)
        if letters.islower():
            return "lower"
        return "upper" if letters.replace("ß", "").isupper() else "keep"

    def in_own_case(self, text: str) -> str:
        """`text` with each letter that the alphabet lacks in the other case, if the alphabet has that."""
        swaps = {}
        for letter in set(text).difference(self.ids):
            other = change_case(letter, "lower" if letter.isupper() else "upper", self.rules.language)
            if all(character in self.ids for character in other):
                swaps[ord(letter)] = other
        return text.translate(swaps)

    def encode(self, text: str) -> list[int]:
        return [self.ids.get(character, self.unknown) for character in self.rules(text)]

    def spellable(self, text: str) -> list[int]:
        """The labels of as much of `text` as the alphabet has, in either letter case and if need be without accents."""
        text = self.in_own_case(self.rules(unicodedata.normalize("NFC", text)))
        text = "".join(letter if letter in self.ids else unicodedata.normalize("NFD", letter) for letter in text)
        text = remove_unwritable(self.in_own_case(text), self.ids)
        text = "".join(character for character in text if character in self.ids)
        return [self.ids[character] for character in " ".join(text.split())]

    def spell(self, labels: Iterable[int]) -> str:
        return unicodedata.normalize("NFC", " ".join("".join(self.characters[i] for i in labels if i >= 0).split()))

    def decode(self, frames: Iterable[int]) -> str:
        """Greedy CTC: repeats merge first, and only then do blanks go."""
        return self.spell(label for label, _ in groupby(frames))


def frames_needed(text: str) -> int:
    """CTC needs a frame for each character, and a blank between equal ones."""
    return len(text) + sum(a == b for a, b in pairwise(text))
