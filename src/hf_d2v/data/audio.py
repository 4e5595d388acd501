"""Audio in any container, rate and channel count, as mono float32 at the model's rate."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from ..errors import BadInput
from .cells import Segment, explained, open_cell

SUFFIXES = {
    *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".sph", ".au", ".caf", ".w64"),
    *(".m4a", ".mp4", ".aac", ".webm", ".wma", ".amr"),
}
BLOCK = 2**20  # samples decoded at once
MAX_HOURS = 48  # of one recording
Blocks = Iterator[tuple[np.ndarray, int]]  # `[samples, channels]` and their rate


def load_audio(
    source: Any, sampling_rate: int = 16_000, start: float = 0, seconds: float | None = None, channel: int | None = None
) -> np.ndarray:
    """Decodes `source`, or `seconds` of it from `start`.

    `source` is a path, a file's bytes, a mono array at `sampling_rate`, or a cell of a `datasets` audio column.
    """
    blocks = list(stream_audio(source, sampling_rate, start, seconds, channel))
    return blocks[0] if len(blocks) == 1 else np.concatenate([np.zeros(0, np.float32), *blocks])


def stream_audio(
    source: Any, sampling_rate: int, start: float = 0, seconds: float | None = None, channel: int | None = None
) -> Iterator[np.ndarray]:
    """The same samples a block at a time, so that memory does not grow with the recording."""
    seconds = math.inf if seconds is None else seconds
    if isinstance(source, Segment):
        channel = source.channel if channel is None else channel
        source, start, seconds = source.source, source.start + start, min(seconds, source.seconds - start)
    if isinstance(source, np.ndarray | list):
        source = {"array": source, "sampling_rate": sampling_rate}
    elif hasattr(source, "get_all_samples"):  # what `datasets` gives where torchcodec is installed
        source = {name: source[name] for name in ("array", "sampling_rate")}
    resampler = None
    with explained(source, "audio"):
        for block, rate in _decode(source, start, seconds):
            if not np.isfinite(block).all():
                raise BadInput("its samples are not all finite numbers")
            block = block if channel is None else block[:, [channel]]
            mono = block.mean(1) if block.shape[1] > 1 else block[:, 0]
            if rate != sampling_rate:
                import soxr

                resampler = resampler or soxr.ResampleStream(rate, sampling_rate, 1)
            yield resampler.resample_chunk(mono) if resampler else mono
        if resampler:
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def duration(source: Any) -> float:
    """In seconds, from the header if that has it."""
    with explained(source, "audio"):
        if not _is_decoded(source) and (file := _open(source)) is not None:
            with file:
                return file.frames / file.samplerate
        return math.fsum(len(block) / rate for block, rate in _decode(source, 0, math.inf))


def stored_format(source: Any) -> tuple[int, int]:
    """Its own rate, and its count of channels."""
    with explained(source, "audio"):
        for block, rate in _decode(source, 0, 0.01):
            return rate, block.shape[1]
        raise BadInput("no samples")


def change_speed(samples: np.ndarray, speed: float) -> np.ndarray:
    import soxr

    return soxr.resample(samples, speed, 1, "QQ")


def standardise(samples: np.ndarray) -> np.ndarray:
    return (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7) if len(samples) else samples


def _is_decoded(source: Any) -> bool:
    return isinstance(source, Mapping) and source.get("array") is not None


def _open(source: Any) -> Any:
    """None for what libsndfile cannot read: other containers, and streams whose header has no length."""
    import soundfile

    try:
        file = soundfile.SoundFile(open_cell(source, "audio"))
    except soundfile.LibsndfileError:
        return None
    if file.frames >= 2**62:
        return file.close()
    _check_length(file.frames / file.samplerate)
    return file


def _check_length(seconds: float) -> None:
    if seconds > 3600 * MAX_HOURS:
        raise BadInput(f"it is longer than {MAX_HOURS} hours")


def _decode(source: Any, start: float, seconds: float) -> Blocks:
    if _is_decoded(source):
        samples = np.asarray(source["array"], dtype=np.float32)
        if samples.ndim != 1:
            raise BadInput(f"an array must be mono, not of shape {list(samples.shape)}")
        return _cut(iter([(samples[:, None], source["sampling_rate"])]), start, seconds)
    if (file := _open(source)) is None:
        return _decode_with_ffmpeg(open_cell(source, "audio"), start, seconds)
    return _decode_with_soundfile(file, start, seconds)


def _cut(blocks: Blocks, start: float, seconds: float) -> Blocks:
    position = 0
    for block, rate in blocks:
        first = round(start * rate) - position
        last = first + round(min(seconds * rate, 2**62))
        if last <= 0:
            return
        if first < len(block):
            yield block[max(0, first) : last], rate
        position += len(block)


def _decode_with_soundfile(file: Any, start: float, seconds: float) -> Blocks:
    with file:
        try:
            if start:
                file.seek(round(start * file.samplerate))
            wanted = round(min(seconds * file.samplerate, file.frames))
            while wanted > 0 and len(block := file.read(min(wanted, BLOCK), dtype="float32", always_2d=True)):
                wanted -= len(block)
                yield block, file.samplerate
        except RuntimeError:
            raise BadInput("the file is damaged") from None


def _decode_with_ffmpeg(file: Any, start: float, seconds: float) -> Blocks:
    import av

    try:
        with av.open(file, "r") as container:
            stream, to_float = container.streams.audio[0], av.AudioResampler("fltp", frame_size=2**16)
            _check_length((container.duration or 0) / av.time_base)
            frames: Any = container.decode(stream)
            if start > 2 and stream.time_base and (zero := next(frames).pts) is not None:
                container.seek(zero + int((start - 1) / stream.time_base), stream=stream)  # decoders need a run-up
                first = next(frames := container.decode(stream))
                frames, start = chain([first], frames), start - float((first.pts - zero) * stream.time_base)
            floats = (out for frame in chain(frames, [None]) for out in to_float.resample(frame))
            yield from _cut(((out.to_ndarray().T, out.sample_rate) for out in floats), start, seconds)
    except BadInput:
        raise
    except (av.FFmpegError, IndexError, ValueError, StopIteration):
        raise BadInput("the file is damaged or is not audio") from None
