"""An n-gram model's file: its words, and loading it through KenLM."""

import gzip
import mmap
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import TypeVar

from ..errors import UserError
from ..files import open_text

Loaded = TypeVar("Loaded")
_MARKS = {"<s>", "</s>", "<unk>", "<UNK>"}


class NgramFile:
    """An ARPA file, gzipped or not, or a KenLM binary.

    KenLM reads ARPA only in its strictest spelling. Where it refuses one, `readable` becomes a tidied copy.
    """

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise UserError(f"{path} does not exist")
        self.path = self.readable = path
        with path.open("rb") as file:
            start = file.read(7)
        self.is_binary, self.is_gzipped = start == b"mmap lm", start.startswith(b"\x1f\x8b")
        with self._explained():
            words = self._binary_words() if self.is_binary else self._arpa_words()
        self.words = [word for word in words if word and word not in _MARKS]
        if not self.words:
            raise UserError(f"{path} is not an ARPA language model, or a KenLM binary with its words")

    def load(self, loader: Callable[[Path], Loaded]) -> Loaded:
        """What `loader` makes of the file. It calls KenLM, and raises `ValueError` if that fails."""
        try:
            with _without_stderr():
                return loader(self.readable)
        except ValueError as error:
            if self.is_binary or self.readable != self.path:
                cause = re.sub(r".* threw \S+", "", " ".join(str(error).split()))  # without KenLM's file and function
                raise UserError(f"cannot read {self.path}: {cause.strip()}") from None
        self._scratch = tempfile.TemporaryDirectory()  # lasts as long as this object
        self.readable = Path(self._scratch.name, "lm.arpa")
        with self._explained(), self.readable.open("wb") as file:
            file.writelines(self._tidy_lines())
        return self.load(loader)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (gzip.BadGzipFile, zlib.error, EOFError, UnicodeDecodeError):
            raise UserError(f"cannot read {self.path}: it is damaged, or its text is not UTF-8") from None

    def _binary_words(self) -> list[str]:
        """KenLM ends its binary files with the words."""
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data[data.rfind(b"<unk>\0") :].decode().split("\0")

    def _rows(self) -> Iterator[list[bytes]]:
        """The fields of each line that has any. As in KenLM, only ASCII spaces part them."""
        with gzip.open(self.path, "rt", encoding="utf-8-sig") if self.is_gzipped else open_text(self.path) as lines:
            yield from filter(None, (line.encode().split() for line in lines))

    def _arpa_words(self) -> list[str]:
        rows = dropwhile(lambda row: row != [b"\\1-grams:"], self._rows())
        next(rows, None)
        return [row[1].decode() for row in takewhile(lambda row: len(row) > 1, rows)]

    def _tidy_lines(self) -> Iterator[bytes]:
        """With no preamble, tabs around the words, and a blank line before each heading only."""
        order = 0
        for row in dropwhile(lambda row: row != [b"\\data\\"], self._rows()):
            if row[0].startswith(b"\\"):
                heading = re.fullmatch(rb"\\(\d+)-grams:", row[0])
                order = int(heading[1]) if heading else 0
                yield b"\n" + row[0] + b"\n"
                if row[0] == b"\\end\\":
                    return
            elif order:
                yield b"\t".join([row[0], b" ".join(row[1 : order + 1]), *row[order + 1 :]]) + b"\n"
            else:  # a count, such as "ngram 1=52"
                yield row[0] + b" " + b"".join(row[1:]) + b"\n"


@contextmanager
def _without_stderr() -> Iterator[None]:
    """KenLM writes advice and a progress bar straight to the process's standard error."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
