"""Each fast path against the plain one."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from helpers import each_kind, examples, noise, padded, small_config, small_model

from hf_d2v import D2VAudioForPreTraining, D2VDataCollatorForPreTraining
from hf_d2v.models import audio_frontend, kernels, padding, spectrogram
from hf_d2v.models.positions import Alibi


def loss_and_gradients(model, batch):
    model.zero_grad()
    torch.manual_seed(0)
    loss = model(**batch).loss
    loss.backward()
    return [loss, *(weight.grad for weight in model.d2v.parameters())]


@each_kind
def test_the_cpu_paths_change_nothing(kind, monkeypatch):
    model, batch = D2VAudioForPreTraining(small_config(kind, feature_grad_mult=0.5)), padded(noise(9000, 20_000, 400))
    monkeypatch.setattr(audio_frontend, "CACHE_ELEMENTS", 400 if kind == "mel" else 2**14)
    monkeypatch.setattr(kernels, "ONEDNN_PRODUCTS", torch.backends.mkldnn.is_available())
    fast = loss_and_gradients(model, batch)
    for module in (kernels, audio_frontend, padding):
        monkeypatch.setattr(module, "eager_cpu", lambda x: False)
    torch.testing.assert_close(fast, loss_and_gradients(model, batch), atol=1e-4, rtol=1e-3)


@each_kind
def test_gradient_checkpointing_changes_nothing(kind):
    model = D2VAudioForPreTraining(small_config(kind, hidden_dropout=0.2, attention_dropout=0.2, layerdrop=0.3))
    batch = padded(noise(9000, 5000))
    plain = loss_and_gradients(model, batch)
    (getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable)()
    torch.testing.assert_close(loss_and_gradients(model, batch), plain)


@each_kind
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_bf16_stays_close_to_fp32(kind, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    config = small_config(kind)
    batch = D2VDataCollatorForPreTraining(config)([{"input_values": clip} for clip in noise(9000, 20_000)])
    model = D2VAudioForPreTraining(config)
    exact = torch.cat([x.flatten() for x in loss_and_gradients(model, batch)[1:]])
    with torch.autocast(device, torch.bfloat16):
        loss = model.to(device)(**{name: value.to(device) for name, value in batch.items()}).loss
    rounded = torch.cat([x.flatten() for x in torch.autograd.grad(loss, list(model.d2v.parameters()))])
    assert F.cosine_similarity(exact, rounded.cpu(), dim=0) > 0.98


@pytest.mark.parametrize("long_row", [1, 10**9])
@pytest.mark.parametrize("family", ["speech-v1-base", "speech-v2", "sound-v2-tiny", "text-v1-base"])
def test_leaving_out_the_padding_changes_nothing(family, long_row, monkeypatch):
    monkeypatch.setattr(padding, "LONG_ROW", long_row)
    model = (
        D2VAudioForPreTraining(small_config()) if family == "speech-v2" else small_model(family, "pretraining").train()
    )
    batch, packings = D2VDataCollatorForPreTraining(model.config)(examples(model.config, 5)), []
    monkeypatch.setattr(
        padding.Packing, "of", lambda *args, real=padding.Packing.of: packings.append(real(*args)) or packings[-1]
    )
    fast = loss_and_gradients(model, batch)
    assert packings and all(packings)
    monkeypatch.setattr(padding.Packing, "of", lambda *_: None)
    torch.testing.assert_close(fast, loss_and_gradients(model, batch), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("p", [0.05, 0.1, 0.5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_has_its_rate_and_scale(p, dtype):
    x = torch.ones(999, 401, dtype=dtype, requires_grad=True)
    y = kernels.dropout(x, p, training=True)
    y.sum().backward()
    dropped = (y == 0).flatten().float()
    assert [dropped[i::8].mean() for i in range(8)] == pytest.approx([p] * 8, abs=0.01)
    rates = [(kernels.dropout(x[:50], p, training=True) == 0).float().mean() for _ in range(300)]
    assert sum(rates) / 300 == pytest.approx(p, abs=0.0005 if dtype == torch.float32 else 0.003)
    assert (dropped[1:] * dropped[:-1]).mean() == pytest.approx(p * p, abs=0.005)
    assert y.max().item() == pytest.approx(1 / (1 - p), rel=0.005)
    assert torch.equal(x.grad, y) and y.float().mean().item() == pytest.approx(1, abs=0.005)


def test_dropout_follows_the_seed_alone_and_differs_from_call_to_call(monkeypatch):
    def masks():
        torch.manual_seed(3)
        return torch.stack([kernels.dropout(torch.ones(20_000), 0.5, True) for _ in range(40)])

    first = masks()
    monkeypatch.setattr(kernels, "_tables", {})
    kernels.dropout(torch.ones(3 * kernels.TABLE_PLACES), 0.5, True)  # a longer table
    assert torch.equal(masks(), first) and (first.corrcoef() - torch.eye(40)).abs().max() < 0.04
    assert kernels.noise(first, (300, 1000), 0.1).std().item() == pytest.approx(0.1, rel=0.01)


def test_large_bf16_products_match_the_plain_ones():
    layer, x = kernels.Linear(256, 48), torch.randn(4, 200, 256, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = layer(x), torch.nn.functional.linear(x, layer.weight, layer.bias)
    fast, plain = ((y, *torch.autograd.grad(y.float().square().mean(), [x, *layer.parameters()])) for y in outputs)
    for got, expected in zip(fast, plain, strict=True):
        assert got.dtype == expected.dtype and (got - expected).norm() < 0.01 * expected.norm()


def test_alibi_slopes_for_twelve_heads():
    assert Alibi(12).slopes().tolist() == pytest.approx([2**-e for e in [*range(1, 9), 0.5, 1.5, 2.5, 3.5]])


def test_a_tone_lands_in_its_mel_bin():
    config = small_config("mel", num_mel_bins=40)
    tone = torch.sin(2 * torch.pi * 1000 * torch.arange(8000) / 16_000)
    filters = spectrogram.mel_filters(small_config("mel", num_mel_bins=40), 512, "cpu")
    assert filters[:, 32].argmax() == 13  # 1,000 Hz is 1,000 mel, of 2,840 in 41 steps
    mel = spectrogram.log_mel(config, torch.cat([0 * tone, tone])[None], torch.tensor([16_000]))[0][0]
    assert mel.shape == (100, 40) and mel[75, 13] > 0 > mel[25, 13]


def test_the_models_and_the_step_need_no_data_library():
    script = """
import sys
sys.modules.update(dict.fromkeys(["datasets", "evaluate", "soundfile", "soxr", "av", "rapidfuzz"]))
import torch, hf_d2v, hf_d2v.training.loop
from torch.optim.optimizer import _global_optimizer_post_hooks as hooks
config = hf_d2v.recipe_config("speech-v2-tiny")
model = hf_d2v.D2VAudioForPreTraining(config)
assert not hooks
model(**hf_d2v.D2VDataCollatorForPreTraining(config)([{"input_values": torch.randn(8000)}])).loss.backward()
assert len(hooks) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)
