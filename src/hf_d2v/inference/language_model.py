"""An n-gram model's files and weights, and beam search with it by the ctc-beam-decoder library."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
import regex

from ..data.text.casing import Case, change_case
from ..data.text.punctuation import UNSPACED
from ..data.text.vocabulary import Alphabet
from ..errors import UserError
from ..files import new_folder, read_text, write_text
from ..hub.language_model_files import find_ngram_file
from .ngram_file import NgramFile
from .prefix_search import Hypothesis

SPACES = ("|", "<space>")  # what a model over characters calls the space
_WEIGHTS = ("alpha", "beta", "unk_score_offset", "score_boundary")
LEAST_TRIED = -5.0  # the log-probability below which the search passes over a label


@dataclass(frozen=True)
class LanguageModel:
    """The weights have the names that the Hub's `language_model/attrs.json` gives them."""

    file: NgramFile
    alpha: float = 0.25  # on its log-probabilities
    beta: float = 1.0  # for each word
    unk_score_offset: float = -3.0  # in log10, for a word that it does not know
    score_boundary: bool = True

    @classmethod
    def open(cls, name: str | Path) -> "LanguageModel":
        """An ARPA file, gzipped or not, a KenLM binary, or a folder with one of those and its weights."""
        path = Path(name).expanduser()
        if not path.is_dir():
            return cls(NgramFile(path))
        file = NgramFile(find_ngram_file(path))
        try:
            weights = json.loads(read_text(path / "attrs.json")) if (path / "attrs.json").exists() else {}
            return cls(file, **weights)
        except (TypeError, json.JSONDecodeError):
            raise UserError(f"{path / 'attrs.json'} must hold the weights {', '.join(_WEIGHTS)}") from None

    def save(self, folder: Path) -> None:
        """Into a folder that is new, or holds this same model."""
        if not folder.exists():
            with new_folder(folder) as scratch:
                shutil.copyfile(self.file.readable, scratch / self.file.readable.name)
        if not (folder / "unigrams.txt").exists():
            write_text(folder / "unigrams.txt", "".join(f"{word}\n" for word in self.words))
        write_text(folder / "attrs.json", json.dumps({name: getattr(self, name) for name in _WEIGHTS}))

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def words(self) -> list[str]:
        return self.file.words

    @property
    def over_characters(self) -> bool:
        return all(len(word) == 1 or word in SPACES for word in self.words)


def _spellings(words: Sequence[str], letters: set[str], language: str | None) -> dict[str, str] | None:
    """Each letter of the alphabet in the case that most of `words` have, or None if it spells few of them in any."""
    best, best_count = None, 0
    for case in get_args(Case):
        spellings = {letter: change_case(letter, case, language) for letter in letters}
        own = set(spellings.values())
        spelled = sum(map(own.issuperset, words)) if len(own) == len(letters) else 0
        if spelled > best_count:
            best, best_count = spellings, spelled
    return best if best_count >= min(len(words), len(letters)) / 2 else None


class LibrarySearch:
    """Beam search with a language model, hot words or both. A character model takes each character for a word."""

    def __init__(
        self, alphabet: Alphabet, outputs: int, width: int, lm: LanguageModel | None, hotwords: Sequence[str]
    ) -> None:
        try:
            from ctc_beam_decoder import build_ctcdecoder
        except ImportError:
            raise UserError(
                'a language model or hot words need the lm extra: in the clone, run pip install ".[lm]". It installs '
                "on x86-64 Linux with glibc 2.35 or later, Apple silicon and x64 Windows; elsewhere, add --lm none"
            ) from None
        letters = {
            letter: i for letter, i in alphabet.ids.items() if len(letter) == 1 and letter != " " and i < outputs
        }
        spellings = _spellings(lm.words, set(letters), alphabet.rules.language) if lm else None
        if lm and spellings is None:
            raise UserError(f"the model cannot spell the words of {lm.path}, such as {lm.words[len(lm.words) // 2]!r}")
        self.ids = {spellings[letter] if spellings else letter: i for letter, i in letters.items()}
        self.width, self.space = width, alphabet.space
        self.singly = lm.over_characters if lm else any(regex.search(UNSPACED, word) for word in hotwords)
        spaces = [name for name in SPACES if not lm or name in lm.words][:1] if self.singly else [" "]
        self.ids |= dict.fromkeys(spaces, self.space)
        self.knows_spaces, self.columns = bool(spaces), [*self.ids.values(), alphabet.blank]
        names, self.hotwords = {i: name for name, i in self.ids.items()}, []
        separator = " " if self.singly else ""
        for word in filter(str.strip, hotwords):
            if not all(alphabet.spellable(letter) for letter in word if letter.isalnum()):
                raise UserError(f"the model cannot spell the hot word {word!r}; write it as it is spoken")
            self.hotwords.append(separator.join(names.get(i, " ") for i in alphabet.spellable(word)))
        labels = [*(f"▁{name}" if self.singly else name for name in self.ids), ""]
        if lm:
            options = lm.words, lm.alpha, lm.beta, lm.unk_score_offset, lm.score_boundary
            self.decoder = lm.file.load(lambda path: build_ctcdecoder(labels, path, *options))
        else:
            self.decoder = build_ctcdecoder(labels)

    def __call__(self, log_probs: np.ndarray, n_best: int) -> list[Hypothesis]:
        if not self.knows_spaces and (log_probs.argmax(1) == self.space).any():
            raise UserError("the model writes spaces, but its character language model has no | to stand for them")
        log_probs = log_probs[:, self.columns]
        # A frame with one candidate, after another with only that one, adds the same to every beam.
        sole = np.where((log_probs >= LEAST_TRIED - 0.1).sum(1) == 1, log_probs.argmax(1), -1)
        idle = (sole >= 0) & (np.diff(sole, prepend=-1) == 0) & (log_probs.max(1) > -0.05)
        beams = self.decoder.decode_beams(
            log_probs[~idle], self.width, token_min_logp=LEAST_TRIED, prune_history=n_best == 1, hotwords=self.hotwords
        )
        idled = float(-np.log(np.exp(log_probs[idle] - log_probs[idle].max(1, keepdims=True)).sum(1)).sum())
        return [
            ([self.ids[unit] for unit in (text.split() if self.singly else text)], score + idled)
            for text, *_, score in beams[:n_best]
        ]
