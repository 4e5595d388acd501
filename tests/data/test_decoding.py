"""Audio is decoded whole, at the length that the index has, or is refused with the reason."""

import gc
import io
import signal
import struct
import time

import av
import numpy as np
import pytest
import soundfile
import torch
from helpers import SHARED, needs_shared, write_clip
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_d2v import UserError, check_data, load_audio, load_corpus
from hf_d2v.data.processors import make_feature_extractor
from hf_d2v.modalities.audio.inputs import pad_audio

RATE = 16_000


def sweep(seconds, rate=RATE):
    """A rising tone, so that no stretch of it is like another."""
    times = np.arange(round(seconds * rate)) / rate
    return 0.3 * np.sin(2 * np.pi * (200 + 20 * times) * times)


def saved(seconds, container, subtype=None, rate=RATE):
    soundfile.write(buffer := io.BytesIO(), sweep(seconds, rate), rate, subtype, format=container)
    return buffer.getvalue()


def encoded(seconds, container, codec, rate=RATE, tracks=1, **options):
    with av.open(buffer := io.BytesIO(), "w", format=container, options=options) as file:
        for stream in [file.add_stream(codec, rate=rate, layout="mono") for _ in range(tracks)]:
            if codec == "wmav2":
                stream.codec_context.bit_rate = 64_000  # it has no default
            frame = av.AudioFrame.from_ndarray(np.float32([sweep(seconds, rate)]), format="flt", layout="mono")
            frame.sample_rate, frame.pts = rate, 0
            file.mux(stream.encode(frame) + stream.encode(None))
    return buffer.getvalue()


def with_stated_size(wav, size):
    at = wav.index(b"data") + 4
    return b"RIFF" + struct.pack("<I", min(at + size, 2**32 - 1)) + wav[8:at] + struct.pack("<I", size) + wav[at + 4 :]


def without_caf_size(caf):
    at = caf.index(b"data") + 4
    return caf[:at] + struct.pack(">q", -1) + caf[at + 8 :]


def picture_tag():
    return b"ID3\x03\0\0\0\x01\0\0" + np.random.default_rng(0).bytes(2**14)


def without_first_frame(mp3):
    """That frame is where a variable-rate file states its length."""
    return mp3[mp3.index(mp3[:2], mp3.index(b"Xing")) :]


SIX_SECONDS = {
    "plain.mp3": lambda: saved(6, "MP3"),
    "no length.mp3": lambda: without_first_frame(saved(6, "MP3")),
    "joined.mp3": lambda: encoded(1, "mp3", "libmp3lame") + encoded(5, "mp3", "libmp3lame"),
    "joined with tags.mp3": lambda: saved(1, "MP3") + b"TAG" + bytes(125) + picture_tag() + saved(5, "MP3"),
    "two rates.mp3": lambda: saved(1, "MP3", rate=44_100) + saved(5, "MP3"),
    "padded.mp3": lambda: saved(6, "MP3") + bytes(5000),
    "plain.opus": lambda: saved(6, "OGG", "OPUS"),
    "chained.opus": lambda: saved(1, "OGG", "OPUS") + saved(5, "OGG", "OPUS"),
    "chained.ogg": lambda: saved(1, "OGG", "VORBIS") + saved(5, "OGG", "VORBIS"),
    "joined.flac": lambda: saved(1, "FLAC") + saved(5, "FLAC"),
    "plain.m4a": lambda: encoded(6, "ipod", "aac"),
    "no sizes.wav": lambda: with_stated_size(saved(6, "WAV"), 0),
    "old sizes.wav": lambda: with_stated_size(saved(6, "WAV"), 8000),
    "piped.wav": lambda: with_stated_size(saved(6, "WAV"), 0x7FFFF000),
    "no sizes 24.wav": lambda: with_stated_size(saved(6, "WAV", "PCM_24"), 0),
    "tagged.wav": lambda: saved(6, "WAV") + picture_tag(),
    "adpcm.wav": lambda: saved(6, "WAV", "IMA_ADPCM"),
    "no size.caf": lambda: without_caf_size(saved(6, "CAF")),
    "raw.gsm": lambda: saved(6, "RAW", "GSM610", 8000),
}


@pytest.mark.parametrize("name", SIX_SECONDS)
def test_a_file_is_decoded_whole_and_listed_at_that_length(name, tmp_path):
    (tmp_path / name).write_bytes(SIX_SECONDS[name]())
    whole = load_audio(tmp_path / name)
    assert 5.99 < len(whole) / RATE < 6.25  # a lossy part keeps its padding
    assert [clip.size for clip in load_corpus(tmp_path).items] == [pytest.approx(len(whole) / RATE, abs=1e-4)]
    assert np.corrcoef(load_audio(tmp_path / name, start=4, seconds=1), whole[4 * RATE : 5 * RATE])[0, 1] > 0.99


@pytest.mark.parametrize("kind", ["OGG VORBIS", "OGG OPUS", "MP3", "FLAC"])
@pytest.mark.parametrize("seconds", [0.02, 0.59, 3.1])
def test_an_encoders_padding_is_left_out(kind, seconds):
    assert len(load_audio(saved(seconds, *kind.split()))) == round(seconds * RATE)


@pytest.mark.parametrize("codec", ["ULAW", "GSM610", "G721_32"])
def test_spans_of_a_telephone_recording(codec, tmp_path):
    (tmp_path / "call.wav").write_bytes(saved(9, "WAV", codec, 8000))
    (tmp_path / "turns.csv").write_text("file,start,end\ncall.wav,0,3\ncall.wav,3,6\ncall.wav,6,9")
    corpus = load_corpus(tmp_path / "turns.csv")
    heard = np.concatenate([load_audio(corpus.input(clip), 8000) for clip in corpus.items])
    assert np.corrcoef(heard, sweep(9, 8000))[0, 1] > 0.95


@pytest.mark.parametrize(
    "kind", ["WAV", "WAV PCM_24", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC", "MP3", "OGG OPUS", "OGG VORBIS"]
)
def test_a_file_that_was_cut_short_is_named(kind, tmp_path):
    content = saved(8, *kind.split())
    (tmp_path / "half.wav").write_bytes(content[: len(content) * 3 // 4])
    with pytest.raises(UserError, match=r"half.wav: the file is damaged"):
        load_audio(tmp_path / "half.wav")
    found = check_data(tmp_path)
    assert (found["usable"], len(found["unusable"])) == (0, 1)


@pytest.mark.parametrize("kind", ["FLAC", "MP3", "OGG OPUS"])
@pytest.mark.parametrize("filling", [b"\0", b"U"])
def test_a_hole_in_a_file_is_not_passed_over(kind, filling):
    content = saved(8, *kind.split())
    with pytest.raises(UserError, match="damaged"):
        load_audio(content[: len(content) // 2] + 1000 * filling + content[len(content) // 2 + 1000 :])


@pytest.mark.parametrize("kind", ["WAV", "W64", "AIFF", "NIST", "ipod aac", "asf wmav2"])
def test_joined_files_that_would_give_only_their_first_part_are_refused(kind, tmp_path):
    part = saved(3, kind) if kind.isupper() else encoded(3, *kind.split())
    assert len(load_audio(part)) / RATE == pytest.approx(3, abs=0.1)
    (tmp_path / "both.wav").write_bytes(2 * part)
    with pytest.raises(UserError, match="several files joined"):
        load_audio(tmp_path / "both.wav")
    assert ["joined" in skip.reason for skip in load_corpus(tmp_path).skipped] == [True]


def test_a_big_endian_wav_is_not_read_as_noise():
    def big_endian(subtype):
        soundfile.write(buffer := io.BytesIO(), sweep(1), RATE, subtype, "BIG", "WAV")
        return buffer.getvalue()

    for subtype in ("PCM_16", "FLOAT"):
        np.testing.assert_allclose(load_audio(big_endian(subtype)), sweep(1), atol=1e-4)
    with pytest.raises(UserError, match="big-endian"):
        load_audio(big_endian("PCM_24"))


def test_what_would_be_read_only_in_part_is_refused():
    wma = encoded(3, "asf", "wmav2")
    with pytest.raises(UserError, match="cut short"):
        load_audio(wma[: len(wma) // 2])
    with pytest.raises(UserError, match="several audio tracks"):
        load_audio(encoded(1, "matroska", "flac", tracks=2))


def test_a_playlist_does_not_lead_to_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "private.wav")
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile private.wav\n")
    with pytest.raises(UserError, match="not audio"):
        load_audio("list.wav")


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(["WAV", "FLAC", "MP3", "AIFF"]), st.integers(0, 90), st.binary(min_size=1, max_size=4))
def test_a_damaged_header_gives_samples_or_a_reason(container, at, damage):
    content = saved(0.05, container)
    try:
        assert np.isfinite(load_audio(content[:at] + damage + content[at + len(damage) :], seconds=1)).all()
    except UserError as error:
        assert str(error).startswith("audio: ")


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
@pytest.mark.parametrize("container", ["WAV", "WAVEX"])
def test_wav_samples_are_those_of_libsndfile(container, subtype):
    content = saved(5, container, subtype)
    np.testing.assert_allclose(load_audio(content), soundfile.read(io.BytesIO(content))[0], atol=1e-7)


@pytest.mark.parametrize(("dtype", "scale", "zero"), [("int16", 2**15, 0), ("int32", 2**31, 0), ("uint8", 128, 128)])
def test_integer_arrays_are_scaled(dtype, scale, zero):
    array = np.round(sweep(1) * scale + zero).astype(dtype)
    for source in (array, {"array": array, "sampling_rate": RATE}):
        np.testing.assert_allclose(load_audio(source), sweep(1), atol=max(1 / scale, 1e-7))


def test_integers_of_unknown_range_are_refused():
    with pytest.raises(UserError, match="int16"):
        load_audio([0, 9000, -9000])


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.8), (1, 1), (0, 1), (1, -1, 1, -1)])
def test_mixing_never_cancels_the_sound(gains, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.outer(sweep(10), gains) + 0.1, RATE, "FLOAT")
    mix = load_audio(tmp_path / "a.wav")
    np.testing.assert_allclose(mix - mix[0], np.abs(gains).mean() * sweep(10), atol=1e-6)


@pytest.fixture
def call(tmp_path):
    """The two sides of `call.wav`."""
    sides = np.random.default_rng(0).uniform(-0.5, 0.5, (2, RATE)).astype("float32")
    soundfile.write(tmp_path / "call.wav", sides.T, RATE, "FLOAT")
    return sides


def test_a_channel_can_be_chosen_for_all_recordings(call, tmp_path):
    assert np.array_equal(load_audio(tmp_path / "call.wav"), call.mean(0))
    assert np.array_equal(load_audio(tmp_path / "call.wav", channel=1), call[1])
    corpus = load_corpus(tmp_path, channel=1)
    assert np.array_equal(load_audio(corpus.input(corpus.items[0])), call[1])
    assert "no channel 2" in check_data(tmp_path, channel=2)["unusable"][0]["reason"]


@pytest.mark.parametrize("names", ["0 1", "1 2", "A B", "left Right", "0.0 1.0"])
def test_each_row_gets_its_own_channel(names, call, tmp_path):
    rows = [f"call.wav,0.25,0.5,{name},said on {name}" for name in names.split()]
    (tmp_path / "turns.csv").write_text("\n".join(["file,start,end,Channel,text", *rows]))
    corpus = load_corpus(tmp_path / "turns.csv")
    assert np.array_equal([load_audio(corpus.input(clip)) for clip in corpus.items], call[:, 4000:8000])


def test_a_channel_column_may_mean_something_else(call, tmp_path):
    write_clip(tmp_path / "mono.wav")
    for row in ("call.wav,Radio 4", "mono.wav,3"):
        (tmp_path / "clips.csv").write_text(f"file,channel\n{row}")
        assert [clip.channel for clip in load_corpus(tmp_path / "clips.csv").items] == [None]


def test_rows_whose_channel_is_not_understood_are_not_mixed(call, tmp_path):
    (tmp_path / "turns.csv").write_text("file,start,end,channel\ncall.wav,0,0.5,agent\ncall.wav,0.5,1,caller")
    assert [skip.reason[:27] for skip in load_corpus(tmp_path / "turns.csv").skipped] == [
        "its channel is not a number"
    ] * 2


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@pytest.mark.parametrize("kind", ["OGG OPUS", "FLAC"])
def test_ctrl_c_stops_the_decoding_of_embedded_audio(kind):
    content = saved(0.5, *kind.split())
    load_audio(content)
    earlier = {
        signal.SIGINT: signal.signal(signal.SIGINT, signal.default_int_handler),
        signal.SIGALRM: signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT)),
    }
    gc.disable()  # Python itself drops an interrupt that comes during a collection's callbacks
    try:
        for attempt in range(200):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.0005 + 0.00001 * attempt)
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    load_audio(content)
                time.sleep(5)  # until the signal arrives
    finally:
        gc.enable()
        for number, handler in earlier.items():
            signal.signal(number, handler)


def test_any_rate_and_channel_count_give_the_same_sound(tmp_path):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    soundfile.write(tmp_path / "a.wav", np.stack([0 * tone(48_000), 2 * tone(48_000)], 1), 48_000, "FLOAT")
    np.testing.assert_allclose(load_audio(tmp_path / "a.wav")[200:-200], tone(16_000)[200:-200], atol=1e-3)


def test_batches_are_what_the_saved_extractor_gives():
    clips = [np.random.default_rng(n).normal(0.1, 0.01, n).astype("float32") for n in (500, 900)]
    stock = make_feature_extractor(16_000)(clips, sampling_rate=16_000, padding=True)
    for name, value in pad_audio(clips).items():
        np.testing.assert_allclose(value[:, :900], np.stack(stock[name]), atol=1e-5)


@needs_shared
def test_every_real_format_decodes_to_the_same_speech():
    def loudness(samples):
        return np.sqrt(np.square(samples[:67_200]).reshape(-1, 3200).mean(1))

    corpus = load_corpus(SHARED / "data/formats/audio")
    original = loudness(load_audio(SHARED / "data/formats/audio/original_16k.flac"))
    assert len(corpus) == 18
    for clip in corpus.items:
        assert clip.size == pytest.approx(4.275, abs=0.1)
        assert np.corrcoef(loudness(load_audio(corpus.input(clip))), original)[0, 1] > 0.95, clip.name


@needs_shared
def test_a_stretch_of_any_format_is_that_stretch_of_the_whole():
    for path in (SHARED / "data/formats/audio").iterdir():
        part, whole = load_audio(path, start=2.25, seconds=1), load_audio(path)
        assert len(part) == 16_000
        # WebM keeps its times in milliseconds.
        assert max(np.corrcoef(part, whole[at : at + 16_000])[0, 1] for at in range(35_984, 36_017)) > 0.98, path.name


def test_a_flac_stream_with_no_length(tmp_path):
    data = bytearray(write_clip(tmp_path / "a.flac").read_bytes())
    data[22:26] = bytes(4)
    (tmp_path / "a.flac").write_bytes(data)
    assert load_corpus(tmp_path).items[0].size == 1


def test_a_tensor_is_an_array_and_a_numpy_string_is_a_path(tmp_path):
    write_clip(tmp_path / "a.wav")
    samples = load_audio(np.str_(tmp_path / "a.wav"))
    np.testing.assert_array_equal(load_audio(torch.from_numpy(samples)), samples)
    with pytest.raises(UserError, match="a tuple is not a path"):
        load_audio((samples, RATE))
