"""Pushes to a mock Hub on loopback, and loads from it in a process that cannot import hf-d2v."""

import json
import re
import subprocess
import sys

import pytest
import torch
import yaml
from helpers import examples, small_model
from mock_hub import MockHub

import hf_d2v
from hf_d2v.data.labels.label_set import LabelSet
from hf_d2v.data.processors import train_tokenizer, vocabulary_fields
from hf_d2v.hub.card import CardFacts, save_with_card
from hf_d2v.hub.evaluation import Evaluation
from hf_d2v.modalities import inputs_for

HEADS = [
    *(("speech-v1-base", head) for head in ("encoder", "pretraining", "ctc", "seq2seq")),
    *((family, "classifier") for family in ("sound-v2-tiny", "tag-crnn")),
    *(
        (family, head)
        for family in ("vision-v1-base", "text-v2-tiny")
        for head in ("encoder", "pretraining", "classifier")
    ),
]
PUSH = """
import sys, hf_d2v, transformers
from pathlib import Path
from hf_d2v_cli.main import main
root, beeps, tagger = map(Path, sys.argv[1:])
for folder in sorted(root.glob("*-*")):
    hf_d2v.publish(folder, f"me/{folder.name}")
model = transformers.AutoModel.from_pretrained(root / "text-v2-tiny-encoder")
model.push_to_hub("me/plain")
transformers.Trainer(model, transformers.TrainingArguments(root / "trainer", hub_model_id="me/trainer")).push_to_hub()
main(["push", str(tagger), "scored", "--public", "--data", str(beeps)])
main(["finetune", "tag-tiny", "--data", str(beeps), "--output_dir", str(root / "run"), "--model", "me/scored",
      "--max_steps", "2", "--eval_fraction", "0.2", "--push_to_hub"])
"""
LOAD = """
import json, re, sys
sys.modules.update(dict.fromkeys(["hf_d2v", "soundfile", "soxr", "evaluate", "rapidfuzz"]))
import torch, transformers
from huggingface_hub import hf_hub_download
for repo, (name, inputs, expected) in torch.load(sys.argv[1]).items():
    auto_map = json.load(open(hf_hub_download(repo, "config.json")))["auto_map"]
    (auto,) = (auto for auto, target in auto_map.items() if target.endswith(f".{name}"))
    model, info = getattr(transformers, auto).from_pretrained(repo, trust_remote_code=True, output_loading_info=True)
    assert not any(info.values()), (repo, info)
    torch.testing.assert_close(model(**inputs)[0], expected)
    if repo not in ("me/plain", "me/trainer"):
        exec(re.search("```python(.*?)```", open(hf_hub_download(repo, "README.md")).read(), re.DOTALL)[1], {})
    model.save_pretrained(sys.argv[2])
    again = getattr(transformers, auto).from_pretrained(sys.argv[2], trust_remote_code=True)
    torch.testing.assert_close(again(**inputs)[0], expected)
processor = transformers.AutoProcessor.from_pretrained("me/speech-v1-base-ctc", trust_remote_code=True)
print(processor.tokenizer.decode([3, 2, 5]))
"""


def python(hub, home, *words):
    command = [sys.executable, *map(str, words)]
    return subprocess.run(
        command, env=hub.environment(home), capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=280
    )


def save(family, head, folder):
    """Returns the model's class, inputs and output."""
    fields, processor = {}, None
    if family.startswith("text"):
        processor = train_tokenizer([["some text"]], 270)
        fields = vocabulary_fields(processor)
    elif head in ("ctc", "seq2seq"):
        processor = hf_d2v.build_processor(["a b|"])
        fields = {"vocab_size": len(processor.tokenizer)}
    elif family == "sound-v2-tiny":
        fields = LabelSet("multi_label_classification", ["dog", "rain"]).config_fields()
    model = small_model(family, head, **fields)
    model.save_pretrained(folder)
    (processor or inputs_for(model.config).processor).save_pretrained(folder)
    collator = (
        hf_d2v.D2VDataCollatorForPreTraining if head == "pretraining" else hf_d2v.D2VDataCollatorForClassification
    )
    inputs = collator(model.config)(examples(model.config))
    return type(model).__name__, inputs, model(**inputs)[0].detach()


def metadata(card):
    return yaml.safe_load(re.match(r"---\n(.*?)\n---\n", card, re.DOTALL)[1])


@pytest.fixture(scope="module")
def pushed(tmp_path_factory, beeps, tagger):
    root = tmp_path_factory.mktemp("private_place")
    cases = {f"me/{family}-{head}": save(family, head, root / f"{family}-{head}") for family, head in HEADS}
    torch.save(cases | dict.fromkeys(["me/plain", "me/trainer"], cases["me/text-v2-tiny-encoder"]), root / "cases.pt")
    with MockHub() as hub:
        result = python(hub, root / "home", "-c", PUSH, root, beeps, tagger)
        assert result.returncode == 0, result.stderr
        yield hub, root


@pytest.mark.slow
def test_every_head_and_snippet_runs_without_the_package(pushed, tmp_path):
    hub, root = pushed
    result = python(hub, tmp_path / "home", "-c", LOAD, root / "cases.pt", tmp_path / "saved")
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-1] == "a |"
    assert result.stdout.count("'score'") == 7 and "{'text':" in result.stdout


@pytest.mark.slow
def test_a_repository_is_private_and_holds_only_the_model(pushed):
    hub, root = pushed
    assert (hub.private["me/run"], hub.private["me/scored"]) == (True, False)
    others = {name for name in hub.repos["me/run"] if not re.fullmatch(r"d2v_\w+\.py", name)}
    assert others == {"README.md", "config.json", "model.safetensors", "preprocessor_config.json"}
    for repo, files in hub.repos.items():
        for name, content in files.items() if repo != "me/trainer" else ():  # `Trainer` adds its own arguments
            assert str(root.parent).encode() not in content and b"hf_not_a_real" not in content, (repo, name)


@pytest.mark.slow
def test_cards_carry_real_scores_and_their_base_model(pushed):
    hub, root = pushed
    scored, run = (metadata(hub.repos[repo]["README.md"].decode()) for repo in ("me/scored", "me/run"))

    def results(card):
        return {metric["type"]: metric["value"] for metric in card["model-index"][0]["results"][0]["metrics"]}

    logged = json.loads((root / "run/log.jsonl").read_text().splitlines()[-1])
    assert results(scored) == {"lwlrap": 1, "lrap": 1, "map": 1}
    assert results(run)["lwlrap"] == round(logged["eval_lwlrap"], 4)
    assert (run["base_model"], run["pipeline_tag"]) == ("me/scored", "audio-classification")


@pytest.mark.slow
def test_a_failed_download_is_not_taken_for_an_absent_file(pushed, tmp_path, monkeypatch):
    hub, _ = pushed
    monkeypatch.setattr(hub, "broken", {"README.md"})
    result = python(hub, tmp_path / "home", "-m", "hf_d2v", "convert", "me/scored", tmp_path / "out")
    assert result.returncode == 2 and not (tmp_path / "out").exists()


def test_names_and_labels_stay_text(tmp_path):
    names = ["<img src=x>", "a|b\n---\nlicense: mit", "{{ 7 * 7 }}", "[x](y)"]
    model = small_model(
        "vision-v2-tiny", "classifier", **LabelSet("single_label_classification", names).config_fields()
    )
    facts = CardFacts({}, validation=Evaluation({"accuracy": 0.5}))
    save_with_card(model, None, tmp_path, "x: y\n---\n# `z`", facts)
    card = (tmp_path / "README.md").read_text()
    assert metadata(card)["model-index"][0]["name"] == "x: y --- # `z`" and "license" not in metadata(card)
    assert r"| Labels | \<img src=x\>, a\|b --- license: mit, {{ 7 \* 7 }}, \[x\](y) |" in card


def test_saving_leaves_the_users_own_code_alone(tmp_path):
    (tmp_path / "transformer.py").write_text("mine")
    small_model("text-v2-tiny", "encoder").save_pretrained(tmp_path)
    assert (tmp_path / "transformer.py").read_text() == "mine" and (tmp_path / "d2v_transformer.py").exists()
