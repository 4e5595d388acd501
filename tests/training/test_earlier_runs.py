"""Runs that a release began must go on in every later one. Never regenerate the files in `earlier_runs/`."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import KINDS, NO_NOISE, SMALL, read_log, weights

import hf_d2v

SETTINGS = SMALL | NO_NOISE | KINDS["mel"] | {"num_hidden_layers": 1, "batch_seconds": 9, "bf16": False}
SETTINGS |= {"max_steps": 4, "save_steps": 2, "logging_steps": 1}
RECIPES = {"pretrain": "speech-v2-tiny", "finetune": "ctc-tiny"}


@pytest.mark.parametrize("folder", sorted(Path(__file__).with_name("earlier_runs").iterdir()), ids=lambda x: x.name)
def test_it_ends_as_it_did_in_its_own_release(folder, speech, tmp_path):
    """The folder has step 2's checkpoint, and the weights that the release had at step 4."""
    task, run = folder.name.partition("-")[0], shutil.copytree(folder, tmp_path / "run")
    getattr(hf_d2v, task)(RECIPES[task], speech, run, **SETTINGS)
    assert [line["step"] for line in read_log(run)] == [3, 4]
    torch.testing.assert_close(weights(run), weights(folder), atol=1e-4, rtol=0)
