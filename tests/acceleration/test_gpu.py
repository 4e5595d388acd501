"""A GPU's fast paths against the plain ones, on CPU tensors."""

import pytest
import torch
import torch.nn.functional as F
from helpers import each_family, examples, loss_and_gradients, small_model

import hf_d2v
from hf_d2v import acceleration
from hf_d2v.acceleration.compilation import compiled


def model_and_batch(family):
    model = small_model(family, "pretraining").train()
    return model, hf_d2v.D2VDataCollatorForPreTraining(model.config)(examples(model.config))


@each_family
@pytest.mark.parametrize("bf16", [False, True])
def test_the_gpu_paths_change_nothing(family, bf16, as_on_a_gpu):
    model, batch = model_and_batch(family)
    with acceleration.disabled():
        plain = loss_and_gradients(model, batch)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        fast = loss_and_gradients(model, batch)
    assert fast[0].item() == pytest.approx(plain[0].item(), rel=0.02 if bf16 else 1e-5)
    gradients = (torch.cat([gradient.flatten() for gradient in side[1:]]) for side in (fast, plain))
    assert F.cosine_similarity(*gradients, dim=0) > (0.98 if bf16 else 0.99999)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["speech-v1-base", "vision-v2-tiny"])
def test_compiling_changes_nothing(family, as_on_a_gpu, monkeypatch):
    monkeypatch.setattr("hf_d2v.acceleration.compilation.on_gpu", lambda _: True)
    model, batch = model_and_batch(family)
    eager = loss_and_gradients(model, batch)
    with compiled(lambda graph, _: graph):
        torch.testing.assert_close(loss_and_gradients(model, batch), eager, atol=1e-4, rtol=1e-3)


def test_the_teacher_moves_alike_in_one_launch(as_on_a_gpu):
    fast, plain = (small_model("text-v2-tiny", "pretraining", ema_decay=0.7, ema_end_decay=0.7) for _ in range(2))
    plain.load_state_dict(fast.state_dict())
    fast.update_teacher()
    with acceleration.disabled():
        plain.update_teacher()
    torch.testing.assert_close(fast.state_dict(), plain.state_dict())


@pytest.mark.slow
def test_what_fails_to_compile_runs_as_it_is_only_if_that_is_allowed():
    def broken(graph, inputs):
        raise OSError("no compiler")

    model, batch = model_and_batch("text-v1-base")
    with pytest.raises(RuntimeError, match="no compiler"), compiled(broken):
        model(**batch)
    with compiled(broken, fall_back=True):
        fallen_back = loss_and_gradients(model, batch)
    torch.compiler.reset()
    torch.testing.assert_close(fallen_back, loss_and_gradients(model, batch))
