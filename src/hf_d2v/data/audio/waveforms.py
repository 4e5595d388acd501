"""Audio in any container, rate and channel count, as mono float32 at the model's rate."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np

from ...errors import BadInput
from ..cells import Measurement, Segment, explained, open_cell
from ..indexing.checksums import AudioChecksum
from . import decoding
from .blocks import Block, cut

SUFFIXES = {
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".sph", ".au", ".caf"),
    *(".flac", ".wv", ".ape", ".ogg", ".oga", ".opus", ".spx", ".mp3", ".mp2", ".aac", ".wma"),
    *(".m4a", ".m4b", ".mp4", ".3gp", ".3ga", ".webm", ".mka", ".amr", ".awb", ".gsm"),
    *(".m4r", ".qta", ".weba", ".mpga", ".ac3", ".voc", ".tta", ".shn"),
}
ARRAY_RATE = 16_000  # in Hz, of a bare array in a table
OPPOSED = -0.3  # the correlation below which a channel counts as wired the other way round


def load_audio(
    source: Any, sampling_rate: int = 16_000, start: float = 0, seconds: float | None = None, channel: int | None = None
) -> np.ndarray:
    """Decodes a recording to mono float32 samples, or raises a `UserError` with the reason why it cannot.

    Args:
        source: A path, a file's bytes, a cell of a `datasets` audio column, or a mono array at `sampling_rate`.
            An array of 8-, 16- or 32-bit integers is scaled to the range from -1 to 1.
        sampling_rate: The rate of the result, in Hz.
        start: Where to begin, in seconds.
        seconds: How much to decode. By default, all the rest.
        channel: The one channel to take, counted from 0. By default they are all mixed.
    """
    blocks = list(stream_audio(source, sampling_rate, start, seconds, channel))
    return blocks[0] if len(blocks) == 1 else np.concatenate([np.zeros(0, np.float32), *blocks])


def stream_audio(
    source: Any, sampling_rate: int, start: float = 0, seconds: float | None = None, channel: int | None = None
) -> Iterator[np.ndarray]:
    """The same samples as `load_audio`, a block at a time, so that memory does not grow with the recording."""
    wanted = Segment(source, start, math.inf if seconds is None else seconds, channel).flattened()
    with explained(wanted, "audio"):
        if not (wanted.start >= 0 and wanted.seconds >= 0):
            raise BadInput("the start and the length to read cannot be negative")
        for rate, blocks in groupby(_blocks(wanted, sampling_rate), lambda block: block.rate):
            mono = _mono((_as_float(block.samples) for block in blocks), wanted.channel)
            yield from mono if rate == sampling_rate else _resampled(mono, rate, sampling_rate)


def measure_audio(source: Any) -> Measurement:
    """The decoded length, stored format and checksum of a cell of a table."""
    with explained(source, "audio"):
        array = _as_array(source, ARRAY_RATE)
        if array is None:
            with open_cell(source, "audio") as file:
                return decoding.measure(file)
        samples = np.ascontiguousarray(_as_float(array.samples))
        checksum = AudioChecksum()
        checksum.update(samples.data)
        return Measurement(checksum.value(), array.seconds, array.rate, len(samples), True)


def check_channel(channel: int, count: int) -> None:
    if not 0 <= channel < count:
        raise BadInput(f"it has no channel {channel}, since it has {count} and they are counted from 0")


def change_speed(samples: np.ndarray, speed: float) -> np.ndarray:
    import soxr

    return soxr.resample(samples, speed, 1, "QQ")


def standardise(samples: np.ndarray) -> np.ndarray:
    return (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7) if len(samples) else samples


def _blocks(wanted: Segment, array_rate: int) -> Iterator[Block]:
    array = _as_array(wanted.source, array_rate)
    if array is not None:
        yield from cut([array], wanted.start, wanted.seconds)
        return
    with open_cell(wanted.source, "audio") as file:
        yield from decoding.decode(file, wanted.start, wanted.seconds, wanted.seekable)


def _as_array(source: Any, rate: int) -> Block | None:
    """The samples of a source that is decoded already, or None for a file. A bare array is taken to be at `rate`."""
    if hasattr(source, "get_all_samples"):  # what `datasets` gives where torchcodec is installed
        decoded = source.get_all_samples()
        return Block(np.asarray(decoded.data), decoded.sample_rate)
    if isinstance(source, Mapping) and source.get("array") is not None:
        source, rate = source["array"], source.get("sampling_rate") or 0
        if rate <= 0:
            raise BadInput("its array has no sampling_rate")
    elif isinstance(source, str | bytes) or not (isinstance(source, list) or hasattr(source, "__array__")):
        return None
    samples = np.asarray(source)
    if samples.ndim != 1:
        raise BadInput(f"an array must be mono, not of shape {list(samples.shape)}")
    return Block(samples[None], rate)


def _as_float(samples: np.ndarray) -> np.ndarray:
    """Integers are scaled by the range of their type, in which unsigned ones have their silence in the middle."""
    kind, bits = samples.dtype.kind, 8 * samples.dtype.itemsize
    if kind in "iu" and bits <= 32:
        scaled = samples.astype(np.float32, order="C")
        scaled *= 2.0 ** (1 - bits)
        return scaled - 1 if kind == "u" else scaled
    if kind in "iu" and np.abs(samples).max(initial=0) > 1:
        raise BadInput("its samples are whole numbers of unknown range; give them as int16, int32 or floats")
    if kind not in "iuf" or not np.isfinite(samples).all():
        raise BadInput("its samples are not all finite numbers")
    return np.require(samples, np.float32, ["C_CONTIGUOUS", "WRITEABLE"])


def _mono(blocks: Iterable[np.ndarray], channel: int | None) -> Iterator[np.ndarray]:
    """One channel, or the mean of all. A channel that would cancel those before it is inverted first."""
    signs: dict[int, int] = {}  # of each channel; kept from block to block, so that a pause does not turn it back
    for block in blocks:
        if channel is not None:
            check_channel(channel, len(block))
            yield block[channel]
            continue
        total = block[0]
        for index in range(1, len(block)):
            if signs.setdefault(index, 1) * _correlation(total, block[index]) < OPPOSED:
                signs[index] *= -1
            total = total + block[index] if signs[index] > 0 else total - block[index]
        yield total / len(block) if len(block) > 1 else total


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's, or 0 if either is silent."""
    first, second = first - first.mean(), second - second.mean()
    scale = math.sqrt(float(np.square(first).sum()) * float(np.square(second).sum()))
    return float((first * second).sum()) / scale if scale else 0.0


def _resampled(blocks: Iterable[np.ndarray], rate: int, new_rate: int) -> Iterator[np.ndarray]:
    import soxr

    resampler = soxr.ResampleStream(rate, new_rate, 1)
    for block in blocks:
        yield resampler.resample_chunk(block)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
