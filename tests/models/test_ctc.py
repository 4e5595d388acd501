import logging

import pytest
import torch
from helpers import each_kind, noise, padded, small_config, small_model

from hf_d2v import D2VAudioForCTC, D2VAudioModel


def test_an_impossible_label_is_named_and_adds_nothing(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    caplog.set_level(logging.WARNING, "transformers")
    model, clips = D2VAudioForCTC(small_config()), noise(720, 8000)  # 2 frames, and 24
    loss = model(**padded(clips), labels=torch.tensor([[5, 5], [6, 7]])).loss
    loss.backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    torch.testing.assert_close(2 * loss, model(clips[1][None], labels=torch.tensor([[6, 7]])).loss)
    assert "Rows [0]" in caplog.text


def test_a_vocabulary_mismatch_names_both_sizes():
    with pytest.raises(ValueError, match=r"41.*32"):
        D2VAudioForCTC(small_config())(noise(8000)[0][None], labels=torch.tensor([[40]]))


@each_kind
@pytest.mark.parametrize("field", ["mask_time_prob", "mask_feature_prob"])
def test_masking_happens_only_in_training_and_follows_its_seeds(kind, field):
    model, audio = D2VAudioModel(small_config(kind, mask_feature_length=4, **{field: 0.6})), noise(16_000)[0][None]

    def run(seed):
        return model(audio, mask_seeds=torch.tensor([seed])).last_hidden_state

    assert torch.equal(run(1), run(1)) and not torch.equal(run(1), run(2))
    model.eval()
    assert torch.equal(run(1), run(2))


def test_a_late_frame_reaches_an_early_one():
    model, audio = D2VAudioModel(small_config("v1")).eval(), noise(32_000)[0][None]
    changed = torch.cat([audio[:, :-1000], -audio[:, -1000:]], dim=1)
    assert not torch.equal(model(audio).last_hidden_state[0, 0], model(changed).last_hidden_state[0, 0])


def test_outputs_follow_transformers_conventions():
    model, audio = D2VAudioForCTC(small_config()).eval(), noise(3280)[0][None]
    assert [tuple(state.shape) for state in model(audio, output_hidden_states=True).hidden_states] == [(1, 10, 24)] * 4
    assert torch.equal(model(audio, return_dict=False)[0], model(audio).logits)


def test_labels_with_fractions_raise():
    with pytest.raises(ValueError, match="whole numbers"):
        small_model("speech-v1-base", "ctc")(torch.randn(1, 8000), labels=torch.tensor([[3.5, 4]]))
