"""Linear layers, convolutions and attention on a CPU, as the matrix products that it runs fastest."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..models import operations
from ..models.attention import LONG_ROW
from .devices import CPU, fast_bf16, on_cpu

# PyTorch sends fp32 products to MKL, which leaves AVX-512 unused on AMD. oneDNN uses it and is twice as fast.
USE_ONEDNN = bool(torch.backends.mkldnn.is_available() and CPU.get("avx512_f") and "AMD" in CPU["cpu_name"])
LARGE_INPUT = 2**17  # numbers, from which oneDNN pays in bf16 too


def _onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn_product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        grad = grad.contiguous()
        rows = grad.flatten(0, -2)
        product = _onednn_product if grad.dtype == torch.float32 else F.linear
        return (
            product(grad, weight.T) if for_x else None,
            product(rows.T, x.flatten(0, -2).T) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )


def product(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` on a CPU."""
    is_ordinary = type(weight) in (Tensor, nn.Parameter)  # and not the weight of a quantiser
    if not (USE_ONEDNN and is_ordinary and input.numel() and input.shape[-1] >= 16):
        return F.linear(input, weight, bias)
    if not torch.is_autocast_enabled("cpu"):
        if input.dtype == weight.dtype == torch.float32:
            return _OneDnnLinear.apply(input.contiguous(), weight, bias)
    elif torch.get_autocast_dtype("cpu") == torch.bfloat16 and fast_bf16(input.device):  # noqa: SIM102
        # `F.linear` would first fill the output with the bias, and then read it back.
        if bias is not None and input.numel() >= LARGE_INPUT:
            return _OneDnnLinear.apply(input.bfloat16().contiguous(), weight.bfloat16(), bias.bfloat16())
    return F.linear(input, weight, bias)


class _FastProducts(TorchFunctionMode):
    """Sends each `F.linear` to `product`, so that a layer keeps its class, its hooks and its adapters."""

    def __torch_function__(self, function: Callable, _: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        return (product if function is F.linear else function)(*args, **(kwargs or {}))


def linear(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    if not (on_cpu(x) and USE_ONEDNN):
        return layer(x)
    with _FastProducts():
        return layer(x)


class _Patches(torch.autograd.Function):
    """`[batch, time, channels]` to `[batch, frames, kernel, channels]`. `unfold` has a far slower backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: int, stride: int) -> Tensor:
        ctx.shape, ctx.stride = x.shape, stride
        return x.unfold(1, kernel, stride).mT.contiguous()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        total = grad.new_zeros(ctx.shape)
        for offset, tap in enumerate(grad.unbind(2)):
            total[:, offset :: ctx.stride][:, : tap.shape[1]].add_(tap)
        return total, None, None


def convolve(conv: operations.Conv, x: Tensor, bias: Tensor | None) -> Tensor:
    """oneDNN's backward pass for a convolution runs at half the rate of the same sums as products."""
    is_learning = torch.is_grad_enabled() and conv.weight.requires_grad
    if not (on_cpu(x) and conv.groups == 1 and is_learning):
        return operations.convolve.plain(conv, x, bias)
    if padding := int(conv.padding[0]):
        x = F.pad(x, (0, 0, padding, padding))
    patches = _Patches.apply(x, conv.kernel_size[0], conv.stride[0])
    return product(patches.flatten(2), conv.weight.mT.flatten(1), bias)


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, p: float) -> Tensor:
    """The fused CPU kernel has no dropout and no gradient for the bias, and is slower than two products in bf16."""
    is_faster_unfused = p > 0 or (bias is not None and bias.requires_grad) or query.dtype == torch.bfloat16
    if not (on_cpu(query) and is_faster_unfused and query.shape[2] <= LONG_ROW):
        return operations.attend.plain(query, key, value, bias, p)
    scores = (query * query.shape[-1] ** -0.5) @ key.contiguous().mT
    if bias is not None:
        scores += bias
    weights = scores.softmax(-1)
    return (operations.dropout(weights, p) if p else weights) @ value
