"""Checksums of 64 bits, by which texts and images are recognised under other names. Run folders keep them."""

import unicodedata
from typing import BinaryIO

import xxhash


def text_checksum(*texts: str) -> int:
    """Of a text or a pair of texts, whatever their letter case, spacing or Unicode form."""
    words = (unicodedata.normalize("NFC", text).casefold().split() for text in texts)
    joined = "\n".join(" ".join(each) for each in words)
    return xxhash.xxh3_64_intdigest(joined.encode(errors="surrogatepass"))


def file_checksum(file: BinaryIO) -> int:
    """Of all the bytes of an open file."""
    digest = xxhash.xxh3_64()
    while block := file.read(2**20):
        digest.update(block)
    return digest.intdigest()
