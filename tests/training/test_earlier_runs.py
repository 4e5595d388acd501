"""Runs that a release began must go on in later ones. Never write an archive in `earlier_runs/` again."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
from helpers import read_log, weights
from huggingface_hub import ModelCard
from safetensors.torch import load_file

import hf_d2v
from hf_d2v.errors import UserError

RUNS = ["pretrain-speech", "pretrain-base-recipe", "pretrain-text"]
RUNS += ["finetune-ctc", "finetune-from-start", "finetune-spans", "finetune-images"]
RUN = Path("run")


@pytest.fixture(autouse=True)
def _in_the_archive(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "earlier_runs/0.3.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def repeat(name, state="unfinished", **changes):
    """Gives the command of release 0.3.0 again, to a copy of the folder that it left."""
    if not RUN.exists():
        shutil.copytree(f"{state}/{name}", RUN)
    arguments = json.loads(Path("commands.json").read_text())[name]
    getattr(hf_d2v, name.partition("-")[0])(**arguments | changes)


def rows(folder):
    identity = json.loads(Path(folder, "run.json").read_text())["identity"]
    return identity["data"], identity["validation data"]


def checkpoints():
    return sorted(path.name for path in RUN.glob("checkpoint-*"))


@pytest.mark.parametrize("name", RUNS)
def test_an_unfinished_run_goes_on_with_its_rows_and_ends_as_it_did(name):
    repeat(name)
    log = read_log(RUN)
    expected = [json.loads(line) for line in Path("expected", f"{name}.jsonl").read_text().splitlines()]
    assert log[:2] == read_log(Path("unfinished", name))
    for field in ("step", "learning_rate", "loss", "eval_loss"):
        assert [line.get(field, 0) for line in log] == pytest.approx([line.get(field, 0) for line in expected], 1e-3)
    assert rows(RUN) == rows(f"unfinished/{name}")
    torch.testing.assert_close(weights(RUN), load_file(f"expected/{name}.safetensors"), atol=1e-4, rtol=0)

    repeat(name, max_steps=5)  # with the record that this release has written
    assert read_log(RUN)[-1]["step"] == 5 and rows(RUN) == rows(f"unfinished/{name}")


def test_recordings_that_it_mismeasured_keep_their_places():
    """A joined MP3, and one with no length in its header. They are now heard whole, so the weights differ."""
    repeat("finetune-odd-lengths")
    assert rows(RUN) == rows("unfinished/finetune-odd-lengths") and read_log(RUN)[-1]["step"] == 4


@pytest.mark.parametrize("name", ["pretrain-speech", "finetune-ctc"])
def test_a_finished_run_is_left_alone_opens_and_can_be_made_longer(name):
    repeat(name, "finished")
    assert (RUN / "run.json").read_text() == Path("finished", name, "run.json").read_text()
    assert hf_d2v.report(RUN)[0].exists() and list(hf_d2v.Predictor(RUN).predict(["clips/0.wav"]))
    repeat(name, max_steps=8)
    assert checkpoints()[:2] == ["checkpoint-2", "checkpoint-4"]  # it never said how many it was told to keep
    assert read_log(RUN)[-1]["step"] == 8


def test_a_limit_that_is_given_applies_to_its_old_checkpoints():
    never_low = {"min_target_std": 0, "min_prediction_std": 0, "min_between_clips_std": 0}
    repeat("pretrain-speech", "finished", max_steps=6, save_total_limit=1, **never_low)
    assert checkpoints() == ["checkpoint-6"]


def test_its_last_healthy_checkpoint_is_known_from_its_log():
    shutil.copytree("finished/pretrain-speech", RUN)
    spreads = {2: 1.0, 4: 0.0}
    lines = [json.dumps({"step": step, "target_std": spread}) + "\n" for step, spread in spreads.items()]
    (RUN / "log.jsonl").write_text("".join(lines))
    repeat("pretrain-speech", max_steps=6, save_total_limit=1, min_target_std=99)
    assert checkpoints() == ["checkpoint-2", "checkpoint-6"]


def test_validation_rows_that_it_also_trains_on_are_declared(caplog):
    repeat("finetune-from-start")
    assert "2 of them trained on" in ModelCard.load(RUN / "README.md").text
    assert "also in its training data" in caplog.text


def test_an_option_that_it_ignored_does_not_stop_it(caplog):
    repeat("pretrain-speech", fsdp=True)
    assert read_log(RUN)[-1]["step"] == 4 and "--fsdp has no effect" in caplog.text


@pytest.mark.parametrize("change", [{"channel": 0}, {"language": "tr"}, {"seed": 1}, {"warmup_steps": 0.5}])
def test_another_command_is_still_refused(change):
    with pytest.raises(UserError, match=f"{next(iter(change))} is "):
        repeat("finetune-from-start", **change)


def test_rows_that_are_now_read_otherwise_need_a_word():
    Path("clips/11.wav").unlink()
    with pytest.raises(UserError, match="--allow_data_change"):
        repeat("finetune-from-start")
    repeat("finetune-from-start", allow_data_change=True)
    assert read_log(RUN)[-1]["step"] == 4


def test_a_run_of_release_0_2_is_refused_and_left_as_it_is():
    record = json.loads(Path("unfinished/pretrain-speech/run.json").read_text())
    del record["identity"]["data_weights"]
    Path("unfinished/pretrain-speech/run.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match=r"0\.2.*--model"):
        repeat("pretrain-speech")
    assert checkpoints() == ["checkpoint-2"]
