"""Attention over packed rows on a GPU, as the operator `hf_d2v::attention`.

None of PyTorch's fast kernels takes rows of unequal length, a learned ALiBi bias and dropout together, and data2vec 2.0
needs all three. The method is FlashAttention's: a tile of scores at a time, computed again in the backward pass.
"""

from typing import Any

import torch
import triton
from torch import Tensor

from . import gpu_attention_kernels as kernels

# For each kernel: the tokens that one program owns, the tokens that it visits at a time, its warps and its stages.
TILES = {"forward": (64, 64, 4, 3), "queries": (64, 64, 4, 3), "keys": (64, 64, 4, 3)}


def _launch(
    kernel: Any, name: str, tensors: list[Tensor | None], qkv: Tensor, rows: int, longest: int, p: float
) -> None:
    count, _, heads, head_size = qkv.shape
    own, visited, warps, stages = TILES[name]
    if head_size > 64:  # within the shared memory of the smaller GPUs
        own, visited, warps, stages = 64, 32, 4, 2
    tiles = triton.cdiv(longest, own)
    with torch.cuda.device_of(qkv):
        kernel[(rows * heads * tiles,)](
            *tensors,
            count,
            tiles,
            HEADS=heads,
            HEAD_SIZE=head_size,
            CHANNELS=max(16, triton.next_power_of_2(head_size)),
            DROPOUT=p,
            OWN=own,
            VISITED=visited,
            num_warps=warps,
            num_stages=stages,
        )


@torch.library.custom_op("hf_d2v::attention", mutates_args=())
def attention(
    qkv: Tensor, starts: Tensor, places: Tensor, rates: Tensor | None, codes: Tensor | None, longest: int, p: float
) -> tuple[Tensor, Tensor]:
    """The output, `[tokens, heads, channels]`, and log2 of each query's sum of weights, `[heads, tokens]`.

    Args:
        qkv: `[tokens, 3, heads, channels]`, in 16 bits.
        starts: Each row's first token, and then the number of tokens, as int32.
        places: Each token's place in its row, as fp32.
        rates: ALiBi's penalty for a distance of one, for each head.
        codes: `[2, heads, tokens]` random int32, from which dropout decides on each pair of a query and a key.
        longest: No row has more tokens than this.
        p: The share of the attention weights to drop.
    """
    output, log_sums = _empty_outputs(qkv)
    tensors = [qkv.contiguous(), starts, places, rates, codes, output, log_sums]
    _launch(kernels.forward, "forward", tensors, qkv, len(starts) - 1, longest, p)
    return output, log_sums


@attention.register_fake
def _empty_outputs(qkv: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    count, _, heads, head_size = qkv.shape  # type: ignore[assignment]
    return qkv.new_empty(count, heads, head_size), qkv.new_empty(heads, count, dtype=torch.float32)


@torch.library.custom_op("hf_d2v::attention_backward", mutates_args=())
def attention_backward(
    grad: Tensor,
    output: Tensor,
    log_sums: Tensor,
    qkv: Tensor,
    starts: Tensor,
    places: Tensor,
    rates: Tensor | None,
    codes: Tensor | None,
    longest: int,
    p: float,
) -> tuple[Tensor, Tensor]:
    """The gradient of `qkv`, and each query's share of the gradient of `rates`, `[heads, tokens]`."""
    qkv_grad, rate_grads = _empty_gradients(grad, output, log_sums, qkv)
    mean_grads = torch.empty_like(rate_grads)
    common = [qkv.contiguous(), starts, places, rates, codes, grad.contiguous(), log_sums, mean_grads, qkv_grad]
    _launch(kernels.query_gradients, "queries", [*common, output, rate_grads], qkv, len(starts) - 1, longest, p)
    _launch(kernels.key_gradients, "keys", common, qkv, len(starts) - 1, longest, p)
    return qkv_grad, rate_grads


@attention_backward.register_fake
def _empty_gradients(grad: Tensor, output: Tensor, log_sums: Tensor, qkv: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return qkv.new_empty(qkv.shape), log_sums.new_empty(log_sums.shape)


def _save(ctx: Any, inputs: tuple, output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.longest, ctx.p = inputs
    ctx.save_for_backward(*output, *tensors)
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    qkv_grad, rate_grads = attention_backward(grad, *ctx.saved_tensors, ctx.longest, ctx.p)
    rates_grad = rate_grads.sum(1) if ctx.needs_input_grad[3] else None
    return qkv_grad, None, None, rates_grad, None, None, None


attention.register_autograd(_backward, setup_context=_save)
