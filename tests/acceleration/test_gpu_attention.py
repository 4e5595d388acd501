"""The GPU's attention kernel against plain arithmetic. Without a GPU, Triton's interpreter runs it on the CPU."""

from contextlib import nullcontext
from itertools import accumulate, pairwise

import pytest
import torch
import torch.nn.functional as F
from helpers import examples, loss_and_gradients, small_config, small_model
from torch._dynamo.testing import CompileCounterWithBackend

import hf_d2v
from hf_d2v import acceleration
from hf_d2v.acceleration import packing
from hf_d2v.acceleration.compilation import compiled

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytest.importorskip("triton")
pytestmark = pytest.mark.slow

from hf_d2v.acceleration.gpu_attention import attention  # noqa: E402

DTYPES = [torch.float16, torch.bfloat16] if DEVICE == "cuda" else [torch.float16]  # the interpreter has no bf16


def random_codes(heads, count):
    return torch.randint(-(2**31), 2**31, (2, heads, count), dtype=torch.int32, device=DEVICE)


def plain_attention(qkv, starts, places, rates, kept, p):
    """In fp64, a row at a time. `kept` is dropout's mask over all pairs of tokens."""
    outputs = []
    for first, end in pairwise(starts):
        query, key, value = qkv[first:end].double().permute(1, 2, 0, 3)
        scores = query @ key.mT / query.shape[-1] ** 0.5
        if rates is not None:
            scores = scores - rates[:, None, None] * (places[first:end, None] - places[first:end]).abs()
        weights = scores.softmax(-1) * kept[:, first:end, first:end] / (1 - p)
        outputs.append((weights @ value).transpose(0, 1))
    return torch.cat(outputs)


def dropout_mask(starts, codes, p):
    """Read off the kernel: with equal scores and one-hot values, the output is the weights themselves."""
    heads, count = codes.shape[1:]
    bounds, columns = torch.tensor(starts, dtype=torch.int32, device=DEVICE), []
    for values in torch.eye(count + -count % 64, device=DEVICE)[:count].split(64, dim=1):
        qkv = torch.zeros(count, 3, heads, 64, dtype=torch.float16, device=DEVICE)
        qkv[:, 2] = values[:, None]
        columns.append(attention(qkv, bounds, torch.zeros(count, device=DEVICE), None, codes, count, p)[0])
    return torch.cat(columns, dim=2)[..., :count].transpose(0, 1) > 0


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("head_size", "alibi", "p"), [(64, True, 0.1), (8, True, 0), (48, False, 0.5), (80, False, 0)])
def test_outputs_and_gradients_are_those_of_plain_attention(head_size, alibi, p, dtype):
    lengths, heads = [1, 0, 70, 64, 150], 2
    starts = [0, *accumulate(lengths)]
    qkv = torch.randn(starts[-1], 3, heads, head_size, device=DEVICE).to(dtype).requires_grad_()
    places = torch.cat([torch.randperm(300)[:length].sort().values for length in lengths]).float().to(DEVICE)
    rates = torch.tensor([0.3, 0.01], device=DEVICE, requires_grad=True) if alibi else None
    codes = random_codes(heads, starts[-1]) if p else None
    kept = dropout_mask(starts, codes, p) if p else torch.ones(heads, starts[-1], starts[-1], device=DEVICE)

    bounds = torch.tensor(starts, dtype=torch.int32, device=DEVICE)
    outputs = (
        attention(qkv, bounds, places, rates, codes, 160, p)[0],
        plain_attention(qkv, starts, places, rates, kept, p),
    )
    direction, inputs = torch.randn_like(outputs[0]), [qkv, rates] if alibi else [qkv]
    fast, plain = ([y, *torch.autograd.grad((y * direction).sum(), inputs)] for y in outputs)
    tolerance = 4 * torch.finfo(dtype).eps
    for got, expected in zip(fast, plain, strict=True):
        assert (got - expected).double().norm() < tolerance * (5 if got.ndim == 1 else 1) * expected.double().norm()


@pytest.mark.parametrize("p", [0.05, 0.5])
def test_dropout_has_its_rate_and_no_pattern(p):
    dropped = (~dropout_mask([0, 256], random_codes(2, 256), p)).double()
    assert dropped.mean().item() == pytest.approx(p, abs=4 * (p * (1 - p) / dropped.numel()) ** 0.5)
    for vectors in (dropped[0], dropped[0].T):  # queries, and keys
        between = vectors.corrcoef()[~torch.eye(256, dtype=torch.bool)]
        assert between.std().item() == pytest.approx(256**-0.5, rel=0.1)
    signs = (dropped[0] - p) / (p * (1 - p)) ** 0.5
    corners = signs[::2, ::2] * signs[1::2, ::2] * signs[::2, 1::2] * signs[1::2, 1::2]
    assert abs(corners.mean()) < 0.05


@pytest.fixture
def kernel_runs(request, monkeypatch):
    """Notes each batch that is packed for the kernel."""
    if DEVICE == "cpu":
        request.getfixturevalue("as_on_a_gpu")
        monkeypatch.setattr(packing, "has_triton", lambda: True)
    runs, pack = [], packing._pack_for_gpu
    monkeypatch.setattr(packing, "_pack_for_gpu", lambda *args: runs.append(1) or pack(*args))
    return runs


def model_and_batch(family, rows, **fields):
    if family == "speech-v2":
        model = hf_d2v.D2VAudioForPreTraining(small_config(**fields))
    else:
        model = small_model(family, "pretraining", **fields).train()
    batch = hf_d2v.D2VDataCollatorForPreTraining(model.config)(examples(model.config, 9)[rows])
    return model.to(DEVICE), {name: tensor.to(DEVICE) for name, tensor in batch.items()}


@pytest.mark.parametrize("family", ["speech-v2", "sound-v2-tiny", "vision-v2-tiny", "text-v1-base"])
def test_a_packed_model_gives_the_plain_loss_and_gradients(family, kernel_runs):
    model, batch = model_and_batch(family, slice(3))
    with acceleration.disabled():
        plain = loss_and_gradients(model, batch)
    with torch.autocast(DEVICE, torch.float16):
        fast = loss_and_gradients(model, batch)
    assert len(kernel_runs) == 2  # the teacher and the student
    assert fast[0].item() == pytest.approx(plain[0].item(), rel=3e-3)
    gradients = (torch.cat([gradient.flatten() for gradient in side[1:]]) for side in (fast, plain))
    assert F.cosine_similarity(*gradients, dim=0) > 0.999


def test_packed_batches_of_any_shape_share_their_graphs(kernel_runs):
    torch.compiler.reset()
    counter, graphs = CompileCounterWithBackend("aot_eager"), []
    for rows in [slice(0, 5), slice(1, 4), slice(2, 4), slice(1, 5)]:
        model, batch = model_and_batch("speech-v2", rows, num_hidden_layers=2, num_attention_heads=1)
        losses = []
        for context in (nullcontext(), compiled(counter)):
            with context, torch._dynamo.error_on_graph_break(True), torch.autocast(DEVICE, torch.float16):
                losses.append(loss_and_gradients(model, batch)[0].item())
        assert losses[1] == pytest.approx(losses[0], rel=3e-3)
        graphs.append(counter.frame_count)
    assert kernel_runs and graphs[0] == graphs[-1] <= 12
