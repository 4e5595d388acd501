"""Each of the CPU's fast paths against the plain one."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from helpers import each_kind, examples, loss_and_gradients, noise, padded, small_config, small_model

from hf_d2v import D2VAudioForPreTraining, D2VDataCollatorForPreTraining, acceleration
from hf_d2v.acceleration import cpu_products, cpu_random, cpu_skipping, packing
from hf_d2v.models import operations

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


@each_kind
def test_the_cpu_paths_change_nothing(kind, monkeypatch):
    model, batch = D2VAudioForPreTraining(small_config(kind, feature_grad_mult=0.5)), padded(noise(9000, 20_000, 400))
    monkeypatch.setattr(cpu_skipping, "CACHE_ELEMENTS", 400 if kind == "mel" else 2**14)
    monkeypatch.setattr(cpu_products, "USE_ONEDNN", torch.backends.mkldnn.is_available())
    fast = loss_and_gradients(model, batch)
    with acceleration.disabled():
        torch.testing.assert_close(fast, loss_and_gradients(model, batch), atol=1e-4, rtol=1e-3)


@each_kind
def test_gradient_checkpointing_changes_nothing(kind):
    model = D2VAudioForPreTraining(small_config(kind, hidden_dropout=0.2, attention_dropout=0.2, layerdrop=0.3))
    batch = padded(noise(9000, 5000))
    plain = loss_and_gradients(model, batch)
    (getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable)()
    torch.testing.assert_close(loss_and_gradients(model, batch), plain)


@each_kind
def test_bf16_stays_close_to_fp32(kind):
    config = small_config(kind)
    batch = D2VDataCollatorForPreTraining(config)([{"input_values": clip} for clip in noise(9000, 20_000)])
    model = D2VAudioForPreTraining(config)
    exact = torch.cat([x.flatten() for x in loss_and_gradients(model, batch)[1:]])
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(**batch).loss
    rounded = torch.cat([x.flatten() for x in torch.autograd.grad(loss, list(model.d2v.parameters()))])
    assert F.cosine_similarity(exact, rounded, dim=0) > 0.98


@pytest.mark.parametrize("long_row", [1, 10**9])
@pytest.mark.parametrize("family", ["speech-v1-base", "speech-v2", "sound-v2-tiny", "text-v1-base"])
def test_leaving_out_the_padding_changes_nothing(family, long_row, monkeypatch):
    monkeypatch.setattr(packing, "WIDE_ROW", long_row)
    model = (
        D2VAudioForPreTraining(small_config()) if family == "speech-v2" else small_model(family, "pretraining").train()
    )
    batch, packings = D2VDataCollatorForPreTraining(model.config)(examples(model.config, 5)), []
    monkeypatch.setattr(
        packing, "_pack_for_cpu", lambda *args, real=packing._pack_for_cpu: packings.append(real(*args)) or packings[-1]
    )
    fast = loss_and_gradients(model, batch)
    assert packings and all(packings)
    monkeypatch.setattr(packing, "_pack_for_cpu", lambda *_: None)
    torch.testing.assert_close(fast, loss_and_gradients(model, batch), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("p", [0.05, 0.1, 0.5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_has_its_rate_and_scale(p, dtype):
    x = torch.ones(999, 401, dtype=dtype, requires_grad=True)
    y = operations.dropout(x, p)
    y.sum().backward()
    dropped = (y == 0).flatten().float()
    assert [dropped[i::8].mean() for i in range(8)] == pytest.approx([p] * 8, abs=0.01)
    rates = [(operations.dropout(x[:50], p) == 0).float().mean() for _ in range(300)]
    assert sum(rates) / 300 == pytest.approx(p, abs=0.0005 if dtype == torch.float32 else 0.003)
    assert (dropped[1:] * dropped[:-1]).mean() == pytest.approx(p * p, abs=0.005)
    assert y.max().item() == pytest.approx(1 / (1 - p), rel=0.005)
    assert torch.equal(x.grad, y) and y.float().mean().item() == pytest.approx(1, abs=0.005)


def test_dropout_follows_the_seed_alone_and_differs_from_call_to_call(monkeypatch):
    def masks():
        torch.manual_seed(3)
        return torch.stack([operations.dropout(torch.ones(20_000), 0.5) for _ in range(40)])

    first = masks()
    monkeypatch.setattr(cpu_random, "_tables", {})
    operations.dropout(torch.ones(3 * cpu_random.TABLE_PLACES), 0.5)  # a longer table
    assert torch.equal(masks(), first) and (first.corrcoef() - torch.eye(40)).abs().max() < 0.04
    assert operations.noise(first, (300, 1000), 0.1).std().item() == pytest.approx(0.1, rel=0.01)


@needs_onednn
@pytest.mark.parametrize("bf16", [False, True])
def test_onednn_products_match_the_plain_ones(bf16, monkeypatch):
    if bf16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("oneDNN has no bf16 on this processor")
    monkeypatch.setattr(cpu_products, "USE_ONEDNN", True)
    monkeypatch.setattr(cpu_products, "fast_bf16", lambda _: True)
    layer, x = torch.nn.Linear(256, 48), torch.randn(4, 200, 256, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        outputs = operations.linear(layer, x), layer(x)
    assert ["OneDnn" in output.grad_fn.name() for output in outputs] == [True, False]
    fast, plain = ((y, *torch.autograd.grad(y.float().square().mean(), [x, *layer.parameters()])) for y in outputs)
    for got, expected in zip(fast, plain, strict=True):
        assert got.dtype == expected.dtype and (got - expected).norm() < (0.01 if bf16 else 1e-5) * expected.norm()


@pytest.mark.parametrize("family", ["vision-v1-base", "text-v2-tiny"])
def test_skipping_the_rows_that_drop_a_branch_changes_nothing(family):
    model = small_model(family, "pretraining", drop_path_rate=0.6).train()
    batch = D2VDataCollatorForPreTraining(model.config)(examples(model.config))
    fast = loss_and_gradients(model, batch)
    with acceleration.disabled():
        torch.testing.assert_close(fast, loss_and_gradients(model, batch), atol=1e-4, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_quantisers_and_hooks_reach_every_linear_layer():
    model, calls = small_model("speech-v1-base", "ctc"), []
    layers = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
    for layer in layers:
        layer.register_forward_hook(lambda *_: calls.append(1))
    (clip,) = noise(9000)
    exact = model(clip[None]).logits
    assert len(calls) == len(layers) == 14
    quantised = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
    assert not any(isinstance(module, torch.nn.Linear) for module in quantised.modules())
    assert 0 < (quantised(clip[None]).logits - exact).norm() < 0.1 * exact.norm()


@pytest.mark.slow
def test_the_models_and_the_step_need_no_data_library():
    script = """
import sys
sys.modules.update(dict.fromkeys(["datasets", "evaluate", "soundfile", "soxr", "av", "rapidfuzz"]))
import torch, hf_d2v, hf_d2v.tasks.commands, hf_d2v.tasks.pretraining
from torch.optim.optimizer import _global_optimizer_post_hooks as hooks
config = hf_d2v.recipe_config("speech-v2-tiny")
model = hf_d2v.D2VAudioForPreTraining(config)
assert not hooks
model(**hf_d2v.D2VDataCollatorForPreTraining(config)([{"input_values": torch.randn(8000)}])).loss.backward()
assert len(hooks) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)
