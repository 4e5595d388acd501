"""Reads an audio file with FFmpeg's libraries, and notices where they would pass over a loss in silence."""

import io
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from typing import Any, BinaryIO, NamedTuple

import av
import av.container

from ...errors import BadInput
from ..indexing.checksums import AudioChecksum
from . import containers, wav
from .blocks import BLOCK_SIZE, CUT_SHORT, JOINED, UNREADABLE, Block, check_limits, cut
from .containers import MATROSKA, MP4

# By a file's first bytes. Trying every format takes as long as decoding a short clip.
DEMUXERS = {b"fLaC": "flac", b"OggS": "ogg"}
# The formats that state their length, and by how many seconds the samples may fall short of that.
LENGTH_TOLERANCES = {
    **dict.fromkeys(["flac", "aiff", "au", "nistsphere"], 0.01),
    **dict.fromkeys(["wav", "ogg", "mp3", MP4, MATROSKA], 0.2),
}
# The formats that are only a series of frames, and the bits of a frame's second and third byte that give its rate.
RATE_BITS = {"mp3": 0x180C, "aac": 0x003C}
MP3_PADDING = 2880  # the most samples that an encoder adds before and after the sound
VORBIS_FRAME = 4096  # samples, at most


class Scan(NamedTuple):
    """What the packets tell without being decoded."""

    checksum: int
    seconds: float | None  # as it will decode; None if only decoding can tell
    seekable: bool  # whether the timestamps can be trusted. They start again in files that were joined


@contextmanager
def open_track(file: BinaryIO, header: wav.WavHeader | None) -> Iterator["Track"]:
    """`file` must be one of Python's built-in file objects: a `read` written in Python would swallow Ctrl-C."""
    # A playlist may lead to no other file or address, and the slow search for DTS inside a WAV file is left out.
    options = {"protocol_whitelist": "none", "max_probe_packets": "1"}
    file.seek(0)
    demuxer = DEMUXERS.get(file.read(4))
    if header and header.tag == wav.G721:  # FFmpeg's WAV reader takes these codes in the wrong order, and gives noise
        file.seek(header.offset)
        file, demuxer = io.BytesIO(file.read(header.size)), "g726le"
        options |= {"code_size": "4", "sample_rate": str(header.rate)}
    elif header and not header.size_was_stated:
        options["ignore_length"] = "1"
    size = file.seek(0, os.SEEK_END)
    if containers.is_cut_short(file, size):
        raise BadInput(CUT_SHORT)
    file.seek(0)
    try:
        with av.open(file, "r", format=demuxer, container_options=options) as container:
            yield Track(container, file, size)
    except av.FFmpegError:
        raise BadInput(UNREADABLE) from None


class Track:
    """The audio of an open file. It can be read through once."""

    def __init__(self, container: av.container.InputContainer, file: BinaryIO, file_size: int) -> None:
        streams = [stream for stream in container.streams.audio if stream.codec_context is not None]
        if not streams:
            raise BadInput(UNREADABLE)
        if len(streams) > 1:
            raise BadInput("it has several audio tracks; save the one that you want as a file of its own")
        self.container, self.stream = container, streams[0]
        self.file, self.file_size = file, file_size
        self.format, self.decoder = container.format.name, self.stream.codec_context
        self.is_vorbis = self.format == "ogg" and self.decoder.name == "vorbis"
        if self.format == "flac":
            self.decoder.options = {"err_detect": "crccheck+explode"}
        self.time_base = self.stream.time_base or 0
        self.stated_seconds = float((self.stream.duration or 0) * self.time_base)  # 0 if it states none
        if not self.stated_seconds and len(container.streams) == 1:
            self.stated_seconds = (container.duration or 0) / 1e6
        check_limits(self.stated_seconds, self.decoder.sample_rate)

    @property
    def original_rate(self) -> int:
        """Opus always decodes at 48 kHz, and remembers the rate that it was made from."""
        remembered = self._codec_header(12, 16) if self.decoder.name == "opus" else b""
        return int.from_bytes(remembered, "little") or self.decoder.sample_rate

    def scan(self) -> Scan:
        checksum, rate_bits, rates = AudioChecksum(), RATE_BITS.get(self.format), set()
        ticks, first_pts, end_pts = 0, None, 0
        for packet in self._packets():
            if packet.size:
                content, duration = memoryview(packet), packet.duration or 0
                checksum.update(content)
                ticks += duration
                if rate_bits:
                    rates.add(int.from_bytes(content[1:3]) & rate_bits)
                    first_pts = packet.pts if first_pts is None else first_pts
                    end_pts = (packet.pts or 0) + duration
        self._refuse_joined_files()
        packet_seconds = float(ticks * self.time_base)
        seconds = self._confirmed_seconds(packet_seconds)
        if rate_bits:  # FFmpeg finds a time by counting frames, and counts tags and frames at other rates wrongly
            seekable = len(rates) == 1 and end_pts - (first_pts or 0) == ticks
        elif self.format == "ogg" or (self.format in ("flac", MATROSKA) and self.stated_seconds):
            seekable = abs(packet_seconds - self.stated_seconds) < 0.2
        else:
            seekable = not self.decoder.name.startswith(("adpcm", "g726"))  # FFmpeg only estimates where it lands
        # FLAC keeps the MD5 of its samples, so it can have the checksum of a WAV file with the same ones.
        flac_checksum = int.from_bytes(self._codec_header(18, 26)) if seconds and self.format == "flac" else 0
        return Scan(flac_checksum or checksum.value(), seconds, seekable)

    def blocks(self) -> Iterator[Block]:
        """All of it. Raises at the end if that was less than the file states."""
        seconds, blocks = 0.0, _in_blocks(self._frames())
        for block in _without_padding(blocks, self.stated_seconds) if self.is_vorbis else blocks:
            seconds += block.seconds
            check_limits(seconds, block.rate)
            yield block
        self._refuse_joined_files()
        if self.format == "mp3" and self.stated_seconds * (self.decoder.bit_rate or 0) / 8 < 1.01 * self.file_size:
            return  # all its bytes are there, and the length may be only FFmpeg's guess from them
        if seconds < self.stated_seconds - LENGTH_TOLERANCES.get(self.format, math.inf):
            raise BadInput(CUT_SHORT)

    def blocks_from(self, seconds: float) -> tuple[float, Iterator[Block]]:
        """Jumps to about that time. Returns the exact time that was reached, and the blocks from there on."""
        beginning = next(self._frames(), None)
        zero = (beginning.pts or 0) if beginning else 0
        self.container.seek(zero + int(seconds / self.time_base), stream=self.stream)
        frames = self._frames()
        first = next(frames, None)
        if first is None:
            return 0, iter(())
        if first.pts is None:
            raise BadInput("it has no timestamps, so a part of it cannot be found; save it as FLAC")
        return float((first.pts - zero) * self.time_base), _in_blocks(chain([first], frames))

    def _refuse_joined_files(self) -> None:
        if containers.is_joined(self.file, self.file_size, self.format):
            raise BadInput(JOINED)

    def _codec_header(self, start: int, end: int) -> bytes:
        return (self.decoder.extradata or b"")[start:end]

    def _confirmed_seconds(self, packet_seconds: float) -> float | None:
        """The decoded length, in the common formats where a header that agrees with the packets settles it."""
        rate = self.decoder.sample_rate
        stated = round(self.stated_seconds * rate)
        surplus = round(packet_seconds * rate) - stated
        if self.format == "mp3" and self.stream.start_time:  # its header names the encoder's delay and padding
            return stated / rate if 0 < surplus <= MP3_PADDING else None
        if surplus or not stated:
            return None
        if self.format == "ogg" and self.decoder.name == "opus":
            pre_skip = int.from_bytes(self._codec_header(10, 12), "little")
            return max(0, stated - pre_skip) / rate
        is_plain = self.decoder.name.startswith("pcm_") and self.format in LENGTH_TOLERANCES
        return stated / rate if is_plain or self.format == "flac" else None

    def _packets(self) -> Iterator[av.Packet]:
        packets = self.container.demux(self.stream)
        if self.is_vorbis:
            return map(_with_padding, packets)
        return _without_tags(packets) if self.format in RATE_BITS else packets

    def _frames(self) -> Iterator[av.AudioFrame]:
        """A packet that cannot be decoded is an error, unless it is the last of a lossy file: that is often padding."""
        failed = False
        for packet in self._packets():
            if failed and (packet.size or self.format == "flac"):
                raise BadInput("the file is damaged")
            # FFmpeg lowers the stated length of these formats to fit, and only marks the packet that ends early.
            if self.format in ("w64", "caf") and packet.is_corrupt and not containers.is_open_ended_caf(self.file):
                raise BadInput(CUT_SHORT)
            try:
                yield from self.stream.decode(packet)
            except av.InvalidDataError:
                failed = True


def _with_padding(packet: av.Packet) -> av.Packet:
    """FFmpeg misjudges the padding at the end of a Vorbis file that fits on one page, so it is told to leave it."""
    if packet.has_sidedata("skip_samples"):
        skips = packet.get_sidedata("skip_samples")  # four bytes for the start, then four for the end
        skips.update(bytes(skips)[:4].ljust(skips.data_size, b"\0"))
        packet.set_sidedata(skips)
    return packet


def _without_padding(blocks: Iterable[Block], stated_seconds: float) -> Iterator[Block]:
    """Ends at the stated length, unless more than a frame follows it, as in files that were joined."""
    position, doubtful = 0.0, []
    for block in blocks:
        doubtful.append(block)
        end = position + sum(each.seconds for each in doubtful)
        if not stated_seconds < end < stated_seconds + VORBIS_FRAME / block.rate:
            yield from doubtful
            position, doubtful = end, []
    yield from cut(doubtful, 0, stated_seconds - position)


def _without_tags(packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
    """Where MP3 files were joined, each one's tags lie among the frames. They may hold a whole picture."""
    tag_end = 0
    for packet in packets:
        if not packet.size:
            yield packet  # it flushes the decoder
        elif (packet.pos or 0) >= tag_end:
            size = _size_of_tags(bytes(packet))
            tag_end = (packet.pos or 0) + size
            if not size:
                yield packet


def _size_of_tags(data: bytes) -> int:
    """The bytes that the ID3 and APE tags at the start of `data` take up. They may reach beyond it."""
    size = 0
    while data.startswith((b"TAG", b"ID3", b"APETAGEX"), size):
        tag = data[size : size + 16]
        if tag.startswith(b"TAG"):
            size += 128
        elif tag.startswith(b"ID3"):  # its size has seven bits to a byte
            size += 10 + sum(byte << 7 * power for power, byte in enumerate(reversed(tag[6:10])))
        else:
            size += 32 + int.from_bytes(tag[12:], "little")
    return size


def _in_blocks(frames: Iterable[av.AudioFrame]) -> Iterator[Block]:
    """Files that were joined may change their rate or their channels on the way."""
    for _, alike in groupby(frames, lambda frame: (frame.sample_rate, frame.layout.name)):
        queue = av.AudioFifo()
        for frame in alike:
            frame.pts = None  # or the queue would insist that they follow on
            queue.write(frame)
            if queue.samples >= BLOCK_SIZE:
                yield _as_block(queue.read())
        if queue.samples:
            yield _as_block(queue.read())


def _as_block(frame: Any) -> Block:
    samples = frame.to_ndarray()
    return Block(samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T, frame.sample_rate)
