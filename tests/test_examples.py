import json
import re
import runpy
import sys

import yaml
from helpers import ROOT, shrunk, weights
from PIL import Image

import hf_d2v


def run(monkeypatch, script, *words):
    monkeypatch.setattr(sys, "argv", [script, *map(str, words)])
    runpy.run_path(str(ROOT / "examples" / script))


def test_the_examples_pretrain_and_finetune(speech, tmp_path, monkeypatch, capsys):
    run(monkeypatch, "pretrain_with_trainer.py", speech, tmp_path / "encoder", 3)
    assert weights(tmp_path / "encoder")["teacher.num_updates"] == 3
    run(monkeypatch, "finetune_ctc_with_trainer.py", tmp_path / "encoder", speech, tmp_path / "ctc", 3)
    assert re.search(r"WER \d+", capsys.readouterr().out)
    run(monkeypatch, "finetune_speller_with_trainer.py", tmp_path / "encoder", speech, tmp_path / "speller", 1)
    assert hf_d2v.Predictor(tmp_path / "speller").head == "seq2seq"


def test_the_image_example(pictures, tmp_path, monkeypatch, capsys):
    hf_d2v.pretrain("vision-v2-tiny", pictures, tmp_path / "encoder", max_steps=1, num_hidden_layers=1)
    run(monkeypatch, "classify_images_with_trainer.py", tmp_path / "encoder", pictures, tmp_path / "classifier", 20)
    assert capsys.readouterr().out.splitlines()[-1] == "accuracy 100.0%"


def test_the_tagging_example(beeps, tmp_path, monkeypatch, capsys):
    hf_d2v.pretrain("sound-v2-tiny", beeps, tmp_path / "encoder", max_steps=1, num_hidden_layers=1)
    run(monkeypatch, "tag_sounds_with_trainer.py", tmp_path / "encoder", beeps, tmp_path / "tagger", 60)
    *_, score, tags = capsys.readouterr().out.splitlines()
    assert score == "label-weighted LRAP 1.000"
    assert sum(map(float, re.findall(r"'score': ([\d.e-]+)", tags))) > 1.2  # two tones, so no softmax


def test_the_glue_protocol_and_lora(reviews, tmp_path, monkeypatch, capsys):
    encoder = tmp_path / "encoder"
    hf_d2v.pretrain("text-v2-tiny", reviews, encoder, max_steps=1, **shrunk("text-v2-tiny"))
    dev = tmp_path / "dev.csv"
    dev.write_text("sentence,label\nA great film.,good\nA dull film.,bad")
    flags = ["--model", encoder, "--data", reviews, "--eval_data", dev, "--output_dir", tmp_path / "glue"]
    run(monkeypatch, "sweep.py", "--glue", *flags, "--set", "max_steps=1")
    scores = json.loads((tmp_path / "glue/scores.json").read_text())
    assert scores["metric"] == "accuracy" and list(map(len, scores["scores"].values())) == [5] * 4

    run(monkeypatch, "classify_text_with_lora.py", encoder, reviews, tmp_path / "lora", 3)
    assert re.search("'label': '(good|bad)'", capsys.readouterr().out)
    assert not weights(tmp_path / "lora")["d2v.encoder.layers.0.out.weight"].equal(
        weights(encoder)["d2v.encoder.layers.0.out.weight"]
    )


def test_an_ablation_is_swept_and_plotted(pictures, tmp_path, monkeypatch):
    (tmp_path / "small.yaml").write_text(yaml.safe_dump({"extends": "vision-v2-tiny", **shrunk("vision-v2-tiny")}))
    flags = ["--pretrain", tmp_path / "small.yaml", "--finetune", "classify-image-tiny", "--output_dir", tmp_path / "k"]
    for colour in ("red", "green"):
        (tmp_path / "dev" / colour).mkdir(parents=True)
        Image.new("RGB", (32, 32), colour).save(tmp_path / "dev" / colour / "plain.png")
    flags += ["--pretrain_data", pictures, "--data", pictures, "--eval_data", tmp_path / "dev"]
    run(monkeypatch, "sweep.py", "teacher_window", 1, "none", *flags, "--seeds", 2, "--set", "max_steps=2")
    windows = [
        json.loads(path.read_text())["teacher_window"] for path in sorted(tmp_path.glob("k/*/*/encoder/config.json"))
    ]
    assert windows == [1, 1, None, None] and (tmp_path / "k/scores.png").read_bytes().startswith(b"\x89PNG")


def test_the_manuals_snippet_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    assert names["wer"].name == "wer"
