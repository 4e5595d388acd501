"""The small operations that the networks are made of."""

from collections.abc import Callable, Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from .padding import zero_padding
from .replaceable import Replaceable


@Replaceable
def require(condition: Tensor, message: str) -> None:
    """Raises unless a tensor of one element is true."""
    if not condition:
        raise ValueError(message)


@Replaceable
def linear(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Applies an `nn.Linear`, or whatever peft or a quantiser has put in its place."""
    return layer(x)


@Replaceable
def layer_norm(norm: nn.Module, x: Tensor) -> Tensor:
    """Applies a norm whose output only feeds layers that autocast would run in 16 bits."""
    return norm(x)


@Replaceable
def convolve(conv: "Conv", x: Tensor, bias: Tensor | None) -> Tensor:
    """Convolves `[batch, time, channels]` along time."""
    # As an image one pixel high, the same memory is channels-last, which oneDNN and cuDNN take without a copy.
    image = x.unsqueeze(1).permute(0, 3, 1, 2)
    stride, padding = (1, conv.stride[0]), (0, int(conv.padding[0]))
    output = F.conv2d(image, conv.weight.unsqueeze(2), bias, stride, padding, groups=conv.groups)
    return output.permute(0, 2, 3, 1).squeeze(1)


class Conv(nn.Conv1d):
    """A convolution over `[batch, time, channels]`, the layout that the norms around it need."""

    def forward(self, input: Tensor, with_bias: bool = True) -> Tensor:
        return convolve(self, input, self.bias if with_bias else None)


class GridConv(nn.Conv2d):
    """A convolution over `[batch, rows, columns, channels]`."""

    def forward(self, input: Tensor, with_bias: bool = True) -> Tensor:
        image, bias = input.permute(0, 3, 1, 2), self.bias if with_bias else None
        return F.conv2d(image, self.weight, bias, self.stride, self.padding, groups=self.groups).permute(0, 2, 3, 1)


@Replaceable
def activate(
    x: Tensor, bias: Tensor | None, norm: nn.Module | None, residual: Tensor | None, valid: Tensor | None
) -> Tensor:
    """What follows a convolution: its bias, a norm, GELU, a residual and zeroed padding. All but GELU are optional."""
    if bias is not None:
        x = x + bias.to(x.dtype)
    if norm is not None:
        x = layer_norm(norm, x)
    x = F.gelu(x)
    if residual is not None:
        x = residual + x
    return zero_padding(x, valid)


@Replaceable
def folds_bias(x: Tensor) -> bool:
    """Whether a convolution of `x` should leave its bias to `activate`, which pays where that is one kernel."""
    return False


@Replaceable
def dropout(x: Tensor, p: float) -> Tensor:
    return F.dropout(x, p)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training and self.p > 0 else input


@Replaceable
def noise(like: Tensor, shape: Sequence[int], std: float) -> Tensor:
    """Normal noise with the dtype and device of `like`."""
    return like.new_empty(shape).normal_(std=std)


@Replaceable
def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, p: float) -> Tensor:
    """Attention over `[batch, heads, time, channels]`, with an additive bias and dropout `p` on the weights."""
    return F.scaled_dot_product_attention(query, key, value, bias, dropout_p=p)
