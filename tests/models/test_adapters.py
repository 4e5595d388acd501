"""Training a part of a model: LoRA, and frozen blocks."""

import pytest
import torch
from helpers import noise, padded, small_config, small_model
from peft import LoraConfig, get_peft_model

import hf_d2v

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.mark.parametrize("reentrant", [False, True])
def test_lora_gets_its_gradients_under_gradient_checkpointing(reentrant):
    model = hf_d2v.D2VAudioForCTC(small_config("mel"))
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    model = get_peft_model(model, LoraConfig(target_modules=["qkv"], modules_to_save=["lm_head"])).train()
    model(**padded(noise(9000, 4000)), labels=torch.tensor([[3, 4], [5, 6]])).loss.backward()
    gradients = [weight.grad for name, weight in model.named_parameters() if "lora_B" in name]
    assert len(gradients) == 3 and all(gradient.any() for gradient in gradients)


def take_a_step(model):
    optimizer = torch.optim.SGD([weight for weight in model.parameters() if weight.requires_grad], 1)
    model.train()(**padded(noise(9000))).loss.backward()
    optimizer.step()


def test_the_teacher_follows_a_student_whose_blocks_are_frozen():
    model = hf_d2v.D2VAudioForPreTraining(small_config("mel", ema_decay=0.5, ema_end_decay=0.5))
    model.d2v.encoder.layers.requires_grad_(False)
    student, teacher = (side.encoder.positions.convs[0].weight for side in (model.d2v, model.teacher))
    before = teacher.clone()
    take_a_step(model)
    assert model.teacher.num_updates == 1 and not torch.equal(teacher, before)
    torch.testing.assert_close(teacher, (before + student) / 2)


def test_lora_on_the_student_alone_is_refused_with_the_fix():
    model = small_model("speech-v1-base", "pretraining")
    with pytest.raises(ValueError, match="must be added to both"):
        take_a_step(get_peft_model(model, LoraConfig(target_modules=r"d2v\..*\.qkv")))


def test_lora_on_the_whole_model_moves_the_teachers_adapters():
    model = get_peft_model(small_model("speech-v1-base", "pretraining"), LoraConfig(target_modules=["qkv"]))
    take_a_step(model)
    assert model.teacher.num_updates == 1 and model.teacher.encoder.layers[0].qkv.lora_B["default"].weight.any()
