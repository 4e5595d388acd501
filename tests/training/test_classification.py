"""Images, text and sounds, from files to scores."""

import json
import logging
import shutil
import tracemalloc

import datasets
import numpy as np
import pytest
import soundfile
import torch
from helpers import TONES, read_log, shrunk, tones, weights
from PIL import ImageOps
from transformers import AutoConfig, AutoTokenizer, EvalPrediction, pipeline

import hf_d2v
from hf_d2v.data.batching.plan import MicroBatches
from hf_d2v.hub.loading import open_model
from hf_d2v.tasks.classification import ClassificationTask
from hf_d2v.training.loop import Loop
from hf_d2v.training.run import open_run
from hf_d2v_cli.main import main

QUICK = {"max_steps": 6, "logging_steps": 1, "save_steps": 3, "bf16": False}


def pretrain(family, data, folder, **overrides):
    size = {"batch_seconds": 6} if family.startswith("sound") else {"batch_size": 8}
    text = {"tokenizer_name": None, "vocab_size": 320} if family.startswith("text") else {}
    options = shrunk(family) | QUICK | size | text | overrides
    if options.get("tokenizer_name"):
        del options["vocab_size"]
    hf_d2v.pretrain(family, data, folder, **options)
    return folder


def score(folder, data):
    predictor = hf_d2v.Predictor(folder)
    return predictor.evaluate(predictor.load_corpus(data))


def printed(capsys, *words):
    capsys.readouterr()
    main(list(map(str, words)))
    return capsys.readouterr().out.splitlines()


@pytest.fixture(scope="module")
def text_encoder(tmp_path_factory, reviews):
    return pretrain("text-v1-base", reviews, tmp_path_factory.mktemp("text"))


@pytest.fixture(scope="module")
def sentiment(tmp_path_factory, text_encoder, reviews):
    folder, options = tmp_path_factory.mktemp("sentiment"), {"max_steps": 80, "batch_size": 16, "learning_rate": 5e-3}
    hf_d2v.finetune("classify-text-tiny", reviews, folder, text_encoder, hidden_dropout=0, bf16=False, **options)
    return folder


@pytest.mark.parametrize(
    ("family", "data"), [("vision-v1-base", "pictures"), ("text-v2-tiny", "reviews"), ("sound-v2-tiny", "beeps")]
)
def test_a_broken_and_split_run_ends_as_an_unbroken_one(family, data, request, tmp_path, monkeypatch):
    data, real = request.getfixturevalue(data), Loop._step
    pretrain(family, data, tmp_path / "whole", eval_fraction=0.2, adam_epsilon=1e-4)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Loop, "_step", lambda self, step, *x: real(self, step, *x) if step < 5 else 1 / 0)
        pretrain(family, data, tmp_path / "broken", eval_fraction=0.2, adam_epsilon=1e-4)
    pretrain(family, data, tmp_path / "broken", eval_fraction=0.2, adam_epsilon=1e-4, gradient_accumulation_steps=3)
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), atol=2e-5, rtol=0)
    assert read_log(tmp_path / "broken")[-1]["eval_loss"] == pytest.approx(
        read_log(tmp_path / "whole")[-1]["eval_loss"], rel=1e-3
    )


@pytest.mark.parametrize("family", ["vision-v1-base", "vision-v2-tiny"])
def test_images_at_another_resolution_with_a_corrupt_one(family, pictures, tmp_path, capsys):
    data = shutil.copytree(pictures, tmp_path / "data")
    (data / "red/broken.jpg").write_text("not a picture")
    encoder, folder = pretrain(family, data, tmp_path / "encoder"), tmp_path / "classifier"
    options = {"max_steps": 40, "batch_size": 12, "learning_rate": 5e-3, "rand_augment": 0, "bf16": False}
    mirrored = shutil.copytree(pictures, tmp_path / "mirrored")
    for file in mirrored.glob("*/*.png"):
        ImageOps.mirror(hf_d2v.load_image(file)).save(file)
    (mirrored / "blue/torn.jpg").write_text("nor is this")
    hf_d2v.finetune("classify-image-tiny", data, folder, encoder, mirrored, image_size=32, **options)
    for run in (encoder, folder):
        assert "red/broken.jpg" in (run / "skipped.jsonl").read_text()
    assert "24 images of the author's own data, 1 skipped" in (folder / "README.md").read_text()
    assert score(folder, data).items() >= {"accuracy": 1, "images": 24, "skipped": 1}.items()
    assert read_log(folder)[-1]["eval_accuracy"] == 1

    file = str(data / "blue/3.png")
    (ours,) = map(json.loads, printed(capsys, "predict", "--model", folder, file, "--json"))
    stock = pipeline("image-classification", folder, image_processor=open_model(folder).processor)(file)
    assert [entry | {"score": pytest.approx(entry["score"], abs=1e-4)} for entry in stock] == ours["labels"]
    embed = pipeline("image-feature-extraction", encoder, image_processor=open_model(encoder).processor, pool=True)
    assert embed(file)[0] == pytest.approx(hf_d2v.Predictor(encoder)(file)["embedding"], abs=1e-4)


def test_the_second_stage_restarts_schedule_and_teacher(pictures, tmp_path):
    first = pretrain("vision-v1-base", pictures, tmp_path / "first", warmup_steps=2)
    pretrain(
        "vision-v1-base",
        pictures,
        tmp_path / "second",
        model=first,
        warmup_steps=2,
        ema_decay=0.9999,
        ema_end_decay=0.9999,
    )
    assert [read_log(tmp_path / "second")[0][name] for name in ("learning_rate", "ema_decay")] == [0, 0.9999]
    assert weights(tmp_path / "second")["teacher.num_updates"] == 6


def test_texts_through_every_interface(sentiment, text_encoder, reviews, tmp_path, capsys):
    assert score(sentiment, reviews).items() >= {"accuracy": 1, "f1": 1, "matthews_correlation": 1}.items()
    text = "The plot was lovely."
    best = hf_d2v.Predictor(sentiment)(text)["labels"][0]
    assert pipeline("text-classification", sentiment)(text) == [
        {"label": "good", "score": pytest.approx(best["score"])}
    ]
    tokens = np.array(pipeline("feature-extraction", text_encoder)(text))[0]
    assert tokens.mean(0) == pytest.approx(hf_d2v.Predictor(text_encoder)(text)["embedding"], abs=1e-5)

    assert printed(capsys, "predict", "--model", sentiment, text)[0].startswith("good ")
    (tmp_path / "in.txt").write_text(f"{text}\n\n{'very ' * 500}dull")
    lines = list(map(json.loads, printed(capsys, "predict", "--model", sentiment, tmp_path / "in.txt", "--json")))
    assert [(line["row"], "truncated" in line) for line in lines] == [("line 1", False), ("line 3", True)]


def test_an_unseen_label_names_its_row(sentiment, text_encoder, reviews, tmp_path):
    (tmp_path / "test.csv").write_text("sentence,label\nfine,GOOD\nso so,neutral")
    with pytest.raises(hf_d2v.UserError, match="line 3: the label 'neutral' is not among those trained on"):
        score(sentiment, tmp_path / "test.csv")
    with pytest.raises(hf_d2v.UserError, match="line 3: the label 'neutral'"):
        hf_d2v.finetune("classify-text-tiny", reviews, tmp_path / "run", text_encoder, tmp_path / "test.csv")
    assert not (tmp_path / "run").exists()


def test_pairs_as_regression_with_an_empty_and_an_over_long_row(text_encoder, tmp_path, caplog):
    rows = {"sentence1": ["fine", "poor"] * 4 + ["", "long " * 99], "sentence2": ["film"] * 10, "label": [4.5, 0.5] * 5}
    data = datasets.Dataset.from_dict(rows)
    hf_d2v.finetune("classify-text-tiny", data, tmp_path, text_encoder, max_steps=100, learning_rate=1e-2, bf16=False)
    assert "no text (row 8)" in caplog.text and "cut to 32 tokens, such as row 9" in caplog.text
    assert score(tmp_path, data)["pearsonr"] > 0.9
    assert hf_d2v.Predictor(tmp_path)(("fine", "film"))["labels"][0]["score"] > 3.5
    with pytest.raises(hf_d2v.UserError, match="trained on pairs"):
        hf_d2v.Predictor(tmp_path)("fine")


def test_the_head_is_kept_only_for_the_same_labels(sentiment, reviews, tmp_path, caplog):
    hf_d2v.finetune("classify-text-tiny", reviews, tmp_path / "same", sentiment, max_steps=1, learning_rate=0)
    assert torch.equal(*(weights(run)["classifier.weight"] for run in (sentiment, tmp_path / "same")))
    assert "replaced" not in caplog.text
    (tmp_path / "other.csv").write_text("text,label\na,yes\nb,no")
    hf_d2v.finetune(
        "classify-text-tiny", tmp_path / "other.csv", tmp_path / "other", sentiment, max_steps=1, learning_rate=0
    )
    assert not torch.equal(*(weights(run)["classifier.weight"] for run in (sentiment, tmp_path / "other")))
    assert "its head is replaced" in caplog.text


def test_a_tokenizer_by_name_gets_the_tokens_it_lacks(text_encoder, reviews, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(text_encoder)
    tokenizer.mask_token = tokenizer.pad_token = None
    tokenizer.backend_tokenizer.post_processor = None
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    config = AutoConfig.from_pretrained(
        pretrain("text-v2-tiny", reviews, tmp_path / "run", tokenizer_name=str(tmp_path / "tokenizer"))
    )
    assert (config.vocab_size, config.pad_token_id, config.mask_token_id) == (len(tokenizer), 1, 4)
    saved = AutoTokenizer.from_pretrained(tmp_path / "run")
    assert saved.decode(saved("a", "b").input_ids) == "<s>a</s></s>b</s>"


def test_tags_through_every_interface(tagger, beeps, capsys):
    assert score(tagger, beeps).items() >= {"lwlrap": 1, "map": 1, "clips": 24}.items()
    assert printed(capsys, "evaluate", "--model", tagger, "--data", beeps)[1].startswith("Weakest classes by LRAP: ")
    for seconds in (1, 3.3):
        audio = tones(["low", "high"], seconds)
        ours = hf_d2v.Predictor(tagger)(audio)["labels"]
        assert [entry["score"] > 0.5 for entry in ours] == [True, True, False] and ours[2]["label"] == "middle"
        stock = pipeline("audio-classification", tagger)(audio, function_to_apply="sigmoid")
        assert {e["label"]: e["score"] for e in stock} == pytest.approx(
            {e["label"]: e["score"] for e in ours}, abs=1e-4
        )


def test_timestamps_say_when_a_sound_occurs(tagger, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write(
        "=x.wav", np.concatenate([tones([], 2), tones(["high"], 3), tones([], 1), tones(["low"], 1.5)]), 16_000
    )
    header, *rows = (
        line.split("\t") for line in printed(capsys, "predict", "--model", tagger, "=x.wav", "--timestamps")
    )
    assert header == ["file", "start", "end", "label", "score"]
    assert [row[:4] for row in rows] == [["'=x.wav", "2.0", "5.0", "high"], ["'=x.wav", "6.0", "7.5", "low"]]


def test_memory_does_not_grow_with_the_recording(tagger, tmp_path):
    predictor, peaks = hf_d2v.Predictor(tagger), []
    for minutes in (11, 30):
        with soundfile.SoundFile(tmp_path / "long.wav", "w", 16_000, 1) as file:
            for minute in range(minutes):
                file.write(tones(["middle"] * (minute == 9), 60))
        tracemalloc.start()
        (event,) = predictor(tmp_path / "long.wav", timestamps=True)["events"]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert (event["start"], event["end"], event["label"]) == (540, 600, "middle")
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize(
    ("recipe", "options"),
    [("tag-crnn", {}), ("classify-audio-tiny", {"sampling_rate": 32_000, "pooling": "attention"})],
)
def test_long_clips_are_trained_on_in_windows(recipe, options, tmp_path, caplog):
    caplog.set_level(logging.INFO, "hf_d2v")
    for name in TONES:
        (tmp_path / "data" / name).mkdir(parents=True)
        soundfile.write(tmp_path / "data" / name / "a.wav", tones([name], 2.5), 16_000)
    run = {
        "max_steps": 60,
        "mixup_prob": 0,
        "max_seconds": 1,
        "balanced_sampling": True,
        "num_hidden_layers": 1,
        "bf16": False,
    }
    hf_d2v.finetune(recipe, tmp_path / "data", tmp_path / "run", **run, **options)
    assert "Fine-tuning on 9 clips" in caplog.text
    scores = score(tmp_path / "run", tmp_path / "data")
    assert scores["clips"] == 3 and set(scores["per_class"].values()) == {1}


def test_a_single_tag_is_ranked_by_average_precision_and_ties_by_loss():
    metrics = hf_d2v.ClassificationMetrics(hf_d2v.recipe_config("tag-tiny", num_labels=1))
    logits = np.array([[[-1], [1]], [[1], [-1]], [[3], [-3]]], np.float32)
    wrong, right, sure = (metrics(EvalPrediction(x, np.array([[1], [0]], np.float32)))["rank"] for x in logits)
    assert sure < right < wrong


def test_spawned_loader_workers_get_the_same_examples(pictures, tmp_path):
    with open_run("finetune", "classify-image-tiny", tmp_path, None, {}) as run:
        task = ClassificationTask(run, pictures, None)
    batches = MicroBatches(task.data.train, task.data.plan, 1, 1, task.mixing)
    (got,) = torch.utils.data.DataLoader(
        batches, collate_fn=task.collator, num_workers=1, multiprocessing_context="spawn"
    )
    torch.testing.assert_close(got, task.collator([batches[0]]))


def test_a_frozen_encoder_stays_random_from_scratch(beeps, tmp_path):
    hf_d2v.finetune("tag-crnn", beeps, tmp_path, max_steps=3, save_steps=2, freeze_encoder=True)
    early, late = weights(tmp_path / "checkpoint-2"), weights(tmp_path)
    assert {name for name in late if not torch.equal(early[name], late[name])} == {
        "classifier.weight",
        "classifier.bias",
    }
