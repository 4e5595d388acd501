import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from filelock import FileLock
from helpers import each_kind, noise, read_log, small_config, weights, write_clip
from transformers import AutoFeatureExtractor, AutoModelForPreTraining, Trainer, TrainingArguments

import hf_d2v
from hf_d2v.errors import RunStopped, UserError
from hf_d2v.models import audio_frontend, pretraining
from hf_d2v.training.engine import Engine


def losses(folder):
    return [line["loss"] for line in read_log(folder)]


def test_a_run_leaves_a_model_checkpoints_and_a_log(pretrained):
    assert AutoModelForPreTraining.from_pretrained(pretrained).teacher.num_updates == 8
    assert AutoFeatureExtractor.from_pretrained(pretrained).return_attention_mask
    assert sorted(path.name for path in pretrained.glob("checkpoint-*")) == ["checkpoint-4", "checkpoint-8"]
    log = read_log(pretrained)
    assert [line["step"] for line in log] == list(range(1, 9))
    assert log[-1]["loss"] < log[0]["loss"]
    for line in log:
        assert line["masked_share"] == pytest.approx(0.5, abs=0.02)
        assert min(line["target_std"], line["prediction_std"], line["between_clips_std"]) > 0.1


@pytest.mark.parametrize(
    "split", [{"gradient_accumulation_steps": 2}, {"gradient_accumulation_steps": 9}, {"dataloader_num_workers": 2}]
)
def test_the_split_of_a_step_changes_nothing(split, pretrained, recipes, speech, tmp_path):
    hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, **split)
    for name in ("loss", "grad_norm", "target_std"):
        assert [x[name] for x in read_log(tmp_path)] == pytest.approx([x[name] for x in read_log(pretrained)], rel=1e-4)
    torch.testing.assert_close(weights(tmp_path), weights(pretrained), atol=2e-4, rtol=0)


def test_a_resumed_run_is_the_unbroken_one(recipes, speech, tmp_path, monkeypatch):
    noisy = {"hidden_dropout": 0.1, "layerdrop": 0.2, "mask_noise_std": 0.01, "eval_fraction": 0.2, "max_steps": 10}

    def run(name):
        hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path / name, **noisy, save_steps=2)

    def fail_in_save(state, path):
        if "checkpoint-6" in str(path):
            raise KeyboardInterrupt
        save(state, path)

    run("whole")
    save = torch.save
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(torch, "save", fail_in_save)
        run("broken")
    assert 1 < read_log(tmp_path / "broken")[-1]["epoch"] < 2
    run("broken")
    assert losses(tmp_path / "broken") == losses(tmp_path / "whole")
    assert read_log(tmp_path / "broken")[-1]["eval_loss"] == read_log(tmp_path / "whole")[-1]["eval_loss"]
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), atol=0, rtol=0)


def test_a_finished_run_can_be_repeated_or_extended_but_not_changed(pretrained, recipes, speech, four_clips, tmp_path):
    folder = shutil.copytree(pretrained, tmp_path / "run")
    (folder / "README.md").write_text("My notes")
    hf_d2v.pretrain(recipes["pretrain"], speech, folder)
    for data, change, message in [
        (speech, {"learning_rate": 1}, "learning_rate is 0.001, not 1"),
        (speech, {"hidden_size": 48}, "hidden_size is 24, not 48"),
        (speech, {"max_steps": 2}, "past --max_steps"),
        (four_clips, {}, "data is 24 clips"),
    ]:
        with pytest.raises(UserError, match=message):
            hf_d2v.pretrain(recipes["pretrain"], data, folder, **change)
    assert read_log(folder) == read_log(pretrained)

    hf_d2v.pretrain(recipes["pretrain"], speech, folder, max_steps=10)
    assert weights(folder)["teacher.num_updates"] == 10
    assert (folder / "README.md").read_text() == "My notes"


def test_a_folder_in_use_is_left_alone(recipes, speech, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(UserError, match="another run"):
        hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="not a run"):
        hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path)
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["notes.txt"]


def test_pretraining_goes_on_from_another_model(pretrained, recipes, speech, tmp_path):
    hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path / "a", model=pretrained, max_steps=1)
    before, after = (weights(run)["d2v.encoder.layers.0.fc1.weight"] for run in (pretrained, tmp_path / "a"))
    assert 0 < (after - before).abs().max() < 0.01
    with pytest.raises(UserError, match="starting model has intermediate_size 48"):
        hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path / "b", model=pretrained, intermediate_size=8)


def test_constant_targets_stop_the_run_resumably(recipes, speech, tmp_path, monkeypatch):
    monkeypatch.setattr(pretraining, "make_targets", lambda config, features, valid: 0 * features[0])
    with pytest.raises(RunStopped, match=r"collapsed at step 3.*--learning_rate"):
        hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, collapse_check_after=0)
    hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path)
    assert [line["step"] for line in read_log(tmp_path)] == list(range(1, 9))


def test_one_constant_batch_does_not_stop_the_run(recipes, speech, tmp_path, monkeypatch):
    real, calls = pretraining.make_targets, iter(range(99))
    monkeypatch.setattr(pretraining, "make_targets", lambda *args: real(*args) * (next(calls) not in (3, 4)))
    hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, collapse_check_after=0)
    assert [line["target_std"] < 0.1 for line in read_log(tmp_path)] == [False, True] + [False] * 6


def test_a_front_end_that_ignores_its_input_is_noticed(recipes, speech, tmp_path, monkeypatch):
    real = audio_frontend.log_mel
    monkeypatch.setattr(audio_frontend, "log_mel", lambda *args: (0 * real(*args)[0], None))
    with pytest.raises(RunStopped, match="ignores its input"):
        hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, collapse_check_after=0, initializer_range=0.2)
    assert read_log(tmp_path)[-1]["target_std"] > 0.1  # position alone gives the targets their spread


def test_a_step_that_is_not_finite_moves_nothing(recipes, speech, tmp_path, monkeypatch):
    real, steps = Engine.step, iter(range(1, 9))

    def poisoned(self, *args, **kwargs):
        self.weights[0].grad *= float("nan") if next(steps) == 3 else 1
        return real(self, *args, **kwargs)

    monkeypatch.setattr(Engine, "step", poisoned)
    hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path)
    assert weights(tmp_path)["teacher.num_updates"] == 7
    assert all(weight.isfinite().all() for weight in weights(tmp_path).values())
    assert [line["step"] for line in read_log(tmp_path) if line["loss"] is None] == [3]


def test_bad_clips_are_skipped_and_named(recipes, tmp_path):
    data = tmp_path / "data"
    for i in range(16):
        write_clip(data / f"{i}.wav", seed=i)
    soundfile.write(data / "silent.wav", np.zeros(16_000), 16_000)
    soundfile.write(data / "nan.wav", np.full(16_000, np.nan), 16_000, "FLOAT")
    write_clip(data / "brief.wav", 0.01)
    (data / "broken.wav").write_text("not audio")
    hf_d2v.pretrain(recipes["pretrain"], data, tmp_path / "run")
    skipped = [json.loads(line) for line in (tmp_path / "run/skipped.jsonl").read_text().splitlines()]
    assert sorted(skip["name"] for skip in skipped) == [
        str(data / f"{n}.wav") for n in ("brief", "broken", "nan", "silent")
    ]
    assert read_log(tmp_path / "run")[-1]["skipped_clips"] == 4
    with pytest.raises(UserError, match="of 20 clips"):
        hf_d2v.pretrain(recipes["pretrain"], data, tmp_path / "strict", max_skipped_fraction=0.1)


def test_trackers_get_the_log(recipes, speech, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, report_to=["tensorboard"], bf16=True, max_steps=3)
    events = EventAccumulator(str(tmp_path / "hf-d2v")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx(losses(tmp_path))


@each_kind
def test_a_plain_trainer_accumulates_correctly(kind, tmp_path):
    examples = [{"input_values": clip.numpy()} for clip in noise(*range(4000, 20_000, 1000))]

    def train(batch, accumulation):
        torch.manual_seed(0)
        model = hf_d2v.D2VAudioForPreTraining(small_config(kind))
        arguments = TrainingArguments(
            tmp_path,
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=accumulation,
            **{"max_steps": 3, "logging_steps": 1, "optim": "sgd", "learning_rate": 0.1, "use_cpu": True},
        )
        trainer = Trainer(model, arguments, hf_d2v.D2VDataCollatorForPreTraining(model.config), examples, examples)
        trainer.train()
        assert model.teacher.num_updates == 3
        assert 1 < trainer.evaluate()["eval_loss"] < 10
        return [(line["loss"], line["grad_norm"]) for line in trainer.state.log_history[:3]], model.state_dict()

    torch.testing.assert_close(train(8, 1), train(4, 2), atol=1e-5, rtol=1e-4)
