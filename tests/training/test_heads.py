"""What becomes of a trained head when a run starts from its model."""

import shutil

import pytest
import torch
from helpers import read_log, weights
from transformers import AutoConfig, AutoProcessor

import hf_d2v

UNMOVED = {"max_steps": 1, "learning_rate": 0, "bf16": False}
NARROW = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def retold(folder, target, rewrite):
    """A copy of a corpus with other transcripts."""
    header, *rows = (shutil.copytree(folder, target) / "metadata.csv").read_text().splitlines()
    lines = [f"{file},{rewrite(text)},{speaker}" for file, text, speaker in (row.split(",") for row in rows)]
    (target / "metadata.csv").write_text("\n".join([header, *lines]), encoding="utf-8")
    return target


def heard(model, clips):
    predictor = hf_d2v.Predictor(model)
    return [predictor(file)["text"] for file in sorted(clips.glob("*.wav"))]


def vocabulary(model):
    return AutoProcessor.from_pretrained(model).tokenizer.get_vocab()


def test_a_new_character_changes_no_transcript_and_its_run_resumes(recogniser, four_clips, tmp_path):
    data, run = retold(four_clips, tmp_path / "data", lambda text: text + " é"), tmp_path / "run"
    hf_d2v.finetune("ctc-tiny", data, run, recogniser, **UNMOVED)
    known = vocabulary(recogniser)
    assert vocabulary(run) == known | {"é": len(known)}
    assert torch.equal(weights(run)["lm_head.weight"][:-1], weights(recogniser)["lm_head.weight"])
    assert heard(run, four_clips) == heard(recogniser, four_clips)
    hf_d2v.finetune("ctc-tiny", data, run, recogniser, **UNMOVED | {"max_steps": 2})
    assert read_log(run)[-1]["step"] == 2 and len(weights(run)["lm_head.bias"]) == len(known) + 1


def test_letters_in_the_other_case_take_over_what_was_learned(recogniser, four_clips, tmp_path):
    data = retold(four_clips, tmp_path / "data", str.upper)
    hf_d2v.finetune("ctc-tiny", data, tmp_path / "run", recogniser, **UNMOVED)
    assert heard(tmp_path / "run", four_clips) == [text.upper() for text in heard(recogniser, four_clips)]


@pytest.mark.parametrize(("keep_head", "is_kept"), [(None, False), (True, True)])
def test_another_script_gets_a_new_head_unless_asked(keep_head, is_kept, recogniser, four_clips, tmp_path, caplog):
    data = retold(four_clips, tmp_path / "data", lambda _: "да нет")
    hf_d2v.finetune("ctc-tiny", data, tmp_path / "run", recogniser, keep_head=keep_head, **UNMOVED)
    assert ("a" in vocabulary(tmp_path / "run")) == is_kept
    assert ("head is replaced" in caplog.text) != is_kept


def test_a_speller_grows_with_its_ctc_head(four_clips, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    hf_d2v.finetune("joint-ctc-attention", four_clips, first, speller_size=8, beam_width=1, **NARROW, **UNMOVED)
    data = retold(four_clips, tmp_path / "data", lambda text: text + "é")
    hf_d2v.finetune("joint-ctc-attention", data, second, first, **UNMOVED)
    before, after = weights(first), weights(second)
    grown = {name for name in before if len(after[name]) == len(before[name]) + 1}
    assert {name.rpartition(".")[0] for name in grown} == {"lm_head", "speller.embedding", "speller.output"}
    assert all(torch.equal(after[name][: len(weight)], weight) for name, weight in before.items())


@pytest.mark.parametrize(
    ("tags", "flags", "expected"),
    [
        ("low;hum", {}, ["high", "low", "middle", "hum"]),
        ("low;high", {}, ["high", "low", "middle"]),
        ("low;hum", {"keep_head": False}, ["hum", "low"]),
        ("owl;wren", {}, ["owl", "wren"]),
        ("owl;wren", {"keep_head": True}, ["high", "low", "middle", "owl", "wren"]),
    ],
)
def test_new_labels_follow_the_known_ones(tags, flags, expected, tagger, beeps, tmp_path):
    (tmp_path / "tags.csv").write_text(f"path,labels\n{beeps.with_suffix('')}/1.wav,{tags}")
    hf_d2v.finetune("tag-tiny", tmp_path / "tags.csv", tmp_path / "run", tagger, **UNMOVED, **flags)
    assert list(AutoConfig.from_pretrained(tmp_path / "run").id2label.values()) == expected
    rows = weights(tmp_path / "run")["classifier.weight"][:3]
    assert torch.equal(rows, weights(tagger)["classifier.weight"]) == ("middle" in expected)


def test_pretraining_says_that_it_leaves_a_head_out(recogniser, four_clips, tmp_path, caplog):
    hf_d2v.pretrain("speech-continue", four_clips, tmp_path, recogniser, min_seconds=0, **UNMOVED)
    assert f"The CTC head of {recogniser} is left out" in caplog.text


def test_validation_does_not_charge_what_the_model_cannot_write(recogniser, four_clips, tmp_path, speech):
    shouted = retold(four_clips, tmp_path / "shouted", lambda text: text.upper() + "!")
    options = {"eval_data": shouted, "drop_overlap": True}
    hf_d2v.finetune("ctc-tiny", speech, tmp_path / "run", recogniser, **options, **UNMOVED)
    assert read_log(tmp_path / "run")[-1]["eval_wer"] == 0
