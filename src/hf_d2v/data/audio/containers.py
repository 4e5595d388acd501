"""What the bytes of an audio file show and FFmpeg does not report: that it was cut, or that another file follows it."""

import re
from typing import BinaryIO

MATROSKA, MP4 = "matroska,webm", "mov,mp4,m4a,3gp,3g2,mj2"  # as FFmpeg names them
# WMA files are in the ASF format, whose parts have names of 16 bytes.
ASF_HEADER = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
# How a file begins, in the formats of which FFmpeg reads only the first of several joined files, or misreads the rest.
BEGINNINGS = {
    MP4: re.compile(rb"ftyp(?<=\0\0\0.ftyp)", re.DOTALL),
    "asf": re.compile(re.escape(ASF_HEADER)),
    "aiff": re.compile(rb"FORM....AIF[FC]", re.DOTALL),
    "w64": re.compile(rb"riff\x2e\x91\xcf\x11\xa5\xd6"),
    "nistsphere": re.compile(rb"NIST_1A\n"),
}
BEGINNING_BYTES = 16  # the most that one of those matches
WINDOW = 2**16  # bytes; it holds any header that is looked at here, and any page of an Ogg file


def is_cut_short(file: BinaryIO, size: int) -> bool:
    """For Ogg and WMA, of which FFmpeg states only the length that is left."""
    head = _read(file, 0)
    if head.startswith(ASF_HEADER):
        properties = head.partition(ASF_PROPERTIES)[2]
        is_live = int.from_bytes(properties[72:73]) & 1  # it was written without knowing its size
        return not is_live and size < int.from_bytes(properties[24:32], "little")
    if head.startswith(b"OggS"):
        _, found, page = _read(file, max(0, size - WINDOW)).rpartition(b"OggS\0")
        # After those five bytes, the 22nd is the number of segments, whose sizes come next.
        segments = int.from_bytes(page[21:22])
        return bool(found) and len(page) < 22 + segments + sum(page[22 : 22 + segments])
    return False


def is_joined(file: BinaryIO, size: int, container: str) -> bool:
    """Whether another file begins inside this one, if it is of one of the `BEGINNINGS`' formats."""
    if container not in BEGINNINGS:
        return False
    starts = range(BEGINNING_BYTES, size, WINDOW - BEGINNING_BYTES)
    return any(BEGINNINGS[container].search(_read(file, start)) for start in starts)


def is_open_ended_caf(file: BinaryIO) -> bool:
    """While it records, a program states the size of a CAF file's samples as -1, and it may leave it so."""
    return b"data" + 8 * b"\xff" in _read(file, 0)


def _read(file: BinaryIO, start: int) -> bytes:
    """One `WINDOW`. The file's position stays, since FFmpeg may be reading it."""
    position = file.tell()
    file.seek(start)
    data = file.read(WINDOW)
    file.seek(position)
    return data
