"""The arithmetic that has a faster form on some hardware. This file decides where each applies."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_CPU = torch.cpu.get_capabilities()
# PyTorch sends fp32 products to MKL, which leaves AVX-512 unused on AMD. oneDNN uses it and is twice as fast.
ONEDNN_PRODUCTS = bool(torch.backends.mkldnn.is_available() and _CPU.get("avx512_f") and "AMD" in _CPU["cpu_name"])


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
        rows = grad.flatten(0, -2)
        return (
            _product(grad, weight.T) if for_x else None,
            _product(rows.T, x.flatten(0, -2).T) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    fp32 = x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if ONEDNN_PRODUCTS and fp32 and eager_cpu(x) and x.numel() and x.shape[-1] >= 16:
        return _OneDnnLinear.apply(x.contiguous(), weight, bias)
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
        if eager_cpu(input) and self.groups == 1:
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


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    if not training or p == 0:
        return x
    if not eager_cpu(x):
        return F.dropout(x, p)
    # Drawing is most of dropout's time on a CPU, so an element gets one random byte. Rounding the rate to 256ths at
    # random keeps it right on average.
    dropped = min(255, int(256 * p + torch.rand(())))
    words = torch.empty((x.numel() + 7) // 8, dtype=torch.int64).random_(-(2**63), None)
    keep = words.view(torch.uint8)[: x.numel()].view(x.shape).ge_(dropped)
    return (x * keep.to(x.dtype)).mul_(256 / (256 - dropped))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)


def noise(like: Tensor, shape: tuple[int, ...], std: float) -> Tensor:
    empty = like.new_empty(shape)
    return empty.normal_(std=std) if std else empty.zero_()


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
