import json
import os
import subprocess
import sys
import tempfile

# Before any Hugging Face import: tests use no network, `published` aside, and leave nothing in the user's cache.
_CHANGED = ("HF_HOME", "HF_HUB_OFFLINE")  # workers inherit them from the first process, so that notes what they were
OUTSIDE = {name: value for name, value in os.environ.items() if name not in _CHANGED} | json.loads(
    os.environ.setdefault("TESTS_OUTSIDE", json.dumps({x: os.environ[x] for x in _CHANGED if x in os.environ}))
)
_cache = tempfile.TemporaryDirectory()
os.environ |= {"HF_HOME": _cache.name, "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
os.environ["OMP_NUM_THREADS"] = "1"  # two workers, and models too small for threads to pay

import logging  # noqa: E402

import numpy as np  # noqa: E402
import pytest  # noqa: E402
import soundfile  # noqa: E402
import torch  # noqa: E402
import yaml  # noqa: E402
from helpers import KINDS, NO_NOISE, SMALL, TONES, tones  # noqa: E402
from hypothesis import settings  # noqa: E402
from PIL import Image  # noqa: E402

import hf_d2v  # noqa: E402
from hf_d2v.acceleration import cpu_products, cpu_random, cpu_skipping, gpu, packing  # noqa: E402
from hf_d2v.data.audio.synthetic import write_corpus  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    logger = logging.getLogger("hf_d2v")  # the command line takes it over
    logger.handlers, logger.propagate = [], True


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """CPU tensors take a GPU's paths."""
    for module in (cpu_products, cpu_random, cpu_skipping, packing):
        monkeypatch.setattr(module, "on_cpu", lambda _: False)
    for module in (gpu, packing):
        monkeypatch.setattr(module, "on_gpu", lambda _: True)


@pytest.fixture(scope="session")
def published():
    """Fetches a model from the Hub, into the user's own cache, and gives its folder."""

    def fetch(name):
        code = "import sys, huggingface_hub as h; print(h.snapshot_download(sys.argv[1], allow_patterns=sys.argv[2:]))"
        command = [sys.executable, "-c", code, name, "*.json", "*.txt", "model.safetensors", "README.md"]
        result = subprocess.run(command, env=OUTSIDE, capture_output=True, text=True)
        return result.stdout.strip() if result.returncode == 0 else pytest.skip(f"cannot fetch {name}")

    return fetch


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    """24 synthetic clips in 4 voices, with a metadata.csv."""
    return write_corpus(tmp_path_factory.mktemp("data") / "speech", range(4), clips_each=6)


@pytest.fixture(scope="session")
def recipes(tmp_path_factory):
    """Recipe files for runs of a few seconds, in fp32 and with no dropout."""
    folder = tmp_path_factory.mktemp("recipes")
    run = {"max_steps": 8, "batch_seconds": 9, "logging_steps": 1, "save_steps": 4, "bf16": False}
    files = {
        "pretrain": {"extends": "speech-v2-tiny", **SMALL, **NO_NOISE, **KINDS["mel"], **run, "max_seconds": 1.5},
        "finetune": {"extends": "ctc-tiny", "architecture": str(folder / "pretrain.yaml"), **NO_NOISE, **run},
    }
    for name, values in files.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(values))
    return {name: str(folder / f"{name}.yaml") for name in files}


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory, speech, recipes):
    folder = tmp_path_factory.mktemp("pretrained")
    hf_d2v.pretrain(recipes["pretrain"], speech, folder)
    return folder


@pytest.fixture(scope="session")
def four_clips(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data") / "four", range(2), clips_each=2)


@pytest.fixture(scope="session")
def recogniser(tmp_path_factory, four_clips):
    """`ctc-tiny` as it is, trained on four clips until it knows them."""
    folder = tmp_path_factory.mktemp("recogniser")
    hf_d2v.finetune("ctc-tiny", four_clips, folder, max_steps=250)
    return folder


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """A folder for each of three colours, with eight noisy pictures in it."""
    folder, rng = tmp_path_factory.mktemp("data") / "pictures", np.random.default_rng(0)
    for channel, name in enumerate(["red", "green", "blue"]):
        (folder / name).mkdir(parents=True)
        for i in range(8):
            pixels = rng.integers(0, 120, (30 + i, 40, 3)) + 130 * (np.arange(3) == channel)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{i}.png")
    return folder


@pytest.fixture(scope="session")
def reviews(tmp_path_factory):
    """A CSV file of 48 short texts, each `good` or `bad`."""
    path = tmp_path_factory.mktemp("data") / "reviews.csv"
    words = {"good": ["fine", "lovely", "great"], "bad": ["awful", "dull", "poor"]}
    things = ["film", "plot", "cast", "music", "long slow ending", "set", "idea", "book"]
    rows = [f"The {thing} was {word}.,{label}" for thing in things for label in words for word in words[label]]
    path.write_text("\n".join(["sentence,label", *rows]))
    return path


@pytest.fixture(scope="session")
def beeps(tmp_path_factory):
    """24 clips of 1 s with any of three tones, listed as Freesound does it."""
    folder, rows = tmp_path_factory.mktemp("data") / "beeps", ["fname,labels"]
    (folder / "train").mkdir(parents=True)
    for i in range(24):
        names = [name for bit, name in enumerate(TONES) if i >> bit & 1]
        soundfile.write(folder / f"train/{i}.wav", tones(names, seed=i), 16_000)
        rows.append(f'{i}.wav,"{",".join(names)}"')
    (folder / "train.csv").write_text("\n".join(rows))
    return folder / "train.csv"


@pytest.fixture(scope="session")
def tagger(tmp_path_factory, beeps):
    folder = tmp_path_factory.mktemp("tagger")
    plain = {"speed_perturbation": 0, "mixup_prob": 0, "mask_feature_prob": 0, "bf16": False}
    hf_d2v.finetune("tag-tiny", beeps, folder, max_steps=80, batch_seconds=12, num_hidden_layers=1, **plain)
    return folder
