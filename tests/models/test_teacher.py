import copy

import pytest
import torch
from helpers import each_kind, noise, padded, small_config
from transformers import AutoModel, AutoModelForCTC, AutoModelForPreTraining

from hf_d2v import D2VAudioForPreTraining, D2VAudioModel
from hf_d2v.models.teacher import ema_rate

AUDIO = noise(8000)[0][None]


def pair(model, name="encoder.layers.0.fc1.weight"):
    return model.d2v.get_parameter(name), model.teacher.get_parameter(name)


def step(model, *optimizers):
    model(AUDIO).loss.backward()
    for optimizer in optimizers:
        optimizer.step()
    model.zero_grad()


@each_kind
def test_targets_do_not_depend_on_the_mask_or_on_dropout(kind):
    config = small_config(kind, hidden_dropout=0.3, feat_proj_dropout=0.3, layerdrop=0.3)
    model = D2VAudioForPreTraining(config).train()
    places = torch.arange(config.num_frames(8000))[None]
    few, many = (model(AUDIO, bool_masked_pos=places < count).targets for count in (5, 15))
    assert torch.equal(few, many[:5])


def test_the_decay_rises_linearly_then_stays():
    config = small_config(ema_decay=0.9, ema_end_decay=0.99, ema_anneal_end_step=10)
    assert (1 - ema_rate(config, torch.tensor([0, 5, 10, 99]))).tolist() == pytest.approx([0.9, 0.945, 0.99, 0.99])


def test_each_optimizer_step_moves_the_teacher_once():
    model = D2VAudioForPreTraining(small_config("v1", ema_decay=0.9, ema_end_decay=0.9))
    other = D2VAudioForPreTraining(small_config("v1"))
    student, teacher = pair(model)
    before = teacher.clone()
    assert torch.equal(student, teacher)
    other(AUDIO)
    matrices, rest = ([w for w in model.parameters() if (w.ndim == 2) == side] for side in (True, False))
    step(model, torch.optim.SGD(rest, 0.1), torch.optim.SGD(matrices, 0.1))
    model.update_teacher()  # redundant, and so harmless

    assert (model.teacher.num_updates, other.teacher.num_updates) == (1, 0)
    assert not torch.equal(student, before)
    torch.testing.assert_close(teacher, 0.9 * before + 0.1 * student)
    assert torch.equal(*pair(model, "encoder.positions.convs.0.weight"))  # shared in 1.0


@pytest.mark.parametrize("fused", [False, True])
def test_a_step_that_the_scaler_skips_leaves_the_teacher(fused):
    model, scaler = D2VAudioForPreTraining(small_config()), torch.amp.GradScaler("cpu", init_scale=4)
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    for factor, updates in [(float("inf"), 0), (1, 1)]:
        scaler.scale(model(AUDIO).loss * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        assert model.teacher.num_updates == updates


@pytest.mark.parametrize("remembered", [False, True])
def test_another_engine_must_update_the_teacher(remembered):
    model = D2VAudioForPreTraining(small_config())

    def train():
        for _ in range(6):
            model(AUDIO).loss.backward()
            for weight in model.d2v.parameters():
                weight.data -= 0.01 * weight.grad
            if remembered:
                model.update_teacher()

    if remembered:
        train()
        assert model.teacher.num_updates == 6
    else:
        with pytest.raises(RuntimeError, match="update_teacher"):
            train()


@pytest.mark.parametrize("how", ["fp32", "loaded in bf16", "cast to bf16", "deep copy"])
def test_a_loaded_teacher_is_frozen_fp32_and_moves(how, tmp_path):
    saved = D2VAudioForPreTraining(small_config(ema_decay=0.9999, ema_end_decay=0.9999))
    step(saved, torch.optim.SGD(saved.parameters(), 1))
    saved.save_pretrained(tmp_path)
    model = AutoModelForPreTraining.from_pretrained(tmp_path, dtype="bfloat16" if "loaded" in how else "float32")
    model = model.bfloat16() if "cast" in how else copy.deepcopy(model) if "copy" in how else model

    torch.testing.assert_close(model.teacher.state_dict(), saved.teacher.state_dict(), atol=0, rtol=0)
    assert not any(weight.requires_grad for weight in model.teacher.parameters())
    assert not any(module.training for module in model.train().teacher.modules())
    before = pair(model)[1].clone()
    step(model, torch.optim.AdamW(model.parameters(), 0.01))
    assert (pair(model)[1] != before).float().mean() > 0.9
    assert model.teacher.num_updates == 2


@each_kind
def test_every_class_loads_from_every_other(kind, tmp_path):
    model, batch = D2VAudioForPreTraining(small_config(kind)).eval(), padded(noise(4000, 6000))
    model.save_pretrained(tmp_path / "pretraining")
    encoder = AutoModel.from_pretrained(tmp_path / "pretraining")
    encoder.save_pretrained(tmp_path / "encoder")
    ctc = AutoModelForCTC.from_pretrained(tmp_path / "pretraining", vocab_size=7)
    again = AutoModelForPreTraining.from_pretrained(tmp_path / "encoder")

    assert isinstance(encoder, D2VAudioModel)
    for loaded in (encoder, ctc.d2v, again.d2v):
        assert torch.equal(loaded(**batch).last_hidden_state, model.d2v(**batch).last_hidden_state)
    assert 0.01 < ctc.lm_head.weight.std() < 1
    assert 0.01 < again.predictor.projection[0].weight.std() < 1
    assert again.teacher.num_updates == 0
    torch.testing.assert_close(again.teacher.encoder.state_dict(), again.d2v.encoder.state_dict())


def test_a_teacher_can_have_its_own_front_end():
    model = D2VAudioForPreTraining(small_config(teacher_shares=[]))
    before = model.compute_targets(AUDIO)
    torch.nn.init.normal_(model.d2v.frontend.projection.weight)
    assert torch.equal(model.compute_targets(AUDIO), before)


def test_an_optimizer_that_wraps_its_parents_step_counts_once():
    class Wrapping(torch.optim.SGD):
        def step(self):
            super().step()

    model = D2VAudioForPreTraining(small_config()).eval()  # as `from_pretrained` leaves it
    torch.optim.SGD(model.parameters())
    step(model, Wrapping(model.parameters()))
    assert model.teacher.num_updates == 1
