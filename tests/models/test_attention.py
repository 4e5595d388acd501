import pytest
import torch
from helpers import examples, loss_and_gradients, small_config, small_model

import hf_d2v
from hf_d2v.models import attention
from hf_d2v.models.positions import Alibi


def test_alibi_slopes_for_twelve_heads():
    assert Alibi(12).slopes().tolist() == pytest.approx([2**-e for e in [*range(1, 9), 0.5, 1.5, 2.5, 3.5]])


@pytest.mark.parametrize("fields", [{}, {"teacher_window": 3}, {"num_class_tokens": 1, "teacher_window": 2}])
def test_long_rows_attend_in_chunks_with_the_same_result(fields, monkeypatch):
    model = hf_d2v.D2VAudioForPreTraining(small_config("mel", **fields))
    batch = hf_d2v.D2VDataCollatorForPreTraining(model.config)(examples(model.config, 3))
    whole = loss_and_gradients(model, batch)
    monkeypatch.setattr(attention, "LONG_ROW", 4)
    monkeypatch.setattr(attention, "CHUNK_SCORES", 1)
    torch.testing.assert_close(loss_and_gradients(model, batch), whole, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("fields", [{"use_alibi": True}, {"attention_dropout": 0.1}])
def test_a_long_row_keeps_no_table_of_all_its_pairs(fields):
    mel = {"num_mel_bins": 20, "conv_dim": [16], "conv_kernel": [1], "conv_stride": [1]}
    model, sizes = small_model("speech-v1-base", "ctc", num_hidden_layers=1, **mel, **fields).train(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), lambda x: x):
        frames = model(torch.randn(1, 160 * 2500)).logits.shape[1]
    assert frames == 2500 and sum(sizes) < frames**2
