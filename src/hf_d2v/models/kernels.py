"""The arithmetic that has a faster form on some hardware. This file decides where each applies."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_CPU = torch.cpu.get_capabilities()
# PyTorch sends fp32 products to MKL, which leaves AVX-512 unused on AMD. oneDNN uses it and is twice as fast.
ONEDNN_PRODUCTS = bool(torch.backends.mkldnn.is_available() and _CPU.get("avx512_f") and "AMD" in _CPU["cpu_name"])
TABLE_PLACES = 2**22  # where a stretch of random numbers may start
_tables: dict[tuple[torch.dtype, float | None], Tensor] = {}


def fast_bf16(device: torch.device) -> bool:
    """Whether the device has bf16 instructions. Emulated bf16 is far slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(_CPU.get("avx512_bf16"))


def eager_cpu(x: Tensor) -> bool:
    """Whether the CPU paths apply. Compilers and exporters are given the plain operators."""
    return x.is_cpu and not torch.compiler.is_compiling() and not torch.jit.is_tracing()


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        grad = grad.contiguous()
        rows, product = grad.flatten(0, -2), _product if grad.dtype == torch.float32 else F.linear
        return (
            product(grad, weight.T) if for_x else None,
            product(rows.T, x.flatten(0, -2).T) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if ONEDNN_PRODUCTS and eager_cpu(x) and x.numel() and x.shape[-1] >= 16:
        if not torch.is_autocast_enabled("cpu"):
            if x.dtype == weight.dtype == torch.float32:
                return _OneDnnLinear.apply(x.contiguous(), weight, bias)
        elif (
            bias is not None
            and x.numel() >= 2**17
            and torch.get_autocast_dtype("cpu") == torch.bfloat16
            and fast_bf16(x.device)
        ):
            # `F.linear` would first fill the output with the bias, and then read it back.
            return _OneDnnLinear.apply(x.bfloat16().contiguous(), weight.bfloat16(), bias.bfloat16())
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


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


class Conv(nn.Conv1d):
    """A convolution over `[batch, time, channels]`, the layout that the norms around it need."""

    def forward(self, input: Tensor) -> Tensor:
        if eager_cpu(input) and self.groups == 1 and torch.is_grad_enabled() and self.weight.requires_grad:
            # oneDNN's backward pass for a convolution runs at half the rate of the same sums as products.
            padded = F.pad(input, (0, 0, *[int(self.padding[0])] * 2)) if self.padding[0] else input
            patches = _Patches.apply(padded, self.kernel_size[0], self.stride[0])
            return linear(patches.flatten(2), self.weight.mT.flatten(1), self.bias)
        # As an image one pixel high, the same memory is channels-last, which oneDNN and cuDNN take without a copy.
        image, stride, padding = input.unsqueeze(1).permute(0, 3, 1, 2), (1, self.stride[0]), (0, int(self.padding[0]))
        output = F.conv2d(image, self.weight.unsqueeze(2), self.bias, stride, padding, groups=self.groups)
        return output.permute(0, 2, 3, 1).squeeze(1)


class GridConv(nn.Conv2d):
    """A convolution over `[batch, rows, columns, channels]`."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def _from_table(shape: Sequence[int], dtype: torch.dtype, rate: float | None) -> Tensor:
    """Dropout's factors at that rate, or else normal noise: a stretch of one long table, from a random place.

    Drawing and scaling are most of what either costs on a CPU. The table is the same in every process however long
    it has grown, so a seed still fixes the result.
    """
    count, table = math.prod(shape), _tables.get((dtype, rate), torch.empty(0, dtype=dtype))
    if len(table) < count + TABLE_PLACES:
        parts = [table]
        for first in range(len(table), count + TABLE_PLACES, TABLE_PLACES):
            generator = torch.Generator().manual_seed(first // TABLE_PLACES)
            if rate is None:
                parts.append(torch.randn(TABLE_PLACES, generator=generator).to(dtype))
            else:  # the chance to stay follows the factor as the dtype rounds it, so that the mean is exact
                factor = torch.tensor(1 / (1 - rate), dtype=dtype)
                parts.append((torch.rand(TABLE_PLACES, generator=generator) * factor < 1) * factor)
        with torch.inference_mode(False):
            table = _tables[dtype, rate] = torch.cat(parts)
    return table[int(torch.randint(TABLE_PLACES, ())) :][:count].view(shape)


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    if not training or p == 0:
        return x
    return x * _from_table(x.shape, x.dtype, p) if eager_cpu(x) else F.dropout(x, p)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)


def noise(like: Tensor, shape: Sequence[int], std: float) -> Tensor:
    if not std:
        return like.new_zeros(shape)
    return std * _from_table(shape, like.dtype, None) if eager_cpu(like) else like.new_empty(shape).normal_(std=std)


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, p: float) -> Tensor:
    """Attention over `[batch, heads, time, channels]`, with an additive bias and dropout `p` on the weights."""
    bias = None if bias is None else bias.to(query.dtype)
    # The fused CPU kernel has no dropout and no gradient for the bias, and is slower than two products in bf16.
    unfused = p > 0 or (bias is not None and bias.requires_grad) or query.dtype == torch.bfloat16
    if not (eager_cpu(query) and unfused and query.shape[2] <= 2048):
        return F.scaled_dot_product_attention(query, key, value, bias, dropout_p=p)
    scores = (query * query.shape[-1] ** -0.5) @ key.contiguous().mT
    if bias is not None:
        scores += bias
    return dropout(scores.softmax(-1), p, training=True) @ value
