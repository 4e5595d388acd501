import csv
import json
import shutil

import pytest
from helpers import write_clip
from scripted import Scripted, run

import hf_d2v


def table(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("file_name", "text"), *rows])
    return path


@pytest.fixture
def score(monkeypatch, tmp_path, capsys):
    """Evaluates a model that knows just the characters of what it hears."""

    def score(heard, reference, *flags, **rules):
        model = Scripted(monkeypatch, tmp_path / "model", heard, **rules)
        data = table(tmp_path / "test.csv", [(model.recording(heard), reference)])
        return run(capsys, "evaluate", "--model", model.folder, "--data", data, *flags)

    return score


@pytest.mark.parametrize(
    ("heard", "reference", "rules"),
    [
        ("IT'S WELL KNOWN SHE SAID", "“It’s well-known,” she said.", "upper case, punctuation removed"),
        ("its late", "'It's late!'", "lower case, punctuation removed"),
        ("м'яч", "Мʼяч.", "lower case, punctuation removed"),
        ("DON'T GO", "Don´t | go", "upper case, punctuation removed"),
        ("l’eau", "L'eau.", "lower case, punctuation removed"),
        ("Yes, quite so", "Yes, Quite so!", "letter case kept, punctuation kept, but for the marks that the model"),
        ("你好世界", "你好，世界。", "letter case kept, punctuation removed"),
    ],
)
def test_a_model_is_not_charged_for_what_it_cannot_write(heard, reference, rules, score):
    scores = json.loads(score(heard, reference, "--json")[1])
    assert (scores["wer"], scores["cer"]) == (0, 0)
    assert scores["text_rules"].startswith(rules)


@pytest.mark.parametrize(
    ("heard", "reference", "flags", "wer"),
    [
        ("No, no more", "no no, more", [], 2 / 3),
        ("No, no more", "no no, more", ["--remove_punctuation"], 1 / 3),
        ("No, no more", "no no, more", ["--remove_punctuation", "--text_case", "upper"], 0),
        ("NO MORE", "No MORE", ["--text_case", "keep"], 1 / 2),
        ("NO MORE", "no more.", ["--remove_punctuation", "false"], 1 / 2),
        ("ılık içki", "ILIK İçki", ["--language", "tr"], 0),
    ],
)
def test_it_is_charged_for_what_it_can_write_or_is_asked_to(heard, reference, flags, wer, score):
    assert json.loads(score(heard, reference, "--json", *flags)[1])["wer"] == pytest.approx(wer)


def test_a_case_that_depends_on_the_language_is_not_guessed(score):
    status, _, err = score("ılık içki", "ILIK İçki")
    assert status == 2 and "--language tr" in err
    assert score("ılık içki", "ILIK İçki", language="tr")[1].startswith("WER 0.00%")


def test_a_score_says_what_it_came_from(monkeypatch, tmp_path, capsys):
    model = Scripted(monkeypatch, tmp_path / "model", "AB")
    (tmp_path / "data").mkdir()
    for split in ("train", "test"):
        (tmp_path / "data" / split).mkdir()
        rows = [(model.recording("AB", f"data/{split}/{i}.wav").name, "ab") for i in range(4)]
        table(tmp_path / "data" / split / "metadata.csv", [*rows, ("gone.wav", "ba")])
    out = run(capsys, "evaluate", "--model", model.folder, "--data", tmp_path / "data")[1]
    assert out.splitlines()[2:] == [
        "Text rules: upper case, punctuation removed",
        f"4 clips scored, 1 skipped, from {tmp_path / 'data'} (split test)",
    ]


def test_training_rows_are_scored_only_when_they_are_named(recogniser, four_clips, tmp_path, capsys):
    def evaluate(data, *flags):
        return run(capsys, "evaluate", "--model", recogniser, "--data", data, *flags)

    renamed = shutil.copyfile(four_clips / "voice0_0.wav", tmp_path / "other.wav")
    mixed = table(tmp_path / "mixed.csv", [(write_clip(tmp_path / "new.wav"), "ma"), (renamed, "ma")])
    status, out, err = evaluate(mixed)
    assert (status, out) == (2, "") and "trained on 1 of the 2 clips" in err and "other.wav" in err
    assert json.loads(evaluate(mixed, "--allow_training_rows", "--json")[1])["trained_on"] == 1

    assert evaluate(shutil.copytree(four_clips, tmp_path / "test"))[0] == 2
    assert "trained on 4 of them, so this is no test score" in evaluate(four_clips)[1]


def test_python_refuses_training_rows_too(recogniser, four_clips, tmp_path):
    predictor = hf_d2v.Predictor(recogniser)
    corpus = predictor.load_corpus(table(tmp_path / "some.csv", [(four_clips / "voice0_0.wav", "ma")]))
    with pytest.raises(hf_d2v.UserError, match="trained on 1 of the 1 clips"):
        predictor.evaluate(corpus)
    assert predictor.evaluate(corpus, allow_training_rows=True)["trained_on"] == 1
