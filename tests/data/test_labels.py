import datasets
import numpy as np
import pytest
from helpers import write_clip

import hf_d2v
from hf_d2v.data.batching.plan import BatchPlan
from hf_d2v.data.labels.cells import infer_problem, read_labels
from hf_d2v.data.labels.label_set import LabelSet
from hf_d2v.models.classification import MULTI, REGRESSION, SINGLE


def read(source, problem=None, modality="text"):
    corpus = hf_d2v.load_corpus(source, modality=modality, labelled=True)
    problem = problem or infer_problem(corpus)
    corpus = read_labels(corpus, problem)
    labels = LabelSet.found_in([corpus], problem)
    return problem, labels.names, [np.asarray(labels.target(item.label)).tolist() for item in corpus.items]


def rows(cells, feature=None):
    dataset = datasets.Dataset.from_dict({"text": ["a"] * len(cells), "label": cells})
    return dataset.cast_column("label", feature) if feature else dataset


@pytest.mark.parametrize(
    "cells",
    [
        [["cat", "dog"], [], ["rain"], ["dog"], ["cat"]],
        ["cat,dog", "", "rain", "dog", "cat"],
        ["1 1 0", "0 0 0", "0,0,1", "0;1;0", "[True, False, False]"],
        [" dog ; cat", None, "rain;", "dog", "cat"],
        ["['cat', 'dog']", "[]", '["rain"]', "['dog']", "[cat]"],
        ["['cat' 'dog']", "[]", "['rain']", "['dog']", "['cat']"],
        ["{cat,dog}", "{}", "{'rain'}", "('dog',)", "{cat}"],
        [[0, 1], None, [2], [1], [0]],
        [[1, 1, 0], [0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0]],
        [[1.0, 1.0, 0.0], None, [0.0, 0.0, 1.0], [0.0, 1.0, 0.0], [1.0, 0.0, 0.0]],
        ["[1 1 0]", "[0 0 0]", "[0, 0, 1]", "[0. 1. 0.]", "[1,0,0]"],
    ],
)
@pytest.mark.parametrize("problem", [None, MULTI])
def test_tags_as_people_write_them(cells, problem):
    assert read(rows(cells), problem)[::2] == (MULTI, [[1, 1, 0], [0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0]])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["b", "a ", "b"], (SINGLE, ["a", "b"], [1, 0, 1])),
        (["yes", "-", "#N/A", "None", "NaN"], (SINGLE, ["None", "yes"], [1, 0])),
        (["+", "-"], (SINGLE, ["+", "-"], [0, 1])),
        (["10", "2", "2.0", None], (SINGLE, ["2", "10"], [1, 0, 0])),
        ([True, False], (SINGLE, ["0", "1"], [1, 0])),
        (["caf\u00e9", "cafe\u0301", "tea"], (SINGLE, ["caf\u00e9", "tea"], [0, 0, 1])),
        (["NA", "null"], (SINGLE, ["NA", "null"], [0, 1])),
        (["tench, Tinca tinca", "crane"], (SINGLE, ["crane", "tench, Tinca tinca"], [1, 0])),
        ([[0, 0, 1], [1, 0, 0]], (SINGLE, ["0", "1", "2"], [2, 0])),
        ([2.5, 3.0, float("nan")], (REGRESSION, ["score"], [[2.5], [3]])),
        (["2.5", "0", "-1e2", ""], (REGRESSION, ["score"], [[2.5], [0], [pytest.approx(-100)]])),
    ],
)
def test_classes_and_numbers(cells, expected):
    assert read(rows(cells)) == expected


def test_declared_classes_keep_their_names_and_order():
    feature = datasets.ClassLabel(names=["z, y", "1.0", "unused"])
    assert read(rows([1, 0, -1], feature)) == (SINGLE, feature.names, [1, 0])
    assert read(rows([[0, 1], []], datasets.List(feature))) == (MULTI, feature.names, [[1, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("cells", "problem", "message"),
    [
        (["dog", "Dog", "cat"], None, r"'Dog' \(row 1\) and 'dog' \(row 0\)"),
        (["3,5", "2"], None, "a number or two tags"),
        (["1.5", "2.5", "high"], None, "row 2: the label must be 1 number"),
        ([[0, 1, 0], [1, 0, 1], [1, 0]], None, "row 2: the label must be 3 number"),
        ([["a", "b"], ["c"]], SINGLE, "row 0: it has several labels"),
        (["a", "a"], None, "1 different labels"),
    ],
)
def test_what_is_ambiguous_is_named(cells, problem, message):
    with pytest.raises(hf_d2v.UserError, match=message):
        read(rows(cells), problem)


def test_a_decimal_comma_in_regression():
    assert read(rows(["3,5", "2"]), REGRESSION)[2] == [[3.5], [2]]


def test_a_folder_for_each_class(tmp_path):
    for name in ("all/dog/a.wav", "all/dog/more/b.wav", "all/cat/c.wav", "stray.wav"):
        write_clip(tmp_path / name)
    assert read(tmp_path, modality="audio") == (SINGLE, ["cat", "dog"], [0, 1, 1])
    with pytest.raises(hf_d2v.UserError, match="no labels"):
        read(tmp_path / "all/cat", modality="audio")


def test_balanced_sampling_evens_out_the_classes():
    corpus = read_labels(
        hf_d2v.load_corpus(rows(["rare"] * 10 + ["common"] * 990), modality="text", labelled=True), SINGLE
    )
    plan = BatchPlan([1] * 1000, 50, 0, weights=LabelSet.found_in([corpus], SINGLE).balancing_weights(corpus.items))
    drawn = np.concatenate([plan.batch(step)[1] for step in range(60)])
    assert len(drawn) == 3000 and (drawn < 10).mean() == pytest.approx(0.5, abs=0.03)


def test_what_parts_the_tags_depends_on_the_column():
    assert read(rows(["dog cat", "dog", "cat"]), MULTI)[1] == ["cat", "dog"]
    assert read(rows(["sea waves", "dog"]), MULTI)[1] == ["dog", "sea waves"]
    assert read(rows(["Bee, wasp|Dog", "Dog"]), MULTI)[1] == ["Bee, wasp", "Dog"]
    assert read(rows(["Bark,Animal", "Meow,Animal"]))[:2] == (MULTI, ["Animal", "Bark", "Meow"])
    corpus = hf_d2v.load_corpus(rows(["Dog, Bee, wasp", "Bee, wasp,Dog"]), modality="text", labelled=True)
    assert [set(item.label) for item in read_labels(corpus, MULTI, ["Bee, wasp"]).items] == [{"Bee, wasp", "Dog"}] * 2


def test_a_row_for_each_tag_of_a_file(tmp_path):
    for name in "ab":
        write_clip(tmp_path / f"{name}.wav")
    (tmp_path / "t.csv").write_text("file,label\na.wav,dog\nb.wav,cat\na.wav,cat")
    assert read(tmp_path / "t.csv", MULTI, "audio")[2] == [[1, 1], [1, 0]]


@pytest.mark.parametrize("splits", [("training_set", "test_set"), ("seg_train", "seg_test", "seg_pred")])
def test_split_folders_are_not_classes(splits, tmp_path):
    for split in splits:
        for name in ("bullet_train", "test_tube", "cat", "dog"):
            write_clip(tmp_path / split / name / "a.wav")
    assert read(tmp_path, modality="audio")[2] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "cells", [["01", "1"], ["TRUE", "1", "0"], ["Sci/Tech", "sci/tech"], ["dog bark", "dog_bark"], ["1", "１", "x"]]
)
def test_two_spellings_never_become_two_classes(cells):
    with pytest.raises(hf_d2v.UserError, match="spell them alike"):
        read(rows(cells))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([0, 1, 2, -1], (SINGLE, ["0", "1", "2"], [0, 1, 2])),
        (["pos", "-1", "neg"], (SINGLE, ["neg", "pos"], [1, 0])),
        ([-1, 1], (SINGLE, ["-1", "1"], [0, 1])),
        ([-2, -1, 0, 2], (SINGLE, ["-2", "-1", "0", "2"], [0, 1, 2, 3])),
        (["0", "#N/A", "1", "NaN"], (SINGLE, ["0", "1"], [0, 1])),
        (["10 000", "2", "3E+00"], (SINGLE, ["2", "3", "10000"], [2, 0, 1])),
        (["1\u00a0250.5", "2,000", "0.5"], (REGRESSION, ["score"], [[1250.5], [2000], [0.5]])),
        (["1.125", "2.375"], (REGRESSION, ["score"], [[1.125], [2.375]])),
        (["wren", "owl", "wren owl"], (MULTI, ["owl", "wren"], [[0, 1], [1, 0], [1, 1]])),
        (
            ["wolf", "spider", "wolf spider", "sea lion"],
            (SINGLE, ["sea lion", "spider", "wolf", "wolf spider"], [2, 1, 3, 0]),
        ),
    ],
)
def test_marks_for_no_label_and_spaces_in_labels(cells, expected):
    assert read(rows(cells)) == expected


@pytest.mark.parametrize(
    ("cells", "problem", "settled"),
    [
        ([-1, 0, 1], SINGLE, [0, 1, 2]),
        (["12 345", "2"], REGRESSION, [[12345], [2]]),
        (["12 345", "12"], MULTI, [[1, 1], [1, 0]]),
        (["1.250", "2,5"], REGRESSION, [[1250], [2.5]]),
        (["1,250", "2,5"], REGRESSION, [[1.25], [2.5]]),
    ],
)
def test_the_problem_type_settles_what_is_ambiguous(cells, problem, settled):
    with pytest.raises(hf_d2v.UserError, match="--problem_type"):
        read(rows(cells))
    assert read(rows(cells), problem)[2] == settled


def test_a_comma_that_may_mark_thousands_or_decimals():
    with pytest.raises(hf_d2v.UserError, match="row 0: the comma in '1,250'"):
        read(rows(["1,250", "2"]), REGRESSION)


def test_numbers_are_not_matched_to_names_by_their_order():
    corpus = read_labels(hf_d2v.load_corpus(rows([0, 1]), modality="text", labelled=True), SINGLE)
    with pytest.raises(hf_d2v.UserError, match="write the names of the classes"):
        LabelSet(SINGLE, ["high", "low"]).require_known(corpus)
    assert LabelSet(SINGLE, ["LABEL_0", "LABEL_1"]).id_of("1") == LabelSet(SINGLE, ["00", "01"]).id_of("1") == 1


def test_new_labels_follow_the_known_ones():
    known = LabelSet(SINGLE, ["dog", "cat"])
    assert known.extended(LabelSet(SINGLE, ["ant", "Cat"])).names == ["dog", "cat", "ant"]
    assert known.extended(LabelSet(SINGLE, ["red", "blue"])) is None


def test_one_file_has_one_class(tmp_path):
    write_clip(tmp_path / "a.wav")
    (tmp_path / "t.csv").write_text("file,label\na.wav,dog\na.wav,cat")
    with pytest.raises(hf_d2v.UserError, match="gives one file different labels"):
        read(tmp_path / "t.csv", modality="audio")


@pytest.mark.parametrize("cell", [[{"start": 1.5, "labels": ["dog"]}], '[{"start": 1.5, "labels": ["dog"]}]'])
def test_the_regions_of_an_annotation_tool_are_not_taken_for_tags(cell):
    with pytest.raises(hf_d2v.UserError, match="row 0: its label is a record"):
        read(rows([cell, cell]))
