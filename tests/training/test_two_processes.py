"""Real `torchrun` launches on the CPU."""

import socket
import subprocess
import sys

import pytest
import torch
from helpers import read_log, weights

import hf_d2v

UNLUCKY_LAYERS = """
import sys, torch, hf_d2v
from hf_d2v.training.run_folder import RunFolder
RunFolder.finish = lambda self, model, *_: torch.save(model.state_dict(), self.path / f"{self.state.process_index}.pt")
hf_d2v.pretrain(*sys.argv[1:], layerdrop=0.5, gradient_checkpointing=True, gradient_accumulation_steps=2)
"""


def torchrun(*words):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={port}"]
    subprocess.run([sys.executable, *launcher, *map(str, words)], check=True, timeout=240)


def assert_same_run(one, two, names):
    for name in names:
        expected, got = ([line[name] for line in read_log(folder) if name in line] for folder in (one, two))
        assert expected and got == pytest.approx(expected, rel=1e-4)
    torch.testing.assert_close(weights(two), weights(one), atol=2e-4, rtol=0)


def test_pretraining_matches_one_process(recipes, speech, tmp_path):
    recipe = recipes["pretrain"]
    hf_d2v.pretrain(recipe, speech, tmp_path / "one", eval_fraction=0.2)
    torchrun(
        "-m", "hf_d2v", "pretrain", recipe, "--data", speech, "--output_dir", tmp_path / "two", "--eval_fraction=0.2"
    )
    assert_same_run(
        tmp_path / "one", tmp_path / "two", ["loss", "grad_norm", "eval_loss", "target_std", "masked_share"]
    )


def test_finetuning_matches_one_process(recipes, pretrained, speech, tmp_path):
    options = {"model": pretrained, "eval_fraction": 0.2, "head_only_steps": 2, "adam_epsilon": 1e-5}
    hf_d2v.finetune(recipes["finetune"], speech, tmp_path / "one", **options)
    flags = [f"--{name}={value}" for name, value in options.items()]
    torchrun(
        "-m", "hf_d2v", "finetune", recipes["finetune"], "--data", speech, "--output_dir", tmp_path / "two", *flags
    )
    assert_same_run(tmp_path / "one", tmp_path / "two", ["loss", "grad_norm", "eval_cer"])


def test_processes_agree_under_layer_drop_and_checkpointing(recipes, speech, tmp_path):
    (tmp_path / "script.py").write_text(UNLUCKY_LAYERS)
    torchrun(tmp_path / "script.py", recipes["pretrain"], speech, tmp_path / "run")
    first, second = (torch.load(tmp_path / f"run/{rank}.pt", weights_only=True) for rank in range(2))
    assert first["teacher.num_updates"] == 8
    torch.testing.assert_close(first, second, atol=0, rtol=0)
