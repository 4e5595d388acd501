import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hf_d2v
from hf_d2v.data.loading import list_rows
from hf_d2v.data.processors import train_tokenizer, vocabulary_fields
from hf_d2v.data.text.packing import chunks, pack, shortened

TOKENIZER = train_tokenizer([["the cat sat on the mat"] * 3], 280)
CONFIG = hf_d2v.D2VTextConfig(**vocabulary_fields(TOKENIZER))


def texts(source, **options):
    return [text for chunk in chunks(list_rows(source, "text", **options)[1].cells["text"]) for text in chunk]


@given(st.lists(st.text("the cat é猫\t", max_size=30), max_size=12), st.integers(4, 20))
def test_packing_keeps_every_token_in_full_rows(lines, length):
    lines = [*lines, "mat"]
    corpus = pack("lines", [lines], TOKENIZER, CONFIG, length)
    rows = [corpus.input(item) for item in corpus.items]
    assert [len(row) for row in rows] == [item.size for item in corpus.items]
    assert all(len(row) == length for row in rows[:-1]) and all(row[0] == 0 for row in rows)
    stream = TOKENIZER.decode(np.concatenate([row[1:] for row in rows]))
    assert stream == "".join(f"{line.strip()}</s>" for line in lines if line.strip())


def test_a_trained_tokenizer_is_the_same_each_time(reviews):
    first, second = (train_tokenizer(chunks(texts(reviews)), 320).backend_tokenizer.to_str() for _ in range(2))
    assert first == second


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", b"one, two\nNA\n"),
        ("a.TXT", b"\xef\xbb\xbfone, two\r\n\r\n  \r\nNA"),
        ("wiki.tokens", b" one, two \n\nNA"),
        ("a.csv", b'id,Text\n1,"one, two"\n2,\n3,NA'),
        ("a.jsonl", b'{"content": "one, two"}\n{"content": null}\n{"content": "NA"}'),
    ],
)
def test_text_as_people_save_it(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert texts(tmp_path / name) == ["one, two", "NA"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "cp1252"])
def test_another_encoding_is_named(encoding, tmp_path):
    (tmp_path / "a.txt").write_text("café\n", encoding)
    with pytest.raises(hf_d2v.UserError, match="not UTF-8"):
        texts(tmp_path / "a.txt")


def test_split_files_stay_apart_and_books_do_not(tmp_path):
    for name in ("wiki/wiki.train", "wiki/wiki.test", "books/night-train", "books/emma", "books/empty"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.txt").write_text("" if "empty" in name else name)
    assert texts(tmp_path / "wiki") == ["wiki/wiki.train"]
    assert texts(tmp_path / "books") == ["books/emma", "books/night-train"]


@pytest.mark.parametrize("names", [("sentence1", "sentence2"), ("premise", "hypothesis"), ("question", "sentence")])
def test_glue_pairs_are_found(names):
    rows = datasets.Dataset.from_dict({names[1]: ["second", "x"], names[0]: ["first", " "], "label": [1, 0]})
    corpus = hf_d2v.load_corpus(rows, modality="text", labelled=True)
    assert list(map(corpus.input, corpus.items)) == [("first", "second")] and corpus.skipped == [("row 1", "no text")]


@given(st.lists(st.sampled_from(["the ", "cat", " ", "mat ", "猫", " " * 70]), max_size=200), st.integers(3, 6))
def test_a_long_text_is_cut_before_it_is_tokenised(words, limit):
    text = "".join(words) + "the cat " * 500
    part = shortened(text, TOKENIZER, limit)
    assert len(part) < len(text)
    assert TOKENIZER(part, truncation=True, max_length=limit) == TOKENIZER(text, truncation=True, max_length=limit)


def test_long_texts_are_tokenised_a_few_at_a_time():
    books = [letter * 1_200_000 for letter in "abc"]
    assert list(chunks([*books, " ", None])) == [books[:2], books[2:]]
