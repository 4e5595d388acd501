"""In every layout, training gets no held-out row, and scoring gets no training row unless it is named."""

import tarfile
from pathlib import Path

import datasets
import pytest
from helpers import write_clip
from hypothesis import given
from hypothesis import strategies as st

from hf_d2v import UserError, load_corpus
from hf_d2v.data.loading import list_rows


def lay_out(folder, clips=(), **texts):
    for seed, name in enumerate(clips):
        write_clip(folder / name, 0.1, seed=seed)
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(source, kind="train", **options):
    """The stems of the recordings, or the texts."""
    corpus = load_corpus(source, default_split=kind, **options)
    inputs = map(corpus.input, corpus.items)
    return sorted(inputs if corpus.noun == "text" else (Path(file).stem for file in inputs))


FLAT = ["clips/a.wav", "clips/b.wav", "clips/x.wav"]
PARTED = ["train/a.wav", "train/b.wav", "test/x.wav"]
TABLES = {"train.csv": "file\nclips/a.wav\nclips/b.wav", "test.csv": "file\nclips/x.wav"}


@pytest.mark.parametrize(
    ("clips", "texts"),
    [
        (PARTED, {"metadata.csv": "file_name\ntrain/a.wav\ntest\\x.wav\ntrain/b.wav"}),
        (FLAT, {"metadata.csv": "file,Split\nclips/a.wav,train\nclips/b.wav,Train \nclips/x.wav,TEST"}),
        (FLAT, {"index.csv": "file;subset\nclips/a.wav;training\nclips/b.wav;training\nclips/x.wav;testing"}),
        (FLAT, {"index.csv": "file,type\nclips/a.wav,train\nclips/b.wav,train\nclips/x.wav,test"}),
        (FLAT, {"metadata.csv": "file,is_train\nclips/a.wav,1\nclips/b.wav,1\nclips/x.wav,0"}),
        (FLAT, {"metadata.csv": "file,isTest\nclips/a.wav,False\nclips/b.wav,False\nclips/x.wav,True"}),
        (FLAT, {"TrainClips.txt": "a.wav\nb.wav\n", "TestClips.txt": "x.wav\n"}),
        (FLAT, TABLES),
        (FLAT, TABLES | {"metadata.csv": "file\nclips/a.wav\nclips/b.wav\nclips/x.wav"}),
        (FLAT, {"train.json": '[{"wav": "a.wav"}, {"wav": "b.wav"}]', "test.json": '{"wav": "x.wav"}'}),
        (FLAT, {"testing_list.txt": "clips/x.wav\n"}),
        (FLAT, {"meta/train.txt": "a\nb\n", "meta/test.txt": "x\n"}),
        (["en/train/a.wav", "fr/train/b.wav", "fr/test/x.wav"], {}),
        (["TrainSet/a.wav", "TrainSet/b.wav", "testset/x.wav"], {}),
        (["train2017/a.wav", "train2017/b.wav", "test2017/x.wav", "annotations/y.wav", "extra/y.wav"], {}),
        (["my train data/a.wav", "my train data/b.wav", "my test data/x.wav", "p/y.wav", "q/y.wav"], {}),
    ],
)
def test_recordings_of_two_splits_stay_apart(clips, texts, tmp_path):
    lay_out(tmp_path, clips, **texts)
    assert read(tmp_path) == ["a", "b"]
    assert read(tmp_path, "test") == read(tmp_path, split="test") == ["x"]
    assert "test" in load_corpus(tmp_path, default_split="test").split.lower()
    assert {"a", "b", "x"} <= set(read(tmp_path, split="all"))


def test_a_held_out_folder_in_two_words(tmp_path):
    lay_out(tmp_path, ["train/a.wav", "Held-out/x.wav"])
    assert (read(tmp_path), read(tmp_path, "test")) == (["a"], ["x"])


@pytest.mark.parametrize(
    ("column", "training"),
    [
        ({"phase": ["train", "val", "train"]}, ["a", "c"]),
        ({"is_test": [False, True, False]}, ["a", "c"]),
        ({"original_split": ["train", "test", "train"]}, ["a", "b", "c"]),
        ({"vehicle": ["train", "bus", "train"]}, ["a", "b", "c"]),
        ({"id": ["train_1", "test_1", "test_2"]}, ["a", "b", "c"]),
        ({"status": ["valid", "valid", "valid"], "is_valid": [True, True, True]}, ["a", "b", "c"]),
    ],
)
def test_a_column_names_splits_only_where_it_leaves_no_doubt(column, training):
    assert read(datasets.Dataset.from_dict({"text": ["a", "b", "c"], **column}), modality="text") == training


def test_rows_that_are_not_valid_may_be_training_data_or_bad_ones():
    rows = datasets.Dataset.from_dict({"text": ["a", "x"], "is_valid": [False, True]})
    with pytest.raises(UserError, match="--split train takes that rest"):
        read(rows, modality="text")
    assert read(rows, modality="text", split="train") == ["a"]
    assert read(rows, "validation", modality="text") == ["x"]


def test_metadata_tables_in_subfolders(tmp_path):
    folders = {"en/train": "a", "fr/train": "b", "fr/test": "x"}
    tables = {f"{folder}/metadata.csv": f"file,label\nwav/{stem}.wav,{stem}!" for folder, stem in folders.items()}
    lay_out(tmp_path, [f"{folder}/wav/{stem}.wav" for folder, stem in folders.items()] + ["de/train/c.wav"], **tables)
    corpus = load_corpus(tmp_path, labelled=True)
    assert [item.label for item in corpus.items] == ["a!", "b!"]
    assert [Path(skip.name).stem for skip in corpus.skipped] == ["c"]
    assert read(tmp_path, "test", labelled=True) == ["x"]
    assert read(tmp_path) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "clips",
    [
        ["en/train/cat/a.wav", "en/train/dog/b.wav", "fr/train/dog/c.wav", "fr/test/cat/x.wav", "en/test/cat/y.wav"],
        ["cat/train/1/a.wav", "dog/train/2/b.wav", "dog/train/3/c.wav", "cat/test/4/x.wav", "dog/test/5/y.wav"],
    ],
)
def test_classes_below_or_above_the_splits(clips, tmp_path):
    lay_out(tmp_path, clips)
    assert [item.label for item in load_corpus(tmp_path, labelled=True).items] == ["cat", "dog", "dog"]


def test_recordings_that_are_named_for_their_splits(tmp_path):
    lay_out(
        tmp_path, ["set/train_01.wav", "set/test_01.wav", "own/test.wav", "own/train.wav", "own/a.wav", "own/b.wav"]
    )
    assert read(tmp_path / "set") == ["train_01"]
    assert read(tmp_path / "own") == ["a", "b", "test", "train"]


@pytest.mark.parametrize(
    "names",
    [
        ["train set.csv", "test set.csv"],
        ["train (1).csv", "test (1).csv"],
        ["TrainData.csv", "TestData.csv"],
        ["train1.csv", "test1.csv", "sample_submission.csv"],
        ["train.txt", "test.txt", "README.txt", "LICENSE.txt", "notes.txt"],
        ["wiki.train.txt", "wiki.test.txt", "README.txt", "LICENSE.txt", "notes.txt"],
    ],
)
def test_texts_of_two_splits_stay_apart(names, tmp_path):
    lay_out(tmp_path, **{name: f"text\n{name}" if name.endswith("csv") else name for name in names})
    assert read(tmp_path, modality="text") == names[:1]
    assert read(tmp_path, "test", modality="text") == names[1:2]


@pytest.mark.parametrize(("only", "kind"), [("train", "test"), ("train", "validation"), ("test", "train")])
def test_a_lone_split_stands_in_only_if_it_is_named(only, kind, tmp_path):
    lay_out(tmp_path, [f"a/{only}/a.wav", f"b/{only}/a.wav"], **{"b/metadata.csv": f"file\n{only}/a.wav"})
    rows = datasets.Dataset.from_dict({"audio": [str(tmp_path / f"a/{only}/a.wav")]})
    rows.to_parquet(tmp_path / f"c/{only}-00000.parquet")
    sources = [*(tmp_path / name for name in "abc"), datasets.DatasetDict({only: rows})]
    for source in [*sources, rows.add_column("split", [only])]:
        with pytest.raises(UserError, match=f"no split '{kind}', only '{only}'.*--split"):
            read(source, kind)
        assert read(source, kind, split=only) == ["a"]
    assert read(tmp_path / "a" / only, kind) == read(tmp_path / f"c/{only}-00000.parquet", kind) == ["a"]


def test_a_held_out_name_among_others_needs_a_decision(tmp_path):
    lay_out(tmp_path, ["ann/a.wav", "bob/b.wav", "dev/x.wav"])
    with pytest.raises(UserError, match="--split train takes that rest, and --split all everything"):
        read(tmp_path)
    assert read(tmp_path, split="train") == ["a", "b"]
    assert read(tmp_path, split="all") == ["a", "b", "x"]


def test_held_out_rows_within_the_training_split(tmp_path):
    lay_out(tmp_path, ["train/a.wav", "train/val/y.wav", "test/x.wav"])
    with pytest.raises(UserError, match="'val'"):
        read(tmp_path)
    assert read(tmp_path, split="train") == ["a"]


def test_scoring_never_takes_a_train_folder_that_lies_among_others(tmp_path):
    lay_out(tmp_path, ["train/a.wav", "unlabelled/b.wav"])
    with pytest.raises(UserError, match="no split 'test'"):
        read(tmp_path, "test")


def test_a_table_that_is_named_for_a_split_may_list_any_file(tmp_path):
    lay_out(tmp_path, PARTED, **{"val.csv": "file\ntrain/a.wav\ntest/x.wav", "mine.csv": "file\ntrain/b.wav"})
    assert read(tmp_path / "val.csv", "validation") == ["a", "x"]
    assert read(tmp_path / "mine.csv", "test") == ["b"]


def test_classes_are_found_when_all_splits_are_read(tmp_path):
    lay_out(tmp_path, ["train/cat/a.wav", "train/dog/b.wav", "test/cat/x.wav"])
    assert [item.label for item in load_corpus(tmp_path, labelled=True, split="all").items] == ["cat", "cat", "dog"]


@given(st.lists(st.sampled_from(["train", "validation", "test"]), max_size=8), st.booleans())
def test_a_split_column_parts_the_rows(splits, in_a_dict):
    splits = [*splits, "test", "train", "validation"]
    rows = datasets.Dataset.from_dict({"text": [f"{name} {i}" for i, name in enumerate(splits)], "split": splits})
    source = datasets.DatasetDict({"train": rows}) if in_a_dict else rows
    for kind in set(splits):
        corpus = load_corpus(source, modality="text", default_split=kind)
        expected = [(f"row {i}", f"{kind} {i}") for i, name in enumerate(splits) if name == kind]
        assert [(item.name, corpus.input(item)) for item in corpus.items] == expected
        assert corpus.split == kind


def test_a_split_column_of_numbers_must_be_chosen_from(tmp_path):
    (table := tmp_path / "all.csv").write_text("text,split\na,1\nb,2")
    with pytest.raises(UserError, match=r"no split 'train' among \['1', '2'\]"):
        read(table, modality="text")
    assert read(table, modality="text", split="2") == ["b"]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("suffix", ["parquet", "tar"])
def test_shards_may_have_a_split_column(suffix, streaming, tmp_path):
    splits = {"x": "test", "a": "train", "b": "train"}
    datasets.Dataset.from_dict({"text": [*splits], "split": [*splits.values()]}).to_parquet(tmp_path / "0.parquet")
    with tarfile.open(tmp_path / "0.tar", "w") as archive:
        for text, split in splits.items():
            (member := tmp_path / f"{text}.json").write_text(f'{{"text": "{text}", "split": "{split}"}}')
            archive.add(member, member.name)
    for kind, expected in [("train", ["a", "b"]), ("test", ["x"])]:
        _, listing = list_rows(tmp_path / f"0.{suffix}", "text", streaming=streaming, default_split=kind)
        assert (listing.cells["text"][:], listing.split) == (expected, kind)


def test_a_split_that_is_not_there(tmp_path):
    (table := tmp_path / "rows.csv").write_text("text\na")
    for source in (table, tmp_path, datasets.Dataset.from_dict({"text": ["a"]})):
        with pytest.raises(UserError, match="has no split 'test'"):
            read(source, modality="text", split="test")


def test_links_neither_repeat_files_nor_lead_to_another_split(tmp_path):
    lay_out(tmp_path, [*(f"data/{name}" for name in PARTED), "elsewhere/c.wav"])
    for name, target in {"self": ".", "up": "..", "more": "../../elsewhere", "again": "more"}.items():
        (tmp_path / "data/train" / name).symlink_to(target)
    assert read(tmp_path / "data") == ["a", "b", "c"]
