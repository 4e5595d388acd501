"""Which files of a recogniser's `language_model` folder are the model. Users keep other things there too."""

import gzip
import zlib
from pathlib import Path

from ..errors import UserError

SIDE_FILES = ("attrs.json", "unigrams.txt")  # the weights and the words, under the names that the Hub uses
_HEADER_BYTES = 2**16  # an ARPA file may begin with comments


def find_ngram_file(folder: Path) -> Path:
    """The one ARPA file, gzipped or not, or KenLM binary in `folder`, whatever its name."""
    found = [path for path in sorted(folder.glob("[!.]*")) if path.name not in SIDE_FILES and _is_ngram_file(path)]
    if len(found) != 1:
        raise UserError(f"{folder} must hold one language model, not {len(found)}")
    return found[0]


def language_model_files(folder: Path) -> list[Path]:
    """The n-gram file with its weights and words."""
    return [find_ngram_file(folder), *(folder / name for name in SIDE_FILES if (folder / name).is_file())]


def _is_ngram_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if header.startswith(b"\x1f\x8b"):
        try:
            with gzip.open(path) as unpacked:
                header = unpacked.read(_HEADER_BYTES)
        except (OSError, EOFError, zlib.error):
            return False
    return header.startswith(b"mmap lm") or (b"\\data\\" in header and b"\\1-grams:" in header)
