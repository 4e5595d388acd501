"""Measures and decodes audio files. The plain samples of a WAV file are read as they lie; FFmpeg decodes the rest."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from typing import BinaryIO, TypeVar

from ..cells import Measurement
from ..indexing.checksums import AudioChecksum
from . import wav
from .blocks import Block, cut

RUN_UP_SECONDS = 1  # decoded before a span, since a decoder takes a moment to settle
Result = TypeVar("Result")


def decode(file: BinaryIO, start: float, seconds: float, seekable: bool | None = None) -> Iterator[Block]:
    """That stretch of the file. If its measurement has not told whether it is `seekable`, it is scanned first."""
    header = wav.read_header(file)
    if header and header.dtype:
        yield from wav.read_blocks(file, header, start, seconds)
        return
    blocks = _decode_with_ffmpeg(file, header, start, seconds, seekable)
    while block := _heeding_ctrl_c(lambda: next(blocks, None)):
        yield block


def measure(file: BinaryIO) -> Measurement:
    """Reads the whole file, and decodes it unless its header and its packets settle its length."""
    header = wav.read_header(file)
    if header and header.dtype:
        checksum = AudioChecksum()
        for block in wav.read_blocks(file, header):
            checksum.update(block.samples.T.data)
        return Measurement(checksum.value(), header.length / header.rate, header.rate, header.channels, True)
    return _heeding_ctrl_c(lambda: _measure_with_ffmpeg(file, header))


def _decode_with_ffmpeg(
    file: BinaryIO, header: wav.WavHeader | None, start: float, seconds: float, seekable: bool | None
) -> Iterator[Block]:
    from .ffmpeg import open_track

    if start <= 2 * RUN_UP_SECONDS:
        seekable = False
    elif seekable is None:
        with open_track(file, header) as track:
            seekable = track.scan().seekable
    with open_track(file, header) as track:
        position, blocks = track.blocks_from(start - RUN_UP_SECONDS) if seekable else (0, track.blocks())
        yield from cut(blocks, start - position, seconds)


def _measure_with_ffmpeg(file: BinaryIO, header: wav.WavHeader | None) -> Measurement:
    from .ffmpeg import open_track

    with open_track(file, header) as track:
        rate, channels = track.original_rate, track.decoder.channels
        scan = track.scan()
    seconds = scan.seconds
    if seconds is None:
        with open_track(file, header) as track:
            seconds = math.fsum(block.seconds for block in track.blocks())
    return Measurement(scan.checksum, seconds, rate, channels, scan.seekable)


def _heeding_ctrl_c(work: Callable[[], Result]) -> Result:
    """Calls `work`. PyAV drops a `KeyboardInterrupt` that comes just at the end of a file, so it is raised again."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return work()
    was_pressed = False

    def interrupt(*_: object) -> None:
        nonlocal was_pressed
        was_pressed = True
        signal.signal(signal.SIGINT, signal.default_int_handler)  # in case this breaks off the `finally` below
        raise KeyboardInterrupt

    try:
        signal.signal(signal.SIGINT, interrupt)
        return work()
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if was_pressed:
            raise KeyboardInterrupt from None
