import datasets
import pytest
from helpers import write_clip

from hf_d2v import UserError, load_audio, load_corpus
from hf_d2v.data.columns import Columns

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


def test_two_test_sets_are_not_merged(tmp_path):
    for name, count in [("train_a", 1), ("train_b", 1), ("validation_matched-0", 3), ("validation_mismatched-0", 4)]:
        datasets.Dataset.from_dict({"text": ["a"] * count}).to_parquet(tmp_path / f"{name}.parquet")
    assert [len(load_corpus(tmp_path, modality="text", split=name)) for name in (None, "validation_matched")] == [2, 3]
    with pytest.raises(UserError, match="more than one split"):
        load_corpus(tmp_path, modality="text", default_split="validation")
