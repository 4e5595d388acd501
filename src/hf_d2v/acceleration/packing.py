"""A batch as one row of tokens with no padding, so that padding costs the blocks no arithmetic."""

from typing import Any

import torch
from torch import Tensor

from ..models import attention
from ..models.attention import Layout, Padded, Tokens
from ..models.padding import rounded_up
from ..models.positions import Alibi
from ..models.transformer import Encoder
from .devices import has_triton, is_eager, on_cpu, on_gpu

WIDE_ROW = 64 * 768  # numbers in a padded row, from which a CPU is faster with each row attending by itself
MAX_HEAD_SIZE = 128  # of the GPU's attention kernel


class Packed:
    """`indices` say where the packed tokens are in the flattened batch of that `shape`; None if all are kept."""

    def __init__(self, indices: Tensor | None, shape: torch.Size) -> None:
        self.indices, self.shape = indices, shape

    def pack(self, x: Tensor) -> Tensor:
        flat = x.flatten(0, 1)
        return (flat if self.indices is None else flat.index_select(0, self.indices))[None]

    def unpack(self, x: Tensor) -> Tensor:
        flat = x.squeeze(0)
        if self.indices is not None:
            flat = flat.new_zeros(self.shape.numel(), x.shape[-1]).index_copy_(0, self.indices, flat)
        return flat.unflatten(0, self.shape)


class PackedForCpu(Packed):
    """The bias is that of the padded batch. With `lengths`, each row attends by itself."""

    def __init__(self, indices: Tensor, shape: torch.Size, lengths: list[int] | None) -> None:
        super().__init__(indices, shape)
        self.lengths = lengths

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


class PackedForGpu(Packed):
    """The bias is ALiBi's rate for each head, or None. Row `i` is the tokens from `starts[i]` to `starts[i + 1]`."""

    def __init__(self, indices: Tensor | None, shape: torch.Size, starts: Tensor, places: Tensor) -> None:
        from . import gpu_attention  # noqa: F401  (it imports Triton, and registers the operator)

        super().__init__(indices, shape)
        self.starts = starts
        self.places = self.pack(places.expand(shape[0], -1).float())[0]

    def attend(self, qkv: Tensor, bias: Tensor | None, heads: int, p: float) -> Tensor:
        qkv = qkv.view(qkv.shape[1], 3, heads, -1)
        codes = None
        if p:
            codes = torch.randint(-(2**31), 2**31, (2, heads, qkv.shape[0]), dtype=torch.int32, device=qkv.device)
        output, _ = torch.ops.hf_d2v.attention(qkv, self.starts, self.places, bias, codes, self.shape[1], p)
        return output.view(1, qkv.shape[0], -1)


class Aligned(Padded):
    """The bias has spare columns up to a multiple of 8, or a GPU's attention would pad a copy of it in every block."""

    def attend(self, qkv: Tensor, bias: Any, heads: int, p: float) -> Tensor:
        return super().attend(qkv, bias[..., : qkv.shape[1]], heads, p)


def arrange(encoder: Encoder, x: Tensor, tokens: Tokens, skip_padding: bool) -> tuple[Layout, Tensor | None]:
    if _suits_gpu_kernel(encoder, x, tokens, skip_padding) and (packed := _pack_for_gpu(x, tokens)):
        alibi = encoder.attention_bias
        return packed, alibi.rates() if isinstance(alibi, Alibi) else None
    layout, bias = attention.arrange.plain(encoder, x, tokens, skip_padding)
    if on_gpu(x) and bias is not None and type(layout) is Padded and encoder.layers[0].attention_bias is None:
        return Aligned(), torch.nn.functional.pad(bias, (0, 8 - bias.shape[-1] % 8))
    if on_cpu(x) and skip_padding and tokens.valid is not None and type(layout) is Padded:
        layout = _pack_for_cpu(tokens.valid, x.shape[2]) or layout
    return layout, bias


def _pack_for_cpu(valid: Tensor, width: int) -> PackedForCpu | None:
    """None where it would save little. A few padding tokens are kept, so that fewer shapes occur."""
    count = rounded_up(max(1, int(valid.sum())))
    if count > 0.9 * valid.numel():
        return None
    is_padded_on_the_right = not (valid[:, 1:] & ~valid[:, :-1]).any()
    by_row = valid.shape[1] * width >= WIDE_ROW and is_padded_on_the_right
    indices = valid.flatten().argsort(descending=True, stable=True)[:count]
    return PackedForCpu(indices, valid.shape, valid.sum(1).tolist() if by_row else None)


def _suits_gpu_kernel(encoder: Encoder, x: Tensor, tokens: Tokens, skip_padding: bool) -> bool:
    config, device = encoder.config, x.device.type
    if not (on_gpu(x) and is_eager() and skip_padding):
        return False
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else encoder.dtype
    has_alibi_and_class_token = encoder.attention_bias is not None and config.num_class_tokens > 0
    return (
        dtype in (torch.bfloat16, torch.float16)
        and config.hidden_size // config.num_attention_heads <= MAX_HEAD_SIZE
        and tokens.window is None
        and not (encoder.has_relative_bias or has_alibi_and_class_token)
        and has_triton()
    )


def _pack_for_gpu(x: Tensor, tokens: Tokens) -> PackedForGpu | None:
    """None for a batch that is all padding."""
    shape, valid, count = x.shape[:2], tokens.valid, tokens.valid_count
    if valid is not None and count is None:
        count = int(valid.sum())
    if count == 0:
        return None
    if valid is None or count == shape.numel():
        indices, starts = None, torch.arange(shape[0] + 1, device=x.device) * shape[1]
    else:
        indices = valid.flatten().nonzero_static(size=count or 0)[:, 0]
        starts = torch.nn.functional.pad(valid.sum(1).cumsum(0), (1, 0))
    places = torch.nn.functional.pad(tokens.places, (tokens.config.num_class_tokens, 0))
    return PackedForGpu(indices, shape, starts.int(), places)
