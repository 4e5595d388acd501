import json
import unicodedata
from itertools import product

import pytest
import torch
from helpers import noise, padded, read_log, small_model
from transformers import AutoProcessor, pipeline

import hf_d2v
from hf_d2v.data.text.vocabulary import Alphabet
from hf_d2v.models.joint_search import search

SPELLER = {"speller_size": 16, "vocab_size": 5, "speller_dropout": 0.0, "speller_layers": 2}
ENCODERS = [("speech-v1-base", {}), ("sound-v2-tiny", {}), ("tag-crnn", {"pyramid": True, "ctc_weight": 0.0})]


@pytest.mark.parametrize(("family", "fields"), ENCODERS)
def test_loss_and_transcript_do_not_depend_on_the_rest_of_the_batch(family, fields):
    model, clips = small_model(family, "seq2seq", **SPELLER, **fields), noise(9000, 14_000, 0)
    labels = torch.tensor([[1, 2, -100, -100], [3, 3, 4, 1], [-100] * 4])
    together = model(**padded(clips), labels=labels)
    alone = [model(clip[None], labels=row[row > 0][None]) for clip, row in zip(clips[:2], labels, strict=False)]
    torch.testing.assert_close(together.loss, (alone[0].loss + alone[1].loss) / 2)
    torch.testing.assert_close(together.logits[:1, : alone[0].logits.shape[1]], alone[0].logits, atol=1e-4, rtol=1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        model.train()(**padded(clips), labels=labels).loss.backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("weight", [0.0, 0.4])
def test_a_full_beam_finds_the_text_with_the_lowest_joint_loss(weight):
    model = small_model(
        "speech-v1-base", "seq2seq", **SPELLER | {"vocab_size": 3}, ctc_weight=weight, label_smoothing=0.0
    )
    model.speller.output.bias.data[0] = -3
    audio = torch.randn(1, 3000)
    frames, counts = model._encode(audio, None)
    texts = [text for length in range(4) for text in product((1, 2), repeat=length)]
    losses = {text: model._summed_loss(frames, counts, torch.tensor([[*text, -100]]))[0].item() for text in texts}
    ctc = model.lm_head(frames[0]).log_softmax(-1) if weight else None
    best = search(model.speller, frames[0], ctc, weight, width=50, blank=0, limit=3)[0]
    assert (tuple(best.labels), -best.score) == (
        min(losses, key=losses.get),
        pytest.approx(min(losses.values()), abs=1e-4),
    )


@pytest.mark.parametrize("recipe", ["las", "joint-ctc-attention", "ctc-deepspeech2"])
def test_each_recipe_learns_four_clips_for_every_interface(recipe, four_clips, tmp_path):
    plain = {"speed_perturbation": 0, "mask_time_prob": 0, "mask_feature_prob": 0, "hidden_dropout": 0, "bf16": False}
    sizes = {"hidden_size": 96, "learning_rate": 4e-3} | ({} if recipe == "las" else {"num_hidden_layers": 1})
    hf_d2v.finetune(recipe, four_clips, tmp_path, max_steps=150, **plain, **sizes)
    assert read_log(tmp_path)[-1]["eval_train_cer"] == 0
    corpus = hf_d2v.load_corpus(four_clips, transcribed=True)
    audio, said = [hf_d2v.load_audio(file) for file in corpus.inputs], [clip.text for clip in corpus.items]
    assert [
        result["text"] for result in pipeline("automatic-speech-recognition", tmp_path)(audio, batch_size=4)
    ] == said
    for beams in (1, 4):
        predictor = hf_d2v.Predictor(tmp_path, num_beams=beams)
        assert [word["word"] for word in predictor(audio[0], timestamps=True)["words"]] == said[0].split()
    if recipe != "ctc-deepspeech2":
        ids = predictor.model.generate(**predictor.inputs.pad(audio))
        assert AutoProcessor.from_pretrained(tmp_path).batch_decode(ids, group_tokens=False) == said


@pytest.mark.parametrize(("units", "count"), [("characters", 3), ("jamo", 7)])
def test_korean_in_syllables_or_jamo_however_it_is_encoded(units, count, tmp_path):
    text = "한국 가"
    hf_d2v.build_processor([unicodedata.normalize("NFD", text)], text_units=units).save_pretrained(tmp_path)
    tokenizer = AutoProcessor.from_pretrained(tmp_path).tokenizer
    alphabet = Alphabet(tokenizer)
    labels = alphabet.encode(text)
    assert len({*labels} - {alphabet.space}) == count - (units == "jamo") and alphabet.unknown not in labels
    assert alphabet.spell(labels) == tokenizer.decode(labels, group_tokens=False) == text


def test_cer_is_normalised_and_says_whether_spaces_count():
    cer, pair = (
        hf_d2v.metrics.load("cer"),
        {"predictions": [unicodedata.normalize("NFD", "한국가")], "references": ["한국 가"]},
    )
    assert (cer.compute(**pair), cer.compute(**pair, ignore_spaces=True)) == (0.25, 0)


def test_a_json_manifest_is_a_list_or_lines(four_clips, tmp_path):
    rows = [{"wav": f"voice0_{i}.wav", "text": "예약 {1}", "speaker_id": "007"} for i in range(2)]
    for content in (json.dumps(rows), json.dumps(rows, indent=2), "\n".join(map(json.dumps, rows))):
        (tmp_path / "a.json").write_text(content)
        corpus = hf_d2v.load_corpus(tmp_path / "a.json", transcribed=True, data_dir=four_clips)
        assert [(clip.text, clip.speaker) for clip in corpus.items] == [("예약 {1}", "007")] * 2
