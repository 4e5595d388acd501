"""The stock `Trainer` and our loop, given the same weights and batches, take the same steps."""

import pytest
import torch
from helpers import NO_NOISE, read_log, weights
from transformers import Trainer, TrainingArguments

import hf_d2v
from hf_d2v.training.loop import Loop

STEPS = {"max_steps": 3, "learning_rate": 1e-3, "weight_decay": 0, "max_grad_norm": 1, "logging_steps": 1}
ADAM = {"adam_beta2": 0.98, "adam_epsilon": 1e-4, "gradient_accumulation_steps": 2}


@pytest.mark.parametrize("task", ["pretraining", "ctc", "classification"])
def test_trainer_gives_the_loops_losses(task, recipes, speech, pictures, tmp_path, monkeypatch):
    train, recipe, data, own = {
        "pretraining": (hf_d2v.pretrain, recipes["pretrain"], speech, {}),
        "ctc": (hf_d2v.finetune, recipes["finetune"], speech, {}),
        "classification": (hf_d2v.finetune, "classify-image-tiny", pictures, {"batch_size": 6, "drop_path_rate": 0}),
    }[task]
    seen = {}

    def set_up(loop, model, run, task, schedule, real=Loop.__init__):
        seen["model"], seen["task"] = type(model)(model.config), task
        seen["model"].load_state_dict(model.state_dict())
        real(loop, model, run, task, schedule)

    monkeypatch.setattr(Loop, "__init__", set_up)
    constant_rate = {"warmup_steps": 0, "final_lr_ratio": 1, "bf16": False}
    train(recipe, data, tmp_path / "loop", **STEPS, **ADAM, **constant_rate, **NO_NOISE | own)

    micro_batches, _ = seen["task"].data.training_batches(0, 2, None, seen["task"].mixing)
    in_order = {"per_device_train_batch_size": 1, "train_sampling_strategy": "sequential"}
    arguments = TrainingArguments(
        tmp_path / "trainer", **STEPS, **ADAM, **in_order, lr_scheduler_type="constant", remove_unused_columns=False
    )
    trainer = Trainer(seen["model"], arguments, seen["task"].collator, [micro_batches[i] for i in range(6)])
    trainer.train()
    losses = [line["loss"] for line in trainer.state.log_history if "loss" in line]
    assert losses == pytest.approx([line["loss"] for line in read_log(tmp_path / "loop")], rel=1e-4)
    torch.testing.assert_close(dict(seen["model"].cpu().state_dict()), weights(tmp_path / "loop"), atol=1e-4, rtol=0)
