"""Kills, signals, damaged checkpoints, full disks and bad files."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from helpers import read_log, weights, write_clip

import hf_d2v
from hf_d2v.errors import RunStopped, UserError
from hf_d2v.training import memory
from hf_d2v.training.progress import Progress

each_task = pytest.mark.parametrize("task", ["pretrain", "finetune"])
NOISY = {"hidden_dropout": 0.1, "layerdrop": 0.1}


@pytest.fixture
def train(task, recipes, speech, tmp_path):
    def run(name, data=speech, **options):
        getattr(hf_d2v, task)(recipes[task], data, tmp_path / name, **NOISY | options)
        return tmp_path / name

    return run


def assert_identical(one, other):
    torch.testing.assert_close(weights(one), weights(other), atol=0, rtol=0)
    assert [line["step"] for line in read_log(one)] == [line["step"] for line in read_log(other)]


def at_step(monkeypatch, step, action):
    real = Progress.step
    monkeypatch.setattr(Progress, "step", lambda self: (real(self), next(steps) == step and action()))
    steps = iter(range(1, 999))


@pytest.mark.slow
@each_task
def test_a_run_that_is_killed_at_random_ends_as_an_unbroken_one(task, recipes, speech, tmp_path):
    def run(kills, name):
        words = [task, recipes[task], "--data", speech, "--output_dir", tmp_path / name, "--max_steps=120"]
        words += ["--save_steps=2", *(f"--{name}={value}" for name, value in NOISY.items())]
        words += ["--eval_steps=60"] if task == "finetune" else []
        command = [sys.executable, Path(__file__).with_name("kill_at_random.py"), kills, 0.3, *words]
        return subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, env=os.environ | {"OMP_NUM_THREADS": "1"}
        )

    whole, broken = run(0, "whole"), run(8, "broken")
    *kills, last = json.loads(broken.communicate(timeout=300)[0])
    assert whole.wait(300) == last["status"] == 0
    assert {kill["status"] for kill in kills} == {-signal.SIGKILL} and any(kill["saving"] for kill in kills)
    newest = [max(kill["steps"]) for kill in kills]
    assert newest == sorted(newest) and newest[-1] > newest[0] and not any(kill["faults"] for kill in kills)
    assert_identical(tmp_path / "broken", tmp_path / "whole")


@each_task
@pytest.mark.parametrize(("number", "error"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)])
def test_a_signal_saves_and_exits(number, error, train, tmp_path, monkeypatch):
    before = signal.getsignal(number)
    with monkeypatch.context() as patch, pytest.raises(error):
        at_step(patch, 3, lambda: os.kill(os.getpid(), number))
        train("broken")
    assert [path.name for path in tmp_path.glob("broken/checkpoint-*")] == ["checkpoint-3"]
    assert signal.getsignal(number) == before and not (tmp_path / "broken/config.json").exists()
    assert_identical(train("broken"), train("whole"))


@pytest.mark.slow
def test_a_signal_to_the_whole_job_spares_the_loader_workers(recipes, speech, tmp_path):
    words = ["pretrain", recipes["pretrain"], "--data", speech, "--output_dir", tmp_path, "--dataloader_num_workers=1"]
    command = [sys.executable, "-m", "hf_d2v", *map(str, words), "--max_steps=9999", "--save_steps=9999"]
    job = subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE, text=True)
    while job.poll() is None and not (tmp_path / "log.jsonl").exists():
        time.sleep(0.05)
    os.killpg(job.pid, signal.SIGTERM)
    errors = job.communicate(timeout=60)[1]
    assert job.returncode == 143 and "Traceback" not in errors
    assert (tmp_path / f"checkpoint-{read_log(tmp_path)[-1]['step']}").exists()


@each_task
@pytest.mark.parametrize("damage", ["a flipped bit", "a short file", "a lost file"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, train, tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        at_step(patch, 6, lambda: os.kill(os.getpid(), signal.SIGINT))
        train("broken")
    path = tmp_path / "broken/checkpoint-6/model.safetensors"
    content = path.read_bytes()
    path.unlink()
    if damage != "a lost file":
        path.write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:] * (damage == "a flipped bit"))
    assert_identical(train("broken"), train("whole"))
    assert "checkpoint-6 is damaged (model.safetensors" in caplog.text
    assert (tmp_path / "broken/damaged-checkpoint-6").exists()


def test_a_run_with_only_damaged_checkpoints_is_not_begun_again(pretrained, recipes, speech, tmp_path):
    folder = shutil.copytree(pretrained, tmp_path / "run")
    for path in folder.glob("checkpoint-*/optimizer.pt"):
        path.write_bytes(b"")
    with pytest.raises(UserError, match="every checkpoint"):
        hf_d2v.pretrain(recipes["pretrain"], speech, folder, max_steps=9)
    assert read_log(folder) == read_log(pretrained)


@each_task
def test_a_full_disk_loses_nothing(train, tmp_path, monkeypatch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with monkeypatch.context() as patch, pytest.raises(RunStopped, match=r"no room left.*from checkpoint-4"):
            at_step(patch, 6, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (120_000, limits[1])))
            train("broken")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "broken/.saving").exists()
    assert_identical(train("broken"), train("whole"))


@each_task
def test_a_second_run_is_refused_while_the_first_goes_on(train, monkeypatch):
    def intrude():
        with pytest.raises(UserError, match="another run is writing"):
            train("run")
        refused.append(True)

    refused = []
    at_step(monkeypatch, 5, intrude)
    assert read_log(train("run"))[-1]["step"] == 8 and refused


@each_task
def test_the_micro_batch_fits_the_memory_and_is_remembered(train, tmp_path, monkeypatch):
    def parts(folder):
        return list(json.loads((folder / "run.json").read_text())["micro_batches"].values())

    assert parts(train("roomy", max_steps=1)) == [1]
    with monkeypatch.context() as patch:
        patch.setattr(memory, "CPU_ACTIVATION_BYTES", 3e6)
        whole = train("whole")
        with pytest.raises(KeyboardInterrupt):
            at_step(patch, 3, lambda: os.kill(os.getpid(), signal.SIGINT))
            train("broken")
    assert parts(whole)[0] > 1
    assert_identical(train("broken"), whole)


def test_a_fine_tuning_step_that_is_not_finite_moves_nothing(recipes, speech, tmp_path, monkeypatch, caplog):
    real, calls = torch.nn.functional.ctc_loss, iter(range(99))
    monkeypatch.setattr(torch.nn.functional, "ctc_loss", lambda *a, **k: real(*a, **k) / (next(calls) != 2))
    options = {"save_steps": 1, "eval_steps": 99, "save_total_limit": 9, "gradient_accumulation_steps": 1}
    hf_d2v.finetune(recipes["finetune"], speech, tmp_path, **options)
    second, third, fourth = (weights(tmp_path / f"checkpoint-{step}")["lm_head.weight"] for step in (2, 3, 4))
    assert second.equal(third) and not third.equal(fourth) and fourth.isfinite().all()
    assert "Skipped step 3" in caplog.text


@each_task
def test_a_run_that_only_skips_stops_and_saves_nothing(train, tmp_path):
    with pytest.raises(RunStopped, match="not finite in 4 steps in a row"):
        train("run", learning_rate=1e30, warmup_steps=0)
    assert not list(tmp_path.rglob("*.safetensors"))


@each_task
def test_a_run_resumes_when_its_starting_model_is_gone(train, pretrained, tmp_path, monkeypatch):
    start = shutil.copytree(pretrained, tmp_path / "start")
    whole = train("whole", model=start)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        at_step(patch, 3, lambda: os.kill(os.getpid(), signal.SIGINT))
        train("broken", model=start)
    shutil.rmtree(start)
    with pytest.raises(UserError, match=r"hidden_dropout is 0\.1, not 0\.2"):
        train("broken", model=start, hidden_dropout=0.2)
    assert_identical(train("broken", model=start), whole)


def test_changed_data_is_named_and_may_be_allowed(pretrained, recipes, speech, tmp_path):
    folder, data = shutil.copytree(pretrained, tmp_path / "run"), shutil.copytree(speech, tmp_path / "data")
    (data / "voice0_0.wav").unlink()
    with pytest.raises(UserError, match=r"data is 24 clips.*not 23 clips.*--allow_data_change"):
        hf_d2v.pretrain(recipes["pretrain"], data, folder, max_steps=10)
    hf_d2v.pretrain(recipes["pretrain"], data, folder, max_steps=10, allow_data_change=True)
    assert weights(folder)["teacher.num_updates"] == 10


@pytest.mark.parametrize("variable", ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"])
def test_independent_copies_are_refused(variable, pretrained, recipes, speech, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, "4")
    with pytest.raises(UserError, match="each train alone"):
        hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path)


def listing(folder, bad):
    """A manifest of 1,000 short clips. `bad` gives the kind of each one that is."""
    write_clip(folder / "good.wav", 0.3)
    soundfile.write(folder / "silent.wav", np.zeros(4800), 16_000)
    write_clip(folder / "whole.flac", 0.3)
    (folder / "cut.flac").write_bytes((folder / "whole.flac").read_bytes()[:3000])
    (folder / "corrupt.wav").write_text("not audio")
    (folder / "empty.wav").touch()
    (folder / "list.csv").write_text("\n".join(["path", *(bad.get(row, "good.wav") for row in range(1000))]))
    return folder / "list.csv"


def test_a_few_bad_files_are_listed_across_a_resume(recipes, tmp_path):
    bad = dict(
        zip(range(7, 1000, 100), ["silent.wav", "cut.flac", "corrupt.wav", "empty.wav", "lost.wav"] * 2, strict=True)
    )
    data = listing(tmp_path, bad)
    for steps in (3, 5):
        hf_d2v.pretrain(recipes["pretrain"], data, tmp_path / "run", batch_seconds=60, max_steps=steps)
    names = [json.loads(line)["name"] for line in (tmp_path / "run/skipped.jsonl").read_text().splitlines()]
    assert sorted(names) == sorted(f"line {row + 2}, {tmp_path / name}" for row, name in bad.items())


@pytest.mark.parametrize(
    ("name", "reason"), [("silent.wav", "digital silence"), ("cut.flac", "damaged"), ("lost.wav", "no such file")]
)
def test_half_of_the_files_bad_stops_the_run_before_it_begins(name, reason, recipes, tmp_path):
    with pytest.raises(UserError, match=f"cannot be used: .*{reason}"):
        hf_d2v.pretrain(recipes["pretrain"], listing(tmp_path, dict.fromkeys(range(500, 1000), name)), tmp_path / "run")
    assert not (tmp_path / "run").exists()
