import datasets
import numpy as np
import pytest
import soundfile
from helpers import SHARED, needs_shared, write_clip

from hf_d2v import UserError, load_audio, load_corpus
from hf_d2v.data.columns import Columns
from hf_d2v.data.inputs import pad_audio
from hf_d2v.data.processors import make_feature_extractor

EXPECTED = [(1.0, "NA"), (0.5, 'say "007", twice')]
MANIFESTS = {
    "clean.csv": 'file_name,text\nclips/a.wav,NA\nclips/b.flac,"say ""007"", twice"\n',
    "excel.csv": '\ufeffText;File Name;\r\nNA;clips\\a.wav;\r\n;;\r\n"say ""007"", twice";clips\\b.flac;\r\n',
    "titled.CSV": 'Recordings, May\n\n PATH , Sentence\nclips/a.wav, NA\n\nclips/b.flac, "say ""007"", twice"',
    "bare.tsv": 'client_id\tpath\tsentence\nx\tclips/a.wav\tNA\ny\tclips/b.flac\tsay "007", twice\n',
    "quoted.tsv": 'path\tsentence\nclips/a.wav\tNA\nclips/b.flac\t"say ""007"", twice"\n',
    "rows.jsonl": '{"audio": "clips/a.wav", "text": "NA"}\n\n{"audio": "clips/b.flac", "text": "say \\"007\\", twice"}',
}


@pytest.fixture
def folder(tmp_path):
    write_clip(tmp_path / "clips/a.wav", 1.0, 44_100, channels=2)
    write_clip(tmp_path / "clips/b.flac", 0.5, 8000)
    return tmp_path


def heard(source, **options):
    corpus = load_corpus(source, transcribed=True, **options)
    assert not corpus.skipped
    return [(len(load_audio(corpus.input(clip))) / 16_000, clip.text) for clip in corpus.items]


@pytest.mark.parametrize("name", MANIFESTS)
def test_manifests_as_people_save_them(name, folder):
    (folder / name).write_bytes(MANIFESTS[name].encode())
    assert heard(folder / name) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"path,text\n", "holds no recordings"),
        (b"clip,text\nclips/a.wav,hi", r"no audio column, only \['clip', 'text'\]; name one with --audio_column"),
        (b"path,words\nclips/a.wav,hi", "--text_column"),
        (b"path,text,Text\nclips/a.wav,a,b", "more than one column"),
        (b"path,text\nclips/a.wav,hi\nclips/b.flac,one, two", "line 3: more cells"),
        (b'path,text\nclips/a.wav,"open\nclips/b.flac,two', "line 2"),
        ("path,text\nclips/a.wav,é".encode("cp1252"), "not UTF-8"),
        ("path,text\nclips/a.wav,é".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_wrong_manifest_is_explained(content, message, folder):
    (folder / "data.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        heard(folder / "data.csv")


@pytest.mark.parametrize(
    ("cells", "texts"), [(['"a\nb"', '"c\td"'], ["a\nb", "c\td"]), (['"opens', 'closes"'], ['"opens', 'closes"'])]
)
def test_quotes_in_a_tsv_never_merge_rows(cells, texts, folder):
    (folder / "data.tsv").write_text("path\ttext\nclips/a.wav\t{}\nclips/b.flac\t{}\n".format(*cells))
    assert [text for _, text in heard(folder / "data.tsv")] == texts


def test_columns_can_be_named(folder):
    (folder / "data.csv").write_text("clip,text,words\nclips/a.wav,no,yes")
    assert heard(folder / "data.csv", columns=Columns("clip", "words")) == [(1.0, "yes")]


def test_a_folder_with_a_text_beside_each_recording(folder):
    for name, (_, text) in zip("ab", EXPECTED, strict=True):
        (folder / f"clips/{name}.txt").write_text(text)
    for other in ("clips/._a.wav", "clips/cover.jpg"):
        (folder / other).write_text("not audio")
    assert heard(folder) == EXPECTED


def test_a_folder_of_splits_gives_only_one(tmp_path):
    write_clip(tmp_path / "train/a.wav", 1)
    write_clip(tmp_path / "test/a.wav", 2)
    assert [clip.size for clip in load_corpus(tmp_path).items] == [1]
    assert [clip.size for clip in load_corpus(tmp_path, split="test").items] == [2]
    with pytest.raises(UserError, match="no split 'dev'"):
        load_corpus(tmp_path, split="dev")


@pytest.mark.parametrize("embedded", [False, True])
def test_audio_columns_need_no_torchcodec(embedded, folder):
    files = sorted((folder / "clips").iterdir())
    cells = [{"bytes": file.read_bytes() if embedded else None, "path": str(file)} for file in files]
    dataset = datasets.Dataset.from_dict({"audio": cells, "text": [text for _, text in EXPECTED]})
    dataset = dataset.cast_column("audio", datasets.Audio())
    assert heard(dataset) == EXPECTED
    assert heard(dataset.select([1, 0])) == EXPECTED[::-1]
    dataset.to_parquet(folder / "set [1]/train-00000.parquet")
    dataset.select([0]).to_parquet(folder / "set [1]/test-00000.parquet")
    assert heard(folder / "set [1]") == EXPECTED
    assert heard(folder / "set [1]", split="test") == EXPECTED[:1]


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


def test_training_data_never_stands_in_for_another_split(tmp_path):
    write_clip(tmp_path / "train/a.wav", 1)
    write_clip(tmp_path / "val/a.wav", 2)
    assert [clip.size for clip in load_corpus(tmp_path, default_split="validation").items] == [2]
    with pytest.raises(UserError, match="no split 'test'"):
        load_corpus(tmp_path, default_split="test")


def test_a_class_called_train_is_not_a_split(tmp_path):
    for name in ("train", "bus", "car"):
        write_clip(tmp_path / name / "a.wav")
    assert len(load_corpus(tmp_path)) == 3


@pytest.mark.parametrize("layout", ["{}.parquet", "{}_0.parquet", "default/{}/0000.parquet", "data/set-{}-01.parquet"])
def test_parquet_splits_are_not_merged(layout, tmp_path):
    for split, rows in [("train", 3), ("test", 1)]:
        cell = write_clip(tmp_path / "a.wav").read_bytes()
        datasets.Dataset.from_dict({"audio": [cell] * rows}).to_parquet(tmp_path / "set" / layout.format(split))
    assert [len(load_corpus(tmp_path / "set", default_split=split)) for split in ("train", "test")] == [3, 1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("nemo.jsonl", '{"audio_filepath": "long.wav", "offset": 61.5, "duration": 2, "text": "hi"}'),
        ("plain.csv", "file,start,end,text\nlong.wav,6.15E+01,63.5,hi"),
        ("clock.csv", "File;Start Time;End Time;Text\nlong.wav;0:01:01,5;1:03,5;hi"),
        ("dcase.tsv", "filename\tonset\toffset\ttext\nlong.wav\t61.5\t63.5\thi"),
    ],
)
def test_rows_may_point_into_a_long_recording(name, content, tmp_path):
    whole = load_audio(write_clip(tmp_path / "long.wav", 70))
    (tmp_path / name).write_text(content)
    corpus = load_corpus(tmp_path / name, transcribed=True)
    assert np.array_equal(load_audio(corpus.input(corpus.items[0])), whole[984_000:1_016_000])


@pytest.mark.parametrize(
    ("times", "reason"), [("500,900", "beyond"), ("0.8,0.2", "not after"), ("soon,", "not a time")]
)
def test_impossible_times_name_their_row(times, reason, folder):
    (folder / "data.csv").write_text(f"file,start,end\nclips/a.wav,0,1\nclips/a.wav,{times}")
    (skip,) = load_corpus(folder / "data.csv").skipped
    assert skip.name.startswith("line 3") and reason in skip.reason


@pytest.mark.parametrize("times", ["0,1", "0.9,1.9", "500,501.02"])
def test_times_beside_a_file_that_is_cut_already_say_where_from(times, folder):
    (folder / "data.csv").write_text(f"file,start,end\nclips/a.wav,{times}")
    assert [(clip.start, clip.size) for clip in load_corpus(folder / "data.csv").items] == [(None, 1)]


def test_times_cut_embedded_audio_only_on_request(folder, caplog):
    def seconds(embedded, **options):
        cell = {
            "bytes": (folder / "clips/a.wav").read_bytes() if embedded else None,
            "path": str(folder / "clips/a.wav"),
        }
        rows = datasets.Dataset.from_dict({"audio": [cell], "start": [0.25], "end": [0.5]})
        return load_corpus(rows.cast_column("audio", datasets.Audio()), **options).items[0].size

    assert [seconds(False), seconds(True), seconds(True, columns=Columns(start="start"))] == [0.25, 1, 0.25]
    assert caplog.text.count("only with --start_column") == 1


def test_two_test_sets_are_not_merged(tmp_path):
    for name, count in [("train_a", 1), ("train_b", 1), ("validation_matched-0", 3), ("validation_mismatched-0", 4)]:
        datasets.Dataset.from_dict({"text": ["a"] * count}).to_parquet(tmp_path / f"{name}.parquet")
    assert [len(load_corpus(tmp_path, modality="text", split=name)) for name in (None, "validation_matched")] == [2, 3]
    with pytest.raises(UserError, match="more than one split"):
        load_corpus(tmp_path, modality="text", default_split="validation")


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
