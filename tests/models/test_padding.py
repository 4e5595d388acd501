"""A result never depends on what else is in the batch."""

import pytest
import torch
from helpers import each_kind, noise, padded, small_config
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_d2v import D2VAudioForCTC, D2VAudioForPreTraining, D2VAudioModel, D2VDataCollatorForPreTraining


@each_kind
@settings(max_examples=15)
@given(lengths=st.lists(st.integers(1, 9000), min_size=2, max_size=3), skip=st.booleans())
def test_a_clip_is_the_same_alone_and_padded(kind, lengths, skip):
    torch.manual_seed(0)
    model, clips = D2VAudioModel(small_config(kind)).eval(), noise(*lengths)
    together = model(**padded(clips, fill=7.0), skip_padding=skip).last_hidden_state
    for row, clip in zip(together, clips, strict=True):
        alone = model(clip[None]).last_hidden_state[0]
        assert len(alone) == model.config.num_frames(len(clip))
        torch.testing.assert_close(row[: len(alone)], alone, atol=2e-4, rtol=1e-4)


@each_kind
def test_pretraining_ignores_padding(kind):
    config = small_config(kind)
    model, collate = D2VAudioForPreTraining(config), D2VDataCollatorForPreTraining(config)
    examples = [{"input_values": clip, "seed": i} for i, clip in enumerate(noise(16_000, 64_000))]
    batch = collate(examples)
    assert not batch["bool_masked_pos"][: config.num_views, config.num_frames(16_000) :].any()

    together = model(**batch)
    together.loss.backward()
    gradients = [weight.grad for weight in model.d2v.parameters()]
    model.zero_grad()
    apart = [model(**collate([example]), num_items_in_batch=len(together.targets)) for example in examples]
    sum(output.loss for output in apart).backward()

    for name in ("targets", "predictions"):
        torch.testing.assert_close(torch.cat([output[name] for output in apart]), together[name], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(sum(output.loss for output in apart), together.loss)
    torch.testing.assert_close([weight.grad for weight in model.d2v.parameters()], gradients, atol=1e-4, rtol=1e-3)


def test_a_given_mask_does_not_count_on_padding():
    model = D2VAudioForPreTraining(small_config("v1"))
    output = model(**padded(noise(3280, 6480)), bool_masked_pos=torch.ones(2, 20, dtype=torch.bool))
    assert len(output.targets) == 10 + 20


@each_kind
@pytest.mark.parametrize("samples", [0, 1, 399, 400, 1680, 3280])
@pytest.mark.parametrize("silent", [False, True])
def test_very_short_and_silent_clips_stay_finite(kind, samples, silent):
    model = D2VAudioForPreTraining(small_config(kind))
    clip = noise(samples)[0] * (not silent)
    for batch in ({"input_values": clip[None]}, padded([clip, *noise(8000)])):
        loss = model(**batch).loss
        loss.backward()
        assert loss.isfinite()
        assert all(weight.grad.isfinite().all() for weight in model.d2v.parameters())


def test_padded_frames_decode_as_blank():
    model = D2VAudioForCTC(small_config(pad_token_id=31)).eval()
    best = model(**padded(noise(0, 3280, 9000))).logits.argmax(-1)
    assert (best[0] == 31).all() and (best[1, 10:] == 31).all()
    assert (best[2] != 31).any()


def test_left_padding_is_refused():
    batch = {name: value.flip(1) for name, value in padded(noise(800, 1600)).items()}
    with pytest.raises(ValueError, match="padded on the right"):
        D2VAudioModel(small_config())(**batch)
