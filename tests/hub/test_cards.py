"""What a card and a report say about a score."""

import csv
import shutil

import pytest
from huggingface_hub import ModelCard

import hf_d2v
from hf_d2v.hub.card import _as_text


@pytest.fixture
def splits(speech, tmp_path):
    """Three voices under train/, and the fourth under test/ with one of its six files missing."""
    rows = list(csv.DictReader((speech / "metadata.csv").read_text().splitlines()))
    for split in ("train", "test"):
        folder = tmp_path / "secret" / split
        folder.mkdir(parents=True)
        own = [row for row in rows if row["file_name"].startswith("voice3") == (split == "test")]
        for row in own:
            shutil.copy(speech / row["file_name"], folder)
        lines = [f"{row['file_name']},{row['text']}" for row in own]
        (folder / "metadata.csv").write_text("\n".join(["file_name,text", *lines]))
    (tmp_path / "secret/test/voice3_0.wav").unlink()
    return tmp_path / "secret"


def test_a_score_names_its_split_its_skipped_rows_and_its_text_rules(recipes, splits, tmp_path):
    run = tmp_path / "run"
    hf_d2v.finetune(
        recipes["finetune"], splits, run, eval_split="test", max_steps=1, text_case="lower", language="pt-BR"
    )
    card = ModelCard.load(run / "README.md")
    result = card.data.eval_results[0]
    assert (result.dataset_split, result.dataset_args) == ("test", {"clips": 5, "skipped": 1})
    assert "lower case" in result.metric_args["text_rules"]
    assert (card.data.language, card.data.language_bcp47) == (["pt"], ["pt-BR"])
    assert "secret" not in card.content and "validation" not in card.content.lower()

    page, (verdict,) = hf_d2v.report(run)
    for text in (card.text, page.read_text().replace("&#39;", "'"), " ".join(verdict.reasons)):
        assert "5 clips of the author's own data (split test), 1 skipped; text rules: lower case" in text


def test_a_part_that_is_held_out_is_no_split(recipes, speech, tmp_path):
    hf_d2v.finetune(recipes["finetune"], speech, tmp_path, eval_fraction=0.25, max_steps=1, language="no")
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.eval_results[0].dataset_split is None and card.data.language == ["no"]
    assert "6 clips held out from the author's own data, 0 skipped" in card.text


def test_a_name_in_a_card_stays_text():
    assert _as_text("<b>a|b</b>\n[x](y)") == r"\<b\>a\|b\</b\> \[x\](y)"
