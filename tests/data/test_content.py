"""Data is known by its content: in the index, in a run's identity, and between training and held-out data."""

import json
import os
import shutil
from itertools import count
from unittest.mock import Mock

import datasets
import numpy as np
import pytest
import soundfile
from helpers import SMALL, write_clip
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import hf_d2v
from hf_d2v import UserError, load_corpus
from hf_d2v.data.audio import decoding
from hf_d2v.data.splits.overlap import refuse_overlap


def table(path, header, rows):
    path.write_text("\n".join([header, *rows]))
    return path


def texts(*lines):
    return load_corpus(datasets.Dataset.from_dict({"text": list(lines)}), modality="text")


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr("huggingface_hub.cached_assets_path", Mock(return_value=folder))
    return folder


@pytest.fixture
def measured(cache, monkeypatch):
    """Grows by one for each file that is measured."""
    files, real = [], decoding.measure
    monkeypatch.setattr(decoding, "measure", lambda file: files.append(file) or real(file))
    return files


@pytest.mark.parametrize("embedded", [False, True])
def test_recordings_are_measured_once(embedded, measured, tmp_path):
    paths = [write_clip(tmp_path / f"{i}.wav", seed=i) for i in range(3)]
    source = datasets.Dataset.from_dict({"audio": [path.read_bytes() for path in paths]}) if embedded else tmp_path
    assert load_corpus(source).items == load_corpus(source).items
    assert len(measured) == 3


def test_an_index_that_a_kill_cut_short_is_completed(cache, measured, tmp_path):
    for i in range(4):
        write_clip(tmp_path / f"{i}.wav", seed=i)
    expected = load_corpus(tmp_path).items
    (index,) = (path for path in cache.iterdir() if not path.suffix)
    os.truncate(index, os.path.getsize(index) // 2 + 3)
    assert load_corpus(tmp_path).items == load_corpus(tmp_path).items == expected
    assert len(measured) == 4 + 2


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    write_clip(tmp_path / "a.wav", 2)
    monkeypatch.setattr("huggingface_hub.cached_assets_path", Mock(side_effect=PermissionError))
    assert [item.size for item in load_corpus(tmp_path).items] == [2]


def test_lengths_follow_their_files_when_rows_are_reordered(tmp_path):
    for order in ([1, 3], [3, 1]):
        cells = [{"audio": {"path": str(write_clip(tmp_path / f"{seconds}.wav", seconds))}} for seconds in order]
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, cells)))
        assert [clip.size for clip in load_corpus(tmp_path / "rows.jsonl").items] == order


@pytest.mark.parametrize("modality", ["audio", "vision"])
def test_the_checksum_covers_content_and_not_place(modality, tmp_path):
    def write(value):
        values = np.full((40, 40), 9, np.uint8)
        values[20, 20] = value
        if modality == "audio":
            soundfile.write(path := tmp_path / "a/1.wav", values.ravel().astype("int16"), 16_000)
        else:
            Image.fromarray(values).save(path := tmp_path / "a/1.bmp")
        os.utime(path, (1, 1))  # as an archive restores it
        return load_corpus(tmp_path / "a", modality=modality).content_checksum()

    (tmp_path / "a").mkdir()
    first, second = write(1), write(2)
    moved = load_corpus(shutil.copytree(tmp_path / "a", tmp_path / "b"), modality=modality)
    assert first != second == moved.content_checksum()


def test_a_run_knows_other_recordings_of_the_same_lengths(tmp_path):
    seeds = count()
    for name in ("birds/1", "birds/2", "whales/1", "whales/2"):
        write_clip(tmp_path / f"{name}.wav", seed=next(seeds))
    options = SMALL | {"max_steps": 1, "batch_seconds": 2, "bf16": False}
    hf_d2v.pretrain("speech-v2-tiny", tmp_path / "birds", tmp_path / "run", **options)
    with pytest.raises(UserError, match="holds a run whose data"):
        hf_d2v.pretrain("speech-v2-tiny", tmp_path / "whales", tmp_path / "run", **options)


@pytest.mark.parametrize("name", ["renamed.wav", "converted.flac"])
def test_a_copy_of_a_training_recording_is_refused_or_dropped(name, tmp_path):
    first, _ = (write_clip(tmp_path / f"a/{i}.wav", seed=i) for i in range(2))
    write_clip(tmp_path / "b/other.wav", seed=2)
    soundfile.write(tmp_path / "b" / name, *soundfile.read(first, dtype="int16"))
    train, held_out = load_corpus(tmp_path / "a"), load_corpus(tmp_path / "b")
    with pytest.raises(UserError, match=rf"1 of the 2 .*{name} and .*0.wav.*--drop_overlap"):
        refuse_overlap(train, held_out)
    assert refuse_overlap(train, held_out, drop=True).items == train.items[1:]


@pytest.mark.parametrize(
    ("row", "overlaps"), [("1,2,0", False), ("0.5,2,0", True), ("0.5,2,1", False), ("0.5,2,", True), (",,0", True)]
)
def test_spans_overlap_where_they_share_time_and_channel(row, overlaps, tmp_path):
    write_clip(tmp_path / "a.wav", 3, channels=2)
    train, held_out = (
        load_corpus(table(tmp_path / f"{name}.csv", "file,start,end,channel", [f"a.wav,{cells}"]))
        for name, cells in (("a", "0,1,0"), ("b", row))
    )
    if overlaps:
        with pytest.raises(UserError, match="overlap"):
            refuse_overlap(train, held_out)
    else:
        assert refuse_overlap(train, held_out) is train


def test_a_copy_of_a_training_image_is_refused(pictures, tmp_path):
    shutil.copyfile(pictures / "red/0.png", tmp_path / "copy.png")
    with pytest.raises(UserError, match="overlap"):
        refuse_overlap(load_corpus(pictures, modality="vision"), load_corpus(tmp_path, modality="vision"))


def test_a_few_texts_that_recur_are_not_trained_on_and_many_are_refused():
    train = texts("Not  bad", "dull", "fine")
    rest = refuse_overlap(train, texts("not bad", *map(str, range(99))))
    assert [rest.input(item) for item in rest.items] == ["dull", "fine"]
    with pytest.raises(UserError, match="2 of the 3"):
        refuse_overlap(train, texts("dull", "fine", "new"))


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """40 recordings of 1 s. The last ten are copies of the first ten."""
    folder = tmp_path_factory.mktemp("recordings")
    for i in range(40):
        write_clip(folder / f"{i}.wav", 1, 8000, seed=i % 30)
    return folder


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["", "ann", "bo", "cy", "di"]), min_size=1), st.floats(0.1, 0.5), st.integers(0, 99))
def test_held_out_recordings_are_whole_and_near_the_fraction(recordings, speakers, fraction, seed):
    rows = [f"{i // 2}.wav,{i % 2 / 2},{i % 2 / 2 + 0.5},{speakers[i % len(speakers)]}" for i in range(80)]
    corpus = load_corpus(table(recordings / "table.csv", "file,start,end,speaker", rows))
    train, held_out = corpus.hold_out(fraction, seed)
    assert len(train) + len(held_out) == 80 and fraction / 2 <= len(held_out) / 80 <= 2 * fraction + 1 / 80
    assert not {clip.row // 2 % 30 for clip in train.items} & {clip.row // 2 % 30 for clip in held_out.items}


@pytest.mark.parametrize("seed", range(5))
def test_a_speaker_with_most_rows_is_not_held_out(seed, recordings):
    rows = [f"{i}.wav,{'ann' if i > 2 else i}" for i in range(30)]
    _, held_out = load_corpus(table(recordings / "table.csv", "file,speaker", rows)).hold_out(0.1, seed)
    assert [clip.speaker for clip in held_out.items] == ["0", "1", "2"]


def test_a_fraction_that_whole_recordings_cannot_make_up_is_refused(recordings):
    rows = [f"{i % 2}.wav,{i / 40},{(i + 1) / 40}" for i in range(40)]
    with pytest.raises(UserError, match=r"the smallest has 0\.5.*--eval_data"):
        load_corpus(table(recordings / "table.csv", "file,start,end", rows)).hold_out(0.1, 0)


def test_a_parquet_file_that_is_replaced_by_one_of_the_same_date_is_read_again(tmp_path):
    path = tmp_path / "rows.parquet"
    for text in ("first", "other"):
        datasets.Dataset.from_dict({"text": [text]}).to_parquet(path)
        os.utime(path, (1e9, 1e9))
        assert load_corpus(path, modality="text").inputs == [text]
