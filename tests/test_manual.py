"""Runs the manual's commands, page by page, on small stand-ins for the files and models that they name."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
import transformers
from helpers import ROOT, SHARED, SMALL, write_shards
from mock_hub import MockHub

import hf_d2v
from hf_d2v.data.audio.synthetic import write_corpus
from hf_d2v.recipes import loading, recipe_files
from hf_d2v_cli.main import main

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "\nhf-d2v " in page.read_text()]
SHRUNK = {name: value for name, value in SMALL.items() if "conv_pos" not in name} | {"hidden_size": 48}


@pytest.fixture(autouse=True)
def _small_recipes(monkeypatch):
    def read(name):
        values = recipe_files.read_recipe(name)
        values = recipe_files.override(values, {"max_steps": 2, "bf16": False, "head_only_steps": 0})
        values |= {"batch_seconds": 4} if "batch_seconds" in values else {"batch_size": 4}
        if values["task"] == "pretrain":
            values |= {"shuffle_buffer": 10} | ({"min_seconds": 0} if "min_seconds" in values else {})
        if values["task"] == "pretrain" and not values.get("keep_objective"):
            values |= SHRUNK | ({"conv_dim": [8] * 7} if re.fullmatch(r"speech-v\d-(base|large)", name) else {})
        return values

    monkeypatch.setattr(loading, "read_recipe", read)


@pytest.fixture
def stand_ins(page, speech, beeps, pictures, reviews, recogniser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(speech, "recordings")
    write_shards(write_corpus(Path("others"), range(4, 8), clips_each=6), Path("shards"))
    header, *rows = (speech / "metadata.csv").read_text().splitlines()
    texts = [row.split(",")[1] for row in rows]
    rows = [f"recordings/{row}" for row in rows]
    if page.name == "sound.md":
        header, *rows = beeps.read_text().splitlines()
        rows = [f"beeps/{row}" for row in rows]
        shutil.copytree(beeps.with_suffix(""), "beeps")
    elif page.name == "images-and-text.md":
        header, *rows = reviews.read_text().splitlines()
        for name in ("photos", "imagenet"):
            shutil.copytree(pictures, name)
        shutil.copytree(pictures, "animals/train", ignore=shutil.ignore_patterns("[67].png"))
        shutil.copytree(pictures, "animals/test", ignore=shutil.ignore_patterns("[0-5].png"))
        hf_d2v.load_image(pictures / "red/0.png").save("cat.jpg")
        hf_d2v.pretrain("vision-v1-large", pictures, "runs/stage-1")
    elif page.name == "checkpoints.md":
        fields = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "conv_dim": [8] * 7}
        transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**fields)).save_pretrained("facebook/wav2vec2-base-960h")
        if not SHARED.is_dir():
            pytest.skip("needs the shared data beside the checkout")
        shutil.copyfile(SHARED / "reference/v1_audio/checkpoint.pt", "checkpoint.pt")
    elif page.name == "recognition.md":
        shutil.copytree(recogniser, "runs/recogniser")
    for name, own in {"train.csv": rows[:-12], "dev.csv": rows[-12:-6], "test.csv": rows[-6:]}.items():
        Path(name).write_text("\n".join([header, *own]))
    for name in ("sentences.txt", "corpus.txt", "reviews.txt"):
        Path(name).write_text("\n".join(texts))
    Path("chapter.txt").write_text(texts[0])
    for name in ("interview.mp3", "garden.wav", "chapter.flac"):
        soundfile.write(name, hf_d2v.load_audio(speech / "voice0_0.wav"), 16_000)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "results.md"], ids=lambda page: page.name)
def test_the_commands_run(page, stand_ins, tmp_path, capsys):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", "")
    if "hf-d2v lm tune" in blocks:
        pytest.importorskip("ctc_beam_decoder")
    # A launcher's own part is left to the tests with two processes.
    lines = re.findall(
        r"(?:^hf-d2v |-m hf_d2v )(.*?)(?: > \S+)?$", blocks.replace(".slurm", " -m hf_d2v pretrain"), re.M
    )
    for words in map(shlex.split, lines):
        if words[0] == "push":
            with MockHub() as hub:
                subprocess.run(
                    [sys.executable, "-m", "hf_d2v", *words], env=hub.environment(tmp_path / "home"), check=True
                )
            assert "model.safetensors" in hub.repos[f"me/{words[2]}"]
        else:
            main([word.replace("Kwame,Ravi", "kala") for word in words if word != "--fsdp"])
        if "--output_dir" in words:
            assert Path(words[words.index("--output_dir") + 1], "model.safetensors").exists()
        elif words[0] != "predict":  # a model that has had two steps may hear nothing
            assert words[0] == "push" or capsys.readouterr().out
    assert lines


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / (target or page.name)
            assert path.exists(), (page.name, target)
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles], anchor
