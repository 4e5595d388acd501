import os
import tempfile

# Before any Hugging Face import: tests use no network and leave nothing in the user's cache.
_cache = tempfile.TemporaryDirectory()
os.environ |= {"HF_HOME": _cache.name, "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import logging  # noqa: E402

import pytest  # noqa: E402
import torch  # noqa: E402
import yaml  # noqa: E402
from helpers import KINDS, NO_NOISE, SMALL  # noqa: E402
from hypothesis import settings  # noqa: E402

import hf_d2v  # noqa: E402
from hf_d2v.data.synthetic import write_corpus  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    logger = logging.getLogger("hf_d2v")  # the command line takes it over
    logger.handlers, logger.propagate = [], True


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
