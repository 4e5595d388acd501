"""Corpora as their makers lay them out, limits, and `check`."""

import json
import shutil
import struct
import tarfile

import numpy as np
import pyarrow.parquet
import pytest
import soundfile
import torch
from helpers import small_config, write_clip, write_shards
from hypothesis import given
from hypothesis import strategies as st

import hf_d2v
from hf_d2v import UserError, load_corpus
from hf_d2v.data.columns import Columns
from hf_d2v.data.corpus import Packed
from hf_d2v.data.items import Item
from hf_d2v.data.loading import list_rows
from hf_d2v.data.text import packing
from hf_d2v.modalities import MODALITIES
from hf_d2v.modalities.audio.windows import equal_windows
from hf_d2v.modalities.base import IndexOptions

CLIPS = [("19-198-0000", 1, "NA"), ("19-198-0001", 2, "HELLO THERE"), ("26-495-0000", 3, "007")]


def described(corpus):
    return [(item.size, item.text) for item in corpus.items]


@pytest.fixture
def librispeech(tmp_path):
    for name, seconds, text in CLIPS:
        speaker, chapter, _ = name.split("-")
        folder = write_clip(tmp_path / f"LibriSpeech/train-clean-100/{speaker}/{chapter}/{name}.flac", seconds).parent
        with (folder / f"{speaker}-{chapter}.trans.txt").open("a") as file:
            file.write(f"{name} {text}\n")
    write_clip(tmp_path / "LibriSpeech/dev-clean/1/2/1-2-0000.flac")
    for stray in ("README.TXT", "train-clean-100/.DS_Store", "train-clean-100/19/198/._19-198-0000.flac"):
        (tmp_path / "LibriSpeech" / stray).write_text("not audio")
    return tmp_path / "LibriSpeech"


def test_librispeech(librispeech):
    corpus = load_corpus(librispeech, transcribed=True)
    assert described(corpus) == [clip[1:] for clip in CLIPS] and not corpus.skipped
    assert [item.speaker for item in corpus.items] == ["19", "19", "26"]
    assert [item.speaker for item in load_corpus(librispeech.parent).items] == ["19", "19", "26"]  # and not dev-clean's
    write_clip(librispeech / "train-other-500/7/8/7-8-0000.flac")
    assert len(load_corpus(librispeech)) == 4 and len(load_corpus(librispeech, default_split="validation")) == 1


@pytest.mark.parametrize("labels", [".wrd", ".ltr"])
@pytest.mark.parametrize(("root", "end"), [("{}", "\n"), ("../LibriSpeech/train-clean-100", "\r\n"), ("/gone", "\n")])
def test_a_fairseq_manifest(labels, root, end, librispeech, tmp_path):
    audio, lists = librispeech / "train-clean-100", tmp_path / "lists"
    lists.mkdir()
    rows = [f"{name[:6].replace('-', '/')}/{name}.flac\t{16_000 * seconds}" for name, seconds, _ in CLIPS]
    (lists / "train.tsv").write_bytes(end.join([root.format(audio), *rows, ""]).encode("utf-8-sig"))
    (lists / "valid.tsv").write_text(f"{audio}\n{rows[0]}\n")
    options = {"data_dir": audio} if root == "/gone" else {}
    with pytest.raises(UserError, match=r"no train\.wrd"):
        load_corpus(lists, transcribed=True, **options)
    texts = [text if labels == ".wrd" else " ".join(text.replace(" ", "|") + "|") for *_, text in CLIPS]
    (lists / f"train{labels}").write_text("\n".join(texts) + "\n")
    for source in (lists, lists / "train.tsv"):
        assert described(load_corpus(source, transcribed=True, **options)) == [clip[1:] for clip in CLIPS]
    (lists / f"train{labels}").write_text("\n".join(texts[1:]) + "\n")
    with pytest.raises(UserError, match="one line for each of the 3 files"):
        load_corpus(lists, transcribed=True, **options)


def test_common_voice(tmp_path):
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\n"
    for name, seconds in [("a", 1), ("b", 2)]:
        write_clip(tmp_path / f"clips/{name}.mp3", seconds)
    first, second = 'x\ta.mp3\t1\t"So," she said\t2\n', "y\tb.mp3\t2\tnull\t2\n"
    for name, rows in {"train": first, "dev": second, "test": second, "validated": first + second, "other": ""}.items():
        (tmp_path / f"{name}.tsv").write_text(header + rows)
    assert described(load_corpus(tmp_path, transcribed=True)) == [(1, '"So," she said')]
    assert described(load_corpus(tmp_path / "test.tsv")) == [(2, "null")]
    assert len(load_corpus(tmp_path, split="validated")) == 2


def test_webdataset(four_clips, tmp_path):
    shards = write_shards(four_clips, tmp_path / "shards", 1, "tar")
    expected, got = (load_corpus(source, transcribed=True) for source in (four_clips, shards))
    assert [item[2:] for item in got.items] == [item[2:] for item in expected.items]
    assert np.array_equal(*(hf_d2v.load_audio(corpus.input(corpus.items[3])) for corpus in (expected, got)))
    shutil.copyfile(write_shards(four_clips, tmp_path / "fewer", 2, "tar") / "train-0.tar", shards / "train-0.tar")
    assert len(load_corpus(shards)) == 2


def test_each_column_has_its_own_lengths_and_paths_may_be_in_structs(tmp_path):
    short, long = (write_clip(tmp_path / f"{seconds}.wav", seconds) for seconds in (1, 5))
    row = {name: {"bytes": path.read_bytes(), "path": None} for name, path in {"a": short, "b": long}.items()}
    row |= {"c": {"bytes": None, "path": "5.wav"}, "d": {"path": "5.wav"}, "start": 1, "end": 3}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "a.parquet")
    assert [load_corpus(tmp_path / "a.parquet", columns=Columns(audio=x)).items[0].size for x in "abcd"] == [1, 2, 2, 2]


@pytest.mark.parametrize("streaming", [False, True])
def test_webdataset_samples_may_differ(streaming, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for i in range(40):
            (note := tmp_path / f"{i}.json").write_text(
                json.dumps({"speaker": None} if i < 35 else {"speaker": 1.5, "x": 2})
            )
            for path in (write_clip(tmp_path / f"{i}.{'wav' if i < 20 else 'flac'}", 0.1), note):
                archive.add(path, f"./{path.name}")
    name, listing = list_rows(tmp_path / "a.tar", "audio", streaming=streaming)
    chunks = listing.shards[0]() if streaming else [listing]
    assert [item.speaker for x in chunks for item in MODALITIES["audio"].index(name, x, IndexOptions()).items] == [
        ""
    ] * 35 + ["1.5"] * 5


@given(st.floats(0.01, 4000), st.floats(1, 30), st.none() | st.floats(0, 100))
def test_windows_cover_a_recording_once(size, seconds, start):
    windows = equal_windows(Item(0, "a", size, start=start), seconds)
    ends = [(window.start or 0) + window.size for window in windows]
    assert [window.start or 0 for window in windows] == pytest.approx([start or 0, *ends[:-1]])
    assert ends[-1] == pytest.approx((start or 0) + size) and len({window.name for window in windows}) == len(windows)
    assert min(size, 0.74 * seconds) <= windows[0].size <= 1.5 * seconds


@given(st.lists(st.text() | st.none()))
def test_a_packed_list_is_the_list(values):
    assert list(Packed(values)) == values


def test_limits_are_refused_at_once(tmp_path, monkeypatch):
    path = tmp_path / "endless.wav"
    soundfile.write(path, np.ones(49 * 3600, np.int16), 16_000)
    content = path.read_bytes()
    path.write_bytes(content[:24] + struct.pack("<II", 1, 2) + content[32:])  # one sample a second
    with pytest.raises(UserError, match="longer than 48 hours"):
        hf_d2v.load_audio(path)
    with pytest.raises(ValueError, match="at most 1310 s"):
        hf_d2v.D2VAudioModel(small_config())(torch.zeros(1, 1).expand(1, 3600 * 16_000))
    with pytest.raises(UserError, match="max_seconds cannot be 601"):
        hf_d2v.recipe_config("speech-v2-tiny", max_seconds=601)
    with pytest.raises(UserError, match="more than 10,000,000 characters"):
        list(packing.chunks(["a" * 10_000_001]))


def test_check_finds_what_is_wrong_with_recordings(tmp_path):
    write_clip(tmp_path / "a.wav", 1)
    write_clip(tmp_path / "b.flac", 2, 8000, 2)
    shutil.copyfile(tmp_path / "a.wav", tmp_path / "copy.wav")
    soundfile.write(tmp_path / "silent.wav", np.zeros(800), 16_000)
    (tmp_path / "cut.flac").write_bytes((tmp_path / "b.flac").read_bytes()[:9000])
    rows = ["a.wav,ab", "b.flac,é a", "copy.wav,ab", "silent.wav,a", "cut.flac,a", "lost.wav,a", "b.flac,"]
    (tmp_path / "metadata.csv").write_text("\n".join(["file_name,text", *rows]))
    found = hf_d2v.check_data(tmp_path)
    assert (found["usable"], found["hours"], found["seconds"]) == (3, 4 / 3600, {"min": 1, "median": 1, "max": 2})
    assert (found["sampling_rates"], found["channels"]) == ({16_000: 2, 8000: 1}, {1: 2, 2: 1})
    assert found["characters"] == {"a": 3, "b": 2, "é": 1, " ": 1}
    assert found["duplicates"] == [[f"line 2, {tmp_path}/a.wav", f"line 4, {tmp_path}/copy.wav"]]
    assert {skip["name"][:6]: skip["reason"] for skip in found["unusable"]} == {
        **{"line 5": "digital silence", "line 6": "the file is damaged"},
        **{"line 7": "no such file or directory", "line 8": "no transcript"},
    }


def test_check_tells_images_and_texts(pictures, reviews, tmp_path):
    (tmp_path / "list.csv").write_text(f"path\n{pictures}/red/0.png\n")
    assert hf_d2v.check_data(tmp_path / "list.csv")["shorter_side"]["min"] == 30
    assert hf_d2v.check_data(pictures)["labels"] == {"red": 8, "green": 8, "blue": 8}
    found = hf_d2v.check_data(reviews)
    assert (found["modality"], found["usable"], found["labels"]) == ("text", 48, {"good": 24, "bad": 24})


def test_check_follows_named_columns_and_passes_over_empty_ones(tmp_path):
    write_clip(tmp_path / "a.wav")
    (table := tmp_path / "a.csv").write_text("path,text,kind\na.wav,,dog\n")
    found = hf_d2v.check_data(table, columns=Columns(label="kind"))
    assert (found["usable"], found["labels"]) == (1, {"dog": 1})
    for role in ("audio", "label"):
        with pytest.raises(UserError, match="no column 'slip'"):
            hf_d2v.check_data(table, columns=Columns(**{role: "slip"}))


@pytest.mark.parametrize("top", ["Our corpus\n\n{root}", "{root}\nOur corpus\t\n\t"])
def test_a_title_in_a_fairseq_manifest_is_not_its_root(top, tmp_path):
    write_clip(tmp_path / "audio/a.wav")
    (tmp_path / "list.tsv").write_text(top.format(root=tmp_path / "audio") + "\na.wav\t16000\n")
    assert load_corpus(tmp_path / "list.tsv").inputs == [str(tmp_path / "audio/a.wav")]
