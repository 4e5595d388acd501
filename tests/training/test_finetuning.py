import json
import shutil

import pytest
import torch
from helpers import read_log, weights, write_clip
from transformers import AutoProcessor, pipeline

import hf_d2v
from hf_d2v.tasks.ctc import CTCMetrics
from hf_d2v.training.run_folder import RunFolder


def changed(before, after):
    """The parts of the encoder whose weights differ between two saved models."""
    before, after = weights(before), weights(after)
    names = [name for name in after if name.startswith("d2v.") and not torch.equal(before[name], after[name])]
    return {".".join(name.split(".")[1:3]) for name in names}


def retold(folder, target, rewrite):
    """A copy of a corpus with other transcripts."""
    header, *rows = (shutil.copytree(folder, target) / "metadata.csv").read_text().splitlines()
    cells = [row.split(",") for row in rows]
    (target / "metadata.csv").write_text("\n".join([header, *(f"{a},{rewrite(b)},{c}" for a, b, c in cells)]))
    return target


def test_four_clips_are_learned_exactly(recogniser, four_clips):
    scores = hf_d2v.Predictor(recogniser).evaluate(hf_d2v.load_corpus(four_clips, transcribed=True))
    assert (scores["cer"], scores["clips"]) == (0, 4)
    last = read_log(recogniser)[-1]
    assert 0 < last["eval_train_blank_share"] < 1
    assert last["samples"][0]["prediction"] == last["samples"][0]["reference"]


def test_the_result_works_in_a_pipeline(recogniser, four_clips):
    corpus, recognise = hf_d2v.load_corpus(four_clips), pipeline("automatic-speech-recognition", model=str(recogniser))
    audio = [hf_d2v.load_audio(file) for file in corpus.inputs]
    for batch_size in (1, 4):
        assert [out["text"] for out in recognise(audio, batch_size=batch_size)] == [clip.text for clip in corpus.items]
    times = [word["timestamp"] for word in recognise(audio[0], return_timestamps="word")["chunks"]]
    assert times == sorted(times) and corpus.items[0].size / 2 < times[-1][1] <= corpus.items[0].size + 0.04


def test_accumulation_changes_nothing(recipes, speech, tmp_path):
    for parts in (1, 3, 9):
        hf_d2v.finetune(recipes["finetune"], speech, tmp_path / str(parts), gradient_accumulation_steps=parts)
        curves = [[(x["loss"], x["grad_norm"]) for x in read_log(tmp_path / name)] for name in ("1", str(parts))]
        torch.testing.assert_close(*curves, atol=0, rtol=1e-4)


def test_the_head_learns_first_and_the_front_end_never(recipes, pretrained, speech, tmp_path):
    hf_d2v.finetune(recipes["finetune"], speech, tmp_path, pretrained, head_only_steps=4, freeze_feature_encoder=True)
    assert changed(pretrained, tmp_path / "checkpoint-4") == set()
    assert {"encoder.layers", "frontend.projection"} <= changed(pretrained, tmp_path)
    assert not {"frontend.convs", "frontend.conv_norms"} & changed(pretrained, tmp_path)


def test_nothing_is_frozen_from_scratch(recipes, speech, tmp_path):
    recipe, run = tmp_path / "recipe.yaml", tmp_path / "run"
    recipe.write_text(f"extends: {recipes['finetune']}\nhead_only_steps: 99\nfreeze_feature_encoder: true")
    hf_d2v.finetune(recipe, speech, run)
    assert {"frontend.convs", "encoder.layers"} <= changed(run / "checkpoint-4", run)


@pytest.mark.parametrize("wers", [[0.9, 0.2, 0.5, 0.6], [1, 1.1, 1, 1]])
def test_the_best_checkpoint_is_the_result(wers, recipes, speech, tmp_path, monkeypatch):
    scores = ({"wer": wer, "cer": cer} for wer, cer in zip(wers, [0.8, 0.1, 0.2, 0.3], strict=True))
    monkeypatch.setattr("hf_d2v.tasks.ctc.error_rates", lambda *_: next(scores))
    hf_d2v.finetune(recipes["finetune"], speech, tmp_path, eval_fraction=0.2, eval_steps=2, save_steps=100)
    assert changed(tmp_path / "checkpoint-4", tmp_path) == set()
    assert changed(tmp_path / "checkpoint-8", tmp_path)
    assert f"WER {wers[1]:.2%}" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize("stop", [6, 8])
def test_a_resumed_run_is_the_unbroken_one(stop, recipes, pretrained, speech, tmp_path, monkeypatch):
    def run(name):
        options = {"hidden_dropout": 0.1, "head_only_steps": 5, "eval_fraction": 0.2, "save_steps": 2}
        hf_d2v.finetune(recipes["finetune"], speech, tmp_path / name, pretrained, **options)

    def interrupt(self, step, *args, commit=RunFolder.commit):
        if step == stop:
            raise KeyboardInterrupt
        commit(self, step, *args)

    run("whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "commit", interrupt)
        run("broken")
    (tmp_path / "broken/checkpoint-9").mkdir()  # as a kill during a save leaves it
    run("broken")
    assert [x["loss"] for x in read_log(tmp_path / "broken")] == [x["loss"] for x in read_log(tmp_path / "whole")]
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), atol=0, rtol=0)


def test_text_rules_are_saved_and_used_in_scoring(recogniser, four_clips, tmp_path):
    shouted = retold(four_clips, tmp_path / "shouted", lambda text: text.upper() + "!")
    corpus = hf_d2v.load_corpus(shouted, transcribed=True)
    assert hf_d2v.Predictor(recogniser).evaluate(corpus, text_case="keep", remove_punctuation=False)["wer"] == 1

    hf_d2v.finetune("ctc-tiny", shouted, tmp_path / "run", max_steps=250, text_case="lower", remove_punctuation=True)
    assert "!" not in AutoProcessor.from_pretrained(tmp_path / "run").tokenizer.get_vocab()
    assert hf_d2v.Predictor(tmp_path / "run").evaluate(corpus)["wer"] == 0


def test_a_clip_too_short_for_its_text_is_named(recipes, speech, tmp_path):
    data = shutil.copytree(speech, tmp_path / "data")
    write_clip(data / "brief.wav", 0.04)  # 2 frames
    with (data / "metadata.csv").open("a") as file:
        file.write("brief.wav,aa,x\n")
    hf_d2v.finetune(recipes["finetune"], data, tmp_path / "run", max_steps=1)
    skip = json.loads((tmp_path / "run/skipped.jsonl").read_text())
    assert skip == {"name": f"line 26, {data / 'brief.wav'}", "reason": "too short to spell its transcript"}


def test_a_lasting_all_blank_state_is_reported(recipes, speech, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(CTCMetrics, "best_labels", staticmethod(lambda logits, labels: 0 * logits.argmax(-1)))
    hf_d2v.finetune(recipes["finetune"], speech, tmp_path, eval_steps=2)
    assert "only blanks at step 6" in caplog.text and "only blanks at step 4" not in caplog.text


def test_an_extended_run_takes_new_intervals_but_no_other_start(recipes, pretrained, speech, tmp_path):
    hf_d2v.finetune(recipes["finetune"], speech, tmp_path, pretrained, max_steps=2)
    hf_d2v.finetune(recipes["finetune"], speech, tmp_path, pretrained, max_steps=7, logging_steps=5, save_steps=9)
    assert [line["step"] for line in read_log(tmp_path)] == [1, 2, 5, 7]
    with pytest.raises(hf_d2v.UserError, match="start is a model with checksum"):
        hf_d2v.finetune(recipes["finetune"], speech, tmp_path, pretrained / "checkpoint-4", max_steps=7)
