"""Audio in any container, rate and channel count, as mono float32 at the model's rate."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..errors import UserError

SUFFIXES = {
    *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".sph", ".au", ".caf", ".w64"),
    *(".m4a", ".mp4", ".aac", ".webm", ".wma", ".amr"),
}


class BadAudio(UserError):
    def __init__(self, message: str, reason: str | None = None) -> None:
        super().__init__(message)
        self.reason = reason or message


def load_audio(source: Any, sampling_rate: int = 16_000, start: float = 0, seconds: float | None = None) -> np.ndarray:
    """Decodes `source`, or `seconds` of it from `start`.

    `source` is a path, a file's bytes, a mono array at `sampling_rate`, or a cell of a `datasets` audio column.
    """
    if isinstance(source, np.ndarray | list):
        source = {"array": source, "sampling_rate": sampling_rate}
    elif hasattr(source, "get_all_samples"):  # what `datasets` gives where torchcodec is installed
        source = {name: source[name] for name in ("array", "sampling_rate")}
    with _explained(source):
        samples, rate = _decode(source, start, seconds)
        if not np.isfinite(samples).all():
            raise BadAudio("its samples are not all finite numbers")
    return resample(samples.mean(1) if samples.shape[1] > 1 else samples[:, 0], rate, sampling_rate)


def duration(source: Any) -> float:
    """In seconds, from the header if that has it."""
    with _explained(source):
        if not _is_decoded(source) and (file := _open(source)) is not None:
            with file:
                return file.frames / file.samplerate
        samples, rate = _decode(source, 0, None)
        return len(samples) / rate


def resample(samples: np.ndarray, rate: float, new_rate: float, quality: str = "HQ") -> np.ndarray:
    if rate == new_rate:
        return samples
    import soxr

    return soxr.resample(samples, rate, new_rate, quality)


@contextmanager
def _explained(source: Any) -> Iterator[None]:
    name = source.get("path") if isinstance(source, Mapping) else source
    try:
        yield
    except (OSError, BadAudio) as error:
        reason = error.reason if isinstance(error, BadAudio) else str(error.strerror).lower()
        raise BadAudio(f"{name if isinstance(name, str | os.PathLike) else 'audio'}: {reason}", reason) from None


def _is_decoded(source: Any) -> bool:
    return isinstance(source, Mapping) and source.get("array") is not None


def _file(source: Any) -> Any:
    if isinstance(source, Mapping):
        source = source.get("bytes") or source.get("path")
    if not source or not isinstance(source, bytes | str | os.PathLike):
        raise BadAudio("no audio is given")
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if os.path.getsize(source) == 0:
        raise BadAudio("the file is empty")
    # Absolute, so that FFmpeg cannot take a file's name for a URL.
    return os.path.abspath(source)


def _open(source: Any) -> Any:
    """None for what libsndfile cannot read: other containers, and streams whose header has no length."""
    import soundfile

    try:
        file = soundfile.SoundFile(_file(source))
    except soundfile.LibsndfileError:
        return None
    return file if file.frames < 2**62 else file.close()


def _decode(source: Any, start: float, seconds: float | None) -> tuple[np.ndarray, int]:
    """`[samples, channels]` and their rate."""
    if _is_decoded(source):
        samples, rate = np.asarray(source["array"], dtype=np.float32), source["sampling_rate"]
        if samples.ndim != 1:
            raise BadAudio(f"an array must be mono, not of shape {list(samples.shape)}")
        samples = samples[:, None]
    elif (file := _open(source)) is None:
        samples, rate = _decode_with_ffmpeg(_file(source))
    else:
        with file:
            try:
                if start:
                    file.seek(round(start * file.samplerate))
                count = file.frames if seconds is None else round(seconds * file.samplerate)
                return file.read(count, dtype="float32", always_2d=True), file.samplerate
            except RuntimeError:
                raise BadAudio("the file is damaged") from None
    return samples[round(start * rate) :][: None if seconds is None else round(seconds * rate)], rate


def _decode_with_ffmpeg(file: Any) -> tuple[np.ndarray, int]:
    import av

    try:
        with av.open(file, "r") as container:
            stream, to_float = container.streams.audio[0], av.AudioResampler("fltp")
            frames = [out.to_ndarray() for frame in container.decode(stream) for out in to_float.resample(frame)]
            return np.concatenate(frames, axis=1).T, stream.rate
    except (av.FFmpegError, IndexError, ValueError):
        raise BadAudio("the file is damaged or is not audio") from None
