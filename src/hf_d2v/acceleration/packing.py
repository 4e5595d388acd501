"""Layouts for the blocks: on a CPU a batch without its padding, and on a GPU a bias that need not be copied."""

from typing import Any

import torch
from torch import Tensor

from ..models import attention
from ..models.attention import Layout, Padded, Tokens
from ..models.padding import rounded_up
from ..models.transformer import Encoder
from .devices import on_cpu, on_gpu

WIDE_ROW = 64 * 768  # numbers in a padded row, from which a CPU is faster with each row attending by itself


class Packed:
    """A batch as one row of tokens, which `indices` pick from the flattened batch of that `shape`.

    The bias is that of the padded batch. With `lengths`, each row attends by itself.
    """

    def __init__(self, indices: Tensor, shape: torch.Size, lengths: list[int] | None) -> None:
        self.indices, self.shape, self.lengths = indices, shape, lengths

    def pack(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self.indices)[None]

    def unpack(self, x: Tensor) -> Tensor:
        flat = x.new_zeros(self.shape.numel(), x.shape[-1]).index_copy_(0, self.indices, x.squeeze(0))
        return flat.unflatten(0, self.shape)

    def attend(self, qkv: Tensor, bias: Tensor, heads: int, p: float) -> Tensor:
        if self.lengths is None:
            return self.pack(Padded().attend(self.unpack(qkv), bias, heads, p))
        *rows, spare = qkv.split([*self.lengths, qkv.shape[1] - sum(self.lengths)], 1)
        outputs = [
            Padded().attend(row, row_bias[..., :length, :length], heads, p)
            for row, row_bias, length in zip(rows, bias.split(1), self.lengths, strict=True)
            if length
        ]
        return torch.cat([*outputs, spare.chunk(3, -1)[0]], 1)


class Aligned(Padded):
    """The bias has spare columns up to a multiple of 8, or a GPU's attention would pad a copy of it in every block."""

    def attend(self, qkv: Tensor, bias: Any, heads: int, p: float) -> Tensor:
        return super().attend(qkv, bias[..., : qkv.shape[1]], heads, p)


def arrange(encoder: Encoder, x: Tensor, tokens: Tokens, skip_padding: bool) -> tuple[Layout, Tensor | None]:
    layout, bias = attention.arrange.plain(encoder, x, tokens, skip_padding)
    if on_gpu(x) and bias is not None and type(layout) is Padded and encoder.layers[0].attention_bias is None:
        return Aligned(), torch.nn.functional.pad(bias, (0, 8 - bias.shape[-1] % 8))
    if on_cpu(x) and skip_padding and tokens.valid is not None and type(layout) is Padded:
        layout = _pack_for_cpu(tokens.valid, x.shape[2]) or layout
    return layout, bias


def _pack_for_cpu(valid: Tensor, width: int) -> Packed | None:
    """None where it would save little. A few padding tokens are kept, so that fewer shapes occur."""
    count = rounded_up(max(1, int(valid.sum())))
    if count > 0.9 * valid.numel():
        return None
    is_padded_on_the_right = not (valid[:, 1:] & ~valid[:, :-1]).any()
    by_row = valid.shape[1] * width >= WIDE_ROW and is_padded_on_the_right
    indices = valid.flatten().argsort(descending=True, stable=True)[:count]
    return Packed(indices, valid.shape, valid.sum(1).tolist() if by_row else None)
