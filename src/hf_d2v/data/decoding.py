"""Measures and decodes audio files. The plain samples of a WAV file are read as they lie; FFmpeg decodes the rest."""

import math
from collections.abc import Iterator
from typing import BinaryIO

from . import wav
from .blocks import Block, cut
from .cells import Measurement
from .checksums import AudioChecksum

RUN_UP_SECONDS = 1  # decoded before a span, since a decoder takes a moment to settle


def decode(file: BinaryIO, start: float, seconds: float, seekable: bool | None = None) -> Iterator[Block]:
    """That stretch of the file. If its measurement has not told whether it is `seekable`, it is scanned first."""
    header = wav.read_header(file)
    if header and header.dtype:
        yield from wav.read_blocks(file, header, start, seconds)
        return
    from .ffmpeg import open_track

    if start <= 2 * RUN_UP_SECONDS:
        seekable = False
    elif seekable is None:
        with open_track(file, header) as track:
            seekable = track.scan().seekable
    with open_track(file, header) as track:
        position, blocks = track.blocks_from(start - RUN_UP_SECONDS) if seekable else (0, track.blocks())
        yield from cut(blocks, start - position, seconds)


def measure(file: BinaryIO) -> Measurement:
    """Reads the whole file, and decodes it unless its header and its packets settle its length."""
    header = wav.read_header(file)
    if header and header.dtype:
        checksum = AudioChecksum()
        for block in wav.read_blocks(file, header):
            checksum.update(block.samples.T.data)
        return Measurement(checksum.value(), header.length / header.rate, header.rate, header.channels, True)
    from .ffmpeg import open_track

    with open_track(file, header) as track:
        rate, channels = track.original_rate, track.decoder.channels
        scan = track.scan()
    seconds = scan.seconds
    if seconds is None:
        with open_track(file, header) as track:
            seconds = math.fsum(block.seconds for block in track.blocks())
    return Measurement(scan.checksum, seconds, rate, channels, scan.seekable)
