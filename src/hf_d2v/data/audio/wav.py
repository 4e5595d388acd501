"""Where the samples of a WAV file lie, by its header and its real size. Plain samples need no decoder."""

import math
import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from ...errors import BadInput
from .blocks import BLOCK_SIZE, CUT_SHORT, JOINED, Block, check_limits

PCM, FLOAT, G721, EXTENSIBLE = 0x1, 0x3, 0x40, 0xFFFE  # format tags
DTYPES = {(PCM, 8): "u1", (PCM, 16): "i2", (PCM, 32): "i4", (FLOAT, 32): "f4", (FLOAT, 64): "f8"}  # by tag and bits
BYTE_ORDERS = {b"RIFF": "<", b"RIFX": ">"}  # by a file's first bytes
# Programs that write to a pipe cannot know the size, and state one of about 2 or 4 GiB.
PLACEHOLDER_SIZES = (range(2**31 - 2**16, 2**31 + 1), range(2**32 - 2**16, 2**32))
HEADER_BYTES = 128  # some programs count the header among the samples
PADDING_BYTES = 4096  # and some fill the last block of the disk


class WavHeader(NamedTuple):
    tag: int
    channels: int
    rate: int
    frame_bytes: int  # of one sample of every channel
    dtype: str | None  # of plain samples; None if they need a decoder
    offset: int  # of the samples, in bytes
    size: int  # of the samples, in bytes
    size_was_stated: bool

    @property
    def length(self) -> int:
        """In samples, if they are plain."""
        return self.size // self.frame_bytes


def read_header(file: BinaryIO) -> WavHeader | None:
    """None if the file is of another format."""
    start = file.read(12)
    order = BYTE_ORDERS.get(start[:4])
    if not order or start[8:] != b"WAVE":
        return None
    description = b""
    try:
        name, size = struct.unpack(f"{order}4sI", file.read(8))
        while name != b"data":
            next_chunk = file.tell() + size + size % 2
            if name == b"fmt ":
                description = file.read(min(size, 40))
            file.seek(next_chunk)
            name, size = struct.unpack(f"{order}4sI", file.read(8))
        tag, channels, rate, _, frame_bytes, bits = struct.unpack_from(f"{order}HHIIHH", description)
        if tag == EXTENSIBLE:
            (tag,) = struct.unpack_from(f"{order}H", description, 24)
    except struct.error:
        raise BadInput("the file is damaged: its header is incomplete") from None
    if not channels or not rate:
        raise BadInput("the file is damaged: its header has no channels or no rate")

    dtype = None
    if (tag, bits) in DTYPES and 8 * frame_bytes == bits * channels:
        dtype = order + DTYPES[tag, bits]
    elif order == ">":  # FFmpeg would take its bytes in the wrong order, and give noise
        raise BadInput("it is a big-endian WAV file with 24-bit or compressed samples; save it as FLAC")
    offset = file.tell()
    (riff_size,) = struct.unpack_from(f"{order}I", start, 4)
    real_size = _real_size(file, offset, size, riff_end=8 + riff_size)
    return WavHeader(tag, channels, rate, frame_bytes, dtype, offset, real_size, real_size == size)


def _real_size(file: BinaryIO, offset: int, stated: int, riff_end: int) -> int:
    """A recorder that is stopped abruptly leaves the sizes at zero, or as they were when it last wrote them."""
    file_end = file.seek(0, os.SEEK_END)
    present = file_end - offset
    if stated > present + HEADER_BYTES and not any(stated in sizes for sizes in PLACEHOLDER_SIZES):
        raise BadInput(CUT_SHORT)
    if stated >= present:
        return present
    if stated and riff_end >= file_end:
        return stated  # what follows is metadata

    file.seek(max(riff_end, offset + stated))
    if b"RIFF" in file.read(5):
        raise BadInput(JOINED)
    file.seek(offset + stated + stated % 2)
    following = file.read(8)
    is_chunk = re.match(rb"[\w ]{4}", following) and int.from_bytes(following[4:], "little") < present - stated
    is_padding = stated and present - stated <= PADDING_BYTES
    return stated if is_chunk or is_padding or following.startswith((b"ID3", b"TAG")) else present


def read_blocks(file: BinaryIO, header: WavHeader, start: float = 0, seconds: float = math.inf) -> Iterator[Block]:
    """That stretch of a file with plain samples, in the file's own type."""
    check_limits(header.length / header.rate, header.rate)
    first = round(start * header.rate)
    last = min(header.length, first + round(min(seconds * header.rate, header.length)))
    for position in range(first, last, BLOCK_SIZE):
        file.seek(header.offset + position * header.frame_bytes)
        data = file.read(min(BLOCK_SIZE, last - position) * header.frame_bytes)
        yield Block(np.frombuffer(data, header.dtype).reshape(-1, header.channels).T, header.rate)
