"""An n-gram model's files and weights, and beam search with it by the ctc-beam-decoder library."""

import gzip
import json
import mmap
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import numpy as np

from ..data.vocabulary import Alphabet
from ..errors import UserError
from ..files import new_folder, read_text, write_text
from .alignment import UNSPACED
from .prefix_search import Hypothesis

SPACES = ("|", "<space>")  # what a model over characters calls the space
_WEIGHTS = ("alpha", "beta", "unk_score_offset", "score_boundary")
LEAST_TRIED = -5.0  # the log-probability below which the search passes over a label
_MARKS = {"<s>", "</s>", "<unk>", "<UNK>"}


@dataclass(frozen=True)
class LanguageModel:
    """The weights have the names that the Hub's `language_model/attrs.json` gives them."""

    path: Path
    words: list[str] = field(repr=False)
    alpha: float = 0.25  # on its log-probabilities
    beta: float = 1.0  # for each word
    unk_score_offset: float = -3.0  # in log10, for a word that it does not know
    score_boundary: bool = True

    @classmethod
    def open(cls, name: str | Path) -> "LanguageModel":
        """An ARPA file, gzipped or not, a KenLM binary, or a folder with one of those and its weights."""
        path = Path(name).expanduser()
        if not path.is_dir():
            return cls(path, _read_words(path))
        files = [file for file in path.glob("[!.]*") if file.name not in ("attrs.json", "unigrams.txt")]
        if len(files) != 1:
            raise UserError(f"{path} must hold one language model, not {len(files)}")
        try:
            weights = json.loads(read_text(path / "attrs.json")) if (path / "attrs.json").exists() else {}
            return cls(files[0], _read_words(files[0]), **weights)
        except (TypeError, json.JSONDecodeError):
            raise UserError(f"{path / 'attrs.json'} must hold the weights {', '.join(_WEIGHTS)}") from None

    def save(self, folder: Path) -> None:
        """Into a folder that is new, or holds this same model."""
        if not folder.exists():
            with new_folder(folder) as scratch:
                shutil.copyfile(self.path, scratch / self.path.name)
        if not (folder / "unigrams.txt").exists():
            write_text(folder / "unigrams.txt", "".join(f"{word}\n" for word in self.words))
        write_text(folder / "attrs.json", json.dumps({name: getattr(self, name) for name in _WEIGHTS}))

    @property
    def over_characters(self) -> bool:
        return all(len(word) == 1 or word in SPACES for word in self.words)


def _read_words(path: Path) -> list[str]:
    if not path.is_file():
        raise UserError(f"{path} does not exist")
    with path.open("rb") as file:
        start = file.read(7)
        try:
            if start == b"mmap lm":  # KenLM ends its binary files with the words
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    words = data[data.rfind(b"<unk>\0") :].decode().split("\0")
            else:
                with (gzip.open if start.startswith(b"\x1f\x8b") else open)(path, "rt", encoding="utf-8") as text:
                    lines = map(str.split, text)
                    _ = ["\\1-grams:"] in lines  # reads up to there
                    words = [line[1] for line in takewhile(lambda line: len(line) != 1, lines) if line]
        except (OSError, EOFError, UnicodeDecodeError):
            words = []
    if not (words := [word for word in words if word and word not in _MARKS]):
        raise UserError(f"{path} is not an ARPA language model in UTF-8, or a KenLM binary with its words")
    return words


def _case_of(words: Sequence[str], letters: set[str]) -> Callable[[str], str] | None:
    """What writes the alphabet's letters as most of `words` have them, if anything does."""
    cases: list[Callable[[str], str]] = [str, str.lower, str.upper]
    spellings = {case: {case(letter) for letter in letters} for case in cases}
    fitting = {case: sum(map(own.issuperset, words)) for case, own in spellings.items() if len(own) == len(letters)}
    best = max(fitting, key=fitting.__getitem__)
    return best if fitting[best] >= min(len(words), len(letters)) / 2 else None


class LibrarySearch:
    """Beam search with a language model, hot words or both. A character model takes each character for a word."""

    def __init__(
        self, alphabet: Alphabet, outputs: int, width: int, lm: LanguageModel | None, hotwords: Sequence[str]
    ) -> None:
        try:
            from ctc_beam_decoder import build_ctcdecoder
        except ImportError:
            raise UserError(
                'a language model or hot words need an extra; in the clone, run pip install ".[lm]", or add --lm none'
            ) from None
        letters = {
            letter: i for letter, i in alphabet.ids.items() if len(letter) == 1 and letter != " " and i < outputs
        }
        case = _case_of(lm.words, set(letters)) if lm else str
        if lm and case is None:
            raise UserError(f"the model cannot spell the words of {lm.path}, such as {lm.words[len(lm.words) // 2]!r}")
        self.ids = {(case or str)(letter): i for letter, i in letters.items()}
        self.width, self.space = width, alphabet.space
        self.singly = lm.over_characters if lm else any(re.search(f"[{UNSPACED}]", word) for word in hotwords)
        spaces = [name for name in SPACES if not lm or name in lm.words][:1] if self.singly else [" "]
        self.ids |= dict.fromkeys(spaces, self.space)
        self.knows_spaces, self.columns = bool(spaces), [*self.ids.values(), alphabet.blank]
        names, self.hotwords = {i: name for name, i in self.ids.items()}, []
        for word in filter(str.strip, hotwords):
            if not all(alphabet.spellable(letter) for letter in word if letter.isalnum()):
                raise UserError(f"the model cannot spell the hot word {word!r}; write it as it is spoken")
            self.hotwords.append((" " * self.singly).join(names.get(i, " ") for i in alphabet.spellable(word)))
        labels = [*(f"▁{name}" if self.singly else name for name in self.ids), ""]
        options = (lm.path, lm.words, lm.alpha, lm.beta, lm.unk_score_offset, lm.score_boundary) if lm else ()
        try:
            self.decoder = build_ctcdecoder(labels, *options)
        except ValueError as error:
            cause = re.sub(r".* threw \S+", "", " ".join(str(error).split()))  # without KenLM's own file and function
            raise UserError(f"cannot read {lm and lm.path}: {cause.strip()}") from None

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
