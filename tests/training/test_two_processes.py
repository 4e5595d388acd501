"""Real `torchrun` launches on the CPU. One launch makes many runs, since the imports take longer than they do."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys

import pytest
import torch
import yaml
from helpers import FAMILIES, NO_NOISE, ROOT, read_log, shrunk, weights, write_shards

import hf_d2v

pytestmark = pytest.mark.slow
SCRIPT = """
import json, os, signal, sys, torch, hf_d2v
from hf_d2v.training.progress import Progress
from hf_d2v.training.engine import Engine
step, save, rank = Progress.step, Engine.save, os.environ["RANK"]
for task, arguments, options in json.loads(sys.argv[1]):
    number, steps = options.pop("signal", 0), iter(range(1, 99))
    Progress.step = lambda self: (step(self), next(steps) == 2 and rank == "1" and os.kill(os.getpid(), number))
    Engine.save = save
    if options.pop("each_saves", False):
        own = f"{arguments[2]}/{rank}.pt"
        Engine.save = lambda self, path: (save(self, path), torch.save(self.model.state_dict(), own))
    try:
        getattr(hf_d2v, task)(*arguments, **options)
    except SystemExit:
        assert number
"""
STEPS = {
    "max_steps": 4,
    "logging_steps": 1,
    "bf16": False,
    "adam_epsilon": 1e-4,
    "warmup_steps": 1,
    "learning_rate": 1e-3,
}
HEADS = ["ctc", "seq2seq", "tagger", "image classifier", "text classifier"]
LOGGED = r"loss|grad_norm|eval_(loss|cer|accuracy|lwlrap)|target_std|masked_share|probe_\w+"


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def torchrun(*words):
    launcher = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
    command = [sys.executable, *launcher, f"--master_port={free_port()}", *map(str, words)]
    return subprocess.run(command, timeout=400, capture_output=True, text=True)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, recipes, pretrained, speech, beeps, pictures, reviews):
    """By name: the task, recipe, data and settings. All have validation data of an odd size."""
    folder, found = tmp_path_factory.mktemp("recipes"), {}
    data = {
        "speech": (speech, {"batch_seconds": 9}),
        "sound": (speech, {"batch_seconds": 9}),
        "vision": (pictures, {"batch_size": 7}),
        "text": (reviews, {"batch_size": 5, "tokenizer_name": None, "max_length": 16}),
    }
    for family in FAMILIES:
        source, settings = data[family.partition("-")[0]]
        settings = settings | ({"min_seconds": 0} if source == speech else {})
        (folder / f"{family}.yaml").write_text(yaml.safe_dump({"extends": family, **shrunk(family)}))
        found[family] = "pretrain", folder / f"{family}.yaml", source, settings | {"eval_fraction": 0.2}
    found["speech-v2"] = "pretrain", recipes["pretrain"], speech, {"eval_fraction": 0.2, "probe_data": str(speech)}
    shards = write_shards(speech, folder / "shards")
    found["stream"] = "pretrain", recipes["pretrain"], shards, {"streaming": True, "shuffle_buffer": 12}
    quiet = {"final_dropout": 0, "activation_dropout": 0, "drop_path_rate": 0, "eval_fraction": 0.2} | NO_NOISE
    start = {"model": str(pretrained), "head_only_steps": 2}
    for head, recipe, source, settings in [
        ("ctc", recipes["finetune"], speech, start),
        ("seq2seq", "joint-ctc-attention", speech, start | {"speller_size": 16, "speller_dropout": 0, "beam_width": 1}),
        ("tagger", "tag-tiny", beeps, {"architecture": "sound-v2-tiny", "batch_seconds": 7}),
        ("image classifier", "classify-image-tiny", pictures, {"architecture": "vision-v2-tiny", "batch_size": 7}),
        ("text classifier", "classify-text-tiny", reviews, {"architecture": "text-v2-tiny", "batch_size": 7}),
    ]:
        small = {"architecture": str(folder / f"{settings['architecture']}.yaml")} if "architecture" in settings else {}
        found[head] = "finetune", recipe, source, quiet | settings | small
    return {name: (task, str(recipe), str(data), STEPS | own) for name, (task, recipe, data, own) in found.items()}


@pytest.fixture(scope="module")
def two(tmp_path_factory, runs):
    """The folder of all that two processes have run."""
    folder, jobs = tmp_path_factory.mktemp("two"), []

    def add(name, label, **options):
        task, recipe, data, settings = runs[name]
        jobs.append((task, [recipe, data, str(folder / label)], settings | options))

    for name in runs:
        add(name, name, gradient_accumulation_steps=2)
        add(name, f"{name} sharded", fsdp=True, gradient_accumulation_steps=2)
    for name in ("speech-v2", "stream", "ctc"):
        add(name, f"{name} stopped", signal=15, **({} if name == "ctc" else {"fsdp": True}))
    add("speech-v2", "resumed sharded", signal=15)
    add("speech-v2", "resumed sharded", fsdp=True)
    unlucky = {"layerdrop": 0.5, "gradient_checkpointing": True, "gradient_accumulation_steps": 2, "probe_data": None}
    add("speech-v2", "unlucky", **unlucky, each_saves=True)
    add("speech-v2", "unlucky sharded", **unlucky, fsdp=True)
    (folder / "script.py").write_text(SCRIPT)
    result = torchrun(folder / "script.py", json.dumps(jobs))
    assert result.returncode == 0, result.stderr[-6000:]
    return folder


@pytest.fixture(scope="module")
def one(tmp_path_factory, runs):
    folder = tmp_path_factory.mktemp("one")

    def run(name, output=None, **options):
        task, recipe, data, settings = runs[name]
        getattr(hf_d2v, task)(recipe, data, output or folder / name, **settings | options)
        return output or folder / name

    return run


def assert_same_run(one, other):
    for expected, got in zip(read_log(one), read_log(other), strict=True):
        # The probe's CER moves by whole characters.
        for name in (name for name in expected if re.fullmatch(LOGGED, name)):
            loose = name.startswith("probe")
            assert got[name] == pytest.approx(expected[name], rel=0.1 if loose else 1e-4), name
    torch.testing.assert_close(weights(other), weights(one), atol=2e-5, rtol=0)


@pytest.mark.parametrize("name", [*FAMILIES, "speech-v2", "stream", *HEADS])
def test_processes_accumulation_and_sharding_change_nothing(name, one, two, tmp_path):
    assert_same_run(one(name), two / name)
    assert_same_run(one(name), one(name, tmp_path, gradient_accumulation_steps=3))
    assert_same_run(one(name), two / f"{name} sharded")


@pytest.mark.parametrize("name", ["speech-v2", "stream", "ctc"])
def test_a_signal_to_one_process_saves_a_run_that_resumes_on_fewer(name, one, two, tmp_path):
    folder = shutil.copytree(two / f"{name} stopped", tmp_path / "run")
    assert [path.name for path in folder.glob("checkpoint-*")] == ["checkpoint-2"]
    assert_same_run(one(name), one(name, folder))


def test_a_run_resumes_sharded(one, two):
    assert_same_run(one("speech-v2"), two / "resumed sharded")


def test_processes_agree_under_layer_drop_and_checkpointing(two):
    first, second = (torch.load(two / f"unlucky/{rank}.pt", weights_only=True) for rank in range(2))
    assert first["teacher.num_updates"] == 4
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert weights(two / "unlucky sharded")["teacher.num_updates"] == 4


def test_the_accelerate_config_shards_and_a_dead_process_is_explained(recipes, speech, tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, signal\n"
        "from hf_d2v.training.progress import Progress\n"
        "from hf_d2v_cli.main import main\n"
        "steps = iter(range(1, 99))\n"
        "Progress.step = lambda _: next(steps) == 6 and os.environ['RANK'] == '1' and os.kill(os.getpid(), 9)\n"
        "main()\n"
    )
    launcher = ["-m", "accelerate.commands.launch", "--config_file", ROOT / "examples/accelerate/fsdp.yaml"]
    launcher += ["--num_processes=2", "--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    words = [
        tmp_path / "script.py",
        "pretrain",
        recipes["pretrain"],
        "--data",
        speech,
        "--output_dir",
        tmp_path / "run",
    ]
    command = list(map(str, [sys.executable, *launcher, *words]))
    result = subprocess.run(
        command, timeout=200, capture_output=True, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    )
    assert result.returncode and "2 x cpu in fp32, sharded" in result.stderr
    assert "another process of this run has died" in result.stderr and "from checkpoint-4" in result.stderr
