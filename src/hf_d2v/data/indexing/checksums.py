"""Checksums of 64 bits, by which content is recognised under other names. Run folders keep them."""

import hashlib
import unicodedata
from typing import BinaryIO

import xxhash


def text_checksum(*texts: str) -> int:
    """Of a text or a pair of texts, whatever their letter case, spacing or Unicode form."""
    joined = "\n".join([" ".join(unicodedata.normalize("NFC", text).casefold().split()) for text in texts])
    return xxhash.xxh3_64_intdigest(joined.encode(errors="surrogatepass"))


def file_checksum(file: BinaryIO) -> int:
    """Of all the bytes of an open file."""
    digest = xxhash.xxh3_64()
    while block := file.read(2**20):
        digest.update(block)
    return digest.intdigest()


class AudioChecksum:
    """Of audio as it is stored, without its tags. It is the start of an MD5, since FLAC files carry one."""

    def __init__(self) -> None:
        self._digest = hashlib.md5(usedforsecurity=False)

    def update(self, data: memoryview) -> None:
        self._digest.update(data)

    def value(self) -> int:
        return int.from_bytes(self._digest.digest()[:8])
