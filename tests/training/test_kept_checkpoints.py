"""Which checkpoints a run keeps, and what it holds on to in its folder."""

import errno
import fcntl
import os
import sys
from pathlib import Path

import pytest
import yaml
from helpers import read_log

import hf_d2v
from hf_d2v import locks
from hf_d2v.errors import RunStopped, UserError
from hf_d2v.tasks.health import HealthMonitor
from hf_d2v.training.progress import Progress

each_task = pytest.mark.parametrize("task", ["pretrain", "finetune"])


def steps(folder):
    return sorted(int(path.name.removeprefix("checkpoint-")) for path in folder.glob("checkpoint-*"))


def after_each_step(monkeypatch, action):
    real = Progress.step
    monkeypatch.setattr(Progress, "step", lambda self: (real(self), action()))


@pytest.mark.slow
@each_task
def test_a_resumed_run_keeps_what_it_was_told_to_until_told_otherwise(task, recipes, speech, tmp_path):
    train = getattr(hf_d2v, task)
    train(recipes[task], speech, tmp_path, max_steps=3, save_steps=1, save_total_limit=10)
    train(recipes[task], speech, tmp_path, max_steps=4)
    train(recipes[task], speech, tmp_path, max_steps=6)
    assert steps(tmp_path) == [1, 2, 3, 4, 5, 6]
    train(recipes[task], speech, tmp_path, max_steps=7, save_total_limit=2)
    assert steps(tmp_path) == [6, 7]


def test_a_recipes_limit_holds_when_its_line_goes_and_changes_when_it_is_edited(recipes, speech, tmp_path):
    def train(max_steps, **values):
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"extends": recipes["pretrain"], "save_steps": 1} | values))
        hf_d2v.pretrain(tmp_path / "mine.yaml", speech, tmp_path / "run", max_steps=max_steps)
        return steps(tmp_path / "run")

    assert train(3, save_total_limit=9) == [1, 2, 3]
    assert train(4) == [1, 2, 3, 4]
    assert train(5, save_total_limit=1) == [5]


def test_a_collapsing_run_keeps_its_last_healthy_checkpoint(recipes, speech, tmp_path, monkeypatch):
    def measure(monitor, model, moments):
        return {"target_std": 1.0 if model.teacher.num_updates <= 2 else 0.0, "prediction_std": 1.0}

    monkeypatch.setattr(HealthMonitor, "measure", measure)
    options = {"save_steps": 1, "save_total_limit": 1, "logging_steps": 50, "collapse_check_after": 4}
    hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, max_steps=2, **options)
    assert steps(tmp_path) == [2]
    hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, max_steps=4, **options)
    with pytest.raises(RunStopped, match=r"collapsed at step 7.*last healthy checkpoint is .*checkpoint-2"):
        hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, max_steps=20, **options)
    assert steps(tmp_path) == [2, 7]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@each_task
def test_a_resumed_run_leaves_no_checkpoint_mapped(task, recipes, speech, tmp_path, monkeypatch):
    getattr(hf_d2v, task)(recipes[task], speech, tmp_path, max_steps=1)
    mapped = []
    after_each_step(monkeypatch, lambda: mapped.append(str(tmp_path) in Path("/proc/self/maps").read_text()))
    getattr(hf_d2v, task)(recipes[task], speech, tmp_path, max_steps=2)
    assert mapped == [False]


@pytest.fixture
def without_flock(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.05)


def test_without_flock_a_killed_runs_lock_gives_way(recipes, speech, tmp_path, without_flock):
    hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, max_steps=1)
    (tmp_path / ".lock").write_text("4711\nanother-node\n")
    hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, max_steps=2)
    assert read_log(tmp_path)[-1]["step"] == 2 and not (tmp_path / ".lock").exists()


def test_without_flock_a_living_run_keeps_its_folder(recipes, speech, tmp_path, without_flock, monkeypatch):
    def intrude():
        with pytest.raises(UserError, match="another run is writing"):
            hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, max_steps=1)

    after_each_step(monkeypatch, intrude)
    hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, max_steps=1)
    assert steps(tmp_path) == [1]


def test_a_run_whose_lock_was_taken_over_saves_nothing(recipes, speech, tmp_path, without_flock, monkeypatch):
    after_each_step(monkeypatch, lambda: (tmp_path / ".lock").write_text("another run"))
    with pytest.raises(UserError, match="taken over"):
        hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, max_steps=1)
    assert steps(tmp_path) == []
