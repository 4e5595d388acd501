"""Tables, text files and paths as people and their programs write them."""

import codecs
import os
import unicodedata
from pathlib import Path

import datasets
import pytest
from helpers import write_clip
from hypothesis import given
from hypothesis import strategies as st

from hf_d2v import UserError, check_data, load_corpus
from hf_d2v.data.columns import Columns
from hf_d2v.data.readers import text_files
from hf_d2v.inference.arguments import find_inputs


def texts(source, **options):
    corpus = load_corpus(source, modality="text", **options)
    return [corpus.input(item) for item in corpus.items]


def table(folder, content, name="rows.csv"):
    (folder / name).write_text(content)
    return folder / name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_settles_the_encoding(encoding, tmp_path):
    write_clip(tmp_path / "clips/a.wav")
    files = {"a.tsv": "text\tlabel\r\ncafé\tx\r\n", "a.jsonl": '{"text": "café"}', "clips/a.txt": "café"}
    for name, text in files.items():
        (tmp_path / name).write_bytes(codecs.BOM_UTF8.decode().encode(encoding) + text.encode(encoding))
        assert texts(tmp_path / name) == ["café"]
    assert load_corpus(tmp_path / "clips", transcribed=True).items[0].text == "café"


@given(
    st.lists(st.text("aé猫 ", max_size=9), max_size=30),
    st.sampled_from(["utf-8", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.tuples(st.integers(0, 30), st.integers(0, 30)),
)
def test_any_stretch_of_lines_is_read_from_the_disk(tmp_path_factory, lines, encoding, end, stretch):
    path = tmp_path_factory.getbasetemp() / "lines.txt"
    path.write_bytes("".join(line + end for line in lines).encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "BLOCK", 7)
        column = text_files.TextLines()
        column.add(str(path))
        assert (len(column), column[slice(*stretch)]) == (len(lines), lines[slice(*stretch)])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text,label\na,1\nb,2\nTotal,3", ["a", "b"]),
        ("text,label\nTotal,bad\nb,good\ntotal,bad", ["Total", "b", "total"]),
        ("text\none, two\nthree", ["one, two", "three"]),
        ('text,label\n"Dear Ann,\nwell, it was fine",x\nb,y', ["Dear Ann,\nwell, it was fine", "b"]),
        ("text,label\na,x,\nb,y,", ["a", "b"]),
        ("text,label,note\na,x\nb,y,seen", ["a", "b"]),
        ("```csv\ntext,label\na,x\n```", ["a"]),
    ],
)
def test_ordinary_tables(content, expected, tmp_path):
    assert texts(table(tmp_path, content)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('id,text\n1,"he said\n2,no\n3,and left"\n4,yes', "line 2: a quote opens here and closes on line 4"),
        ('text;label\n"he said;x\nand left";y', "line 2: a quote opens here and closes on line 3"),
        ("id,text,speaker\n1,yes,\n2,well, no,", "line 3: more cells"),
        ("id,text,speaker\n1,yes\n2,well, no", "line 3: more cells"),
    ],
)
def test_rows_are_never_joined_or_cut(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        texts(table(tmp_path, content))


def test_no_file_stands_in_for_a_missing_one(tmp_path, monkeypatch):
    for name in ("work/2.wav", "set/2.wav", "set/rows/1.wav", "set/rows/3.wav"):
        write_clip(tmp_path / name)
    monkeypatch.chdir(tmp_path / "work")
    corpus = load_corpus(table(tmp_path / "set", "file\n1.wav\n2.wav\n3.wav"))
    assert [Path(corpus.input(item)).name for item in corpus.items] == ["1.wav", "3.wav"]
    assert len(corpus.skipped) == 1
    with pytest.raises(UserError, match="--data_dir"):
        load_corpus(table(tmp_path, "file\n2.wav"))
    monkeypatch.chdir(tmp_path)
    assert len(load_corpus(table(Path("set"), "file\nset/2.wav"))) == 1


@pytest.mark.parametrize(("stored", "listed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_in_names_match_however_they_are_encoded(stored, listed, tmp_path):
    clip = write_clip(tmp_path / "año" / unicodedata.normalize(stored, "café.wav"))
    clip.with_name(unicodedata.normalize(listed, "café.txt")).write_text("hola")
    assert load_corpus(clip.parent, transcribed=True).items[0].text == "hola"
    assert len(load_corpus(table(tmp_path, unicodedata.normalize(listed, "file\naño/café.wav")))) == 1


def test_one_bad_text_file_is_named_and_the_rest_go_on(tmp_path):
    for name, content in {"a/1": b"one\ntwo", "a/2": b"caf\xe9", "b/3": b"three", "b/4": b""}.items():
        write_clip(tmp_path / f"{name}.wav").with_suffix(".txt").write_bytes(content)
    bad = (str(tmp_path / "a/2.txt"), "not UTF-8 text")
    for options, count in [
        ({"transcribed": True}, 2),
        ({"modality": "text", "labelled": True}, 2),
        ({"modality": "text"}, 3),
    ]:
        corpus = load_corpus(tmp_path, **options)
        assert len(corpus) == count and bad in corpus.skipped

    errors = []
    origins, inputs = find_inputs([str(tmp_path)], "text", Columns(), errors.append)
    assert inputs == ["one\ntwo", "three"] and origins[1] == {"file": str(tmp_path / "b/3.txt")}
    assert "2.txt is not UTF-8" in errors[0] and "4.txt: no text" in errors[1]
    assert find_inputs([str(tmp_path / "a/1.txt")], "text", Columns())[1] == ["one", "two"]


def test_a_subfolder_that_cannot_be_read_is_named(tmp_path, monkeypatch):
    write_clip(tmp_path / "a.wav")
    write_clip(tmp_path / "locked/b.wav")
    real = os.scandir

    def scandir(path):  # permissions do not bind root
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    reason = "the folder cannot be read: permission denied"
    assert check_data(tmp_path)["unusable"] == [{"name": str(tmp_path / "locked"), "reason": reason}]


def test_a_run_folder_among_the_data_is_not_data(tmp_path):
    (tmp_path / "runs/a").mkdir(parents=True)
    for name in ("book.txt", "runs/a/run.json", "runs/a/log.jsonl", "runs/a/merges.txt"):
        (tmp_path / name).write_text(name)
    assert texts(tmp_path) == ["book.txt"]


@pytest.mark.parametrize("word", ["my reviews.csv", "reviews/", "data/reviews", "./reviews", "reviews.txet", "C:\\a b"])
def test_a_path_that_does_not_exist_is_no_text(word, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="does not exist"):
        find_inputs([word], "text", Columns())


def test_typed_texts_are_texts():
    words = ["good", "Good film.", "10/10", "fun and/or silly", "3.5", "see https://example.org/a.txt", "long " * 999]
    assert find_inputs(words, "text", Columns())[1] == words


def test_what_cannot_be_read_as_it_is_stored():
    rows = datasets.Dataset.from_dict({"text": ["a"]})
    assert texts(rows.with_format("torch")) == ["a"]
    with pytest.raises(UserError, match=r"Dataset\.map"):
        texts(rows.with_transform(lambda batch: batch))
    with pytest.raises(UserError, match="a DataFrame is not data"):
        texts(rows.to_pandas())


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_, **__: os.mkdir(tmp_path / "no/such"))
    datasets.Dataset.from_dict({"text": ["a"]}).to_parquet(tmp_path / "a.parquet")
    assert texts(tmp_path / "a.parquet") == texts(table(tmp_path, "a", "a.txt")) == ["a"]


@pytest.mark.parametrize("cell", ["NaN", '["one", "two"]'])
def test_a_cell_that_is_no_text_is_not_trained_on(cell, tmp_path):
    write_clip(tmp_path / "a.wav", seed=1)
    write_clip(tmp_path / "b.wav", seed=2)
    table = tmp_path / "rows.jsonl"
    table.write_text(f'{{"path": "a.wav", "text": "nan"}}\n{{"path": "b.wav", "text": {cell}}}')
    for options in ({"transcribed": True}, {"modality": "text"}):
        corpus = load_corpus(table, **options)
        assert ([item.row for item in corpus.items], len(corpus.skipped)) == ([0], 1)


def test_samples_whose_rate_is_in_another_column_are_refused():
    def rows(rate):
        return datasets.Dataset.from_dict({"audio": [[0.1, -0.1] * 4000], "sampling_rate": [rate]})

    assert load_corpus(rows(16_000)).items[0].size == 0.5
    with pytest.raises(UserError, match="their rate in 'sampling_rate'"):
        load_corpus(rows(8000))


def test_a_table_without_a_header_is_told_to_add_one(tmp_path):
    (tmp_path / "metadata.csv").write_text("clip1|Hello there\nclip2|Good night")
    with pytest.raises(UserError, match="add a first row"):
        load_corpus(tmp_path, transcribed=True)
