"""Self-attention over a batch: which tokens see which, and how the tokens lie in memory while the blocks run."""

from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .operations import attend
from .positions import Alibi, alibi_bias
from .replaceable import Replaceable

LONG_ROW = 2048  # tokens, beyond which a table of every pair of them takes too much memory
CHUNK_SCORES = 2**23  # attention scores that a long row computes at once


class Tokens(NamedTuple):
    """Where the tokens of a batch are, and which of them may see each other."""

    config: Any
    places: Tensor  # `[batch or 1, tokens]`: each token's place before any were dropped. Class tokens have none
    length: int  # of a row before any tokens were dropped
    valid: Tensor | None  # `[batch, class tokens + tokens]`, false on padding
    window: int | None  # how far a token can see


def hide(bias: Tensor | None, tokens: Tokens, dtype: torch.dtype, queries: slice = slice(None)) -> Tensor | None:
    """The `bias` of those queries, with a very low score for padding and for keys outside the window."""
    seen = None if tokens.valid is None else tokens.valid[:, None, None]
    if tokens.window is not None:
        near = _within_window(tokens, tokens.window, queries)[:, None]
        seen = near if seen is None else near & seen
    if seen is None:
        return bias
    if bias is None:
        bias = torch.zeros((), dtype=dtype, device=seen.device)
    # Finite, so that a row with no valid token gives numbers too. Half the range leaves room for the scores.
    return torch.where(seen, bias, torch.finfo(dtype).min / 2)


def _within_window(tokens: Tokens, window: int, queries: slice) -> Tensor:
    """All see a class token, which sees only its own kind: otherwise it would carry news from outside the window."""
    columns = tokens.config.columns(tokens.length)
    places = F.pad(tokens.places, (tokens.config.num_class_tokens, 0), value=-1)
    query, key = places[:, queries, None], places[:, None, :]
    down = (query // columns - key // columns).abs()
    across = (query % columns - key % columns).abs()
    return (key < 0) | ((query >= 0) & (torch.maximum(down, across) <= window))


def split_heads(qkv: Tensor, heads: int) -> list[Tensor]:
    """`[batch, time, 3 * width]` as queries, keys and values of `[batch, heads, time, channels]`."""
    return [part.transpose(1, 2) for part in qkv.unflatten(-1, (3, heads, -1)).unbind(2)]


class Layout(Protocol):
    """How the tokens lie in memory while the blocks run. Each layout has its own form of the attention bias."""

    def pack(self, x: Tensor) -> Tensor:
        """From `[batch, time, width]` to this layout."""

    def unpack(self, x: Tensor) -> Tensor:
        """From this layout back to `[batch, time, width]`."""

    def attend(self, qkv: Tensor, bias: Any, heads: int, p: float) -> Tensor:
        """The attention's output for each token, given its query, key and value side by side. `p` is the dropout."""


class Padded:
    """The batch as it is. The bias is a table of `[batch, heads, queries, keys]`, or broadcasts to one."""

    def pack(self, x: Tensor) -> Tensor:
        return x

    def unpack(self, x: Tensor) -> Tensor:
        return x

    def attend(self, qkv: Tensor, bias: Tensor | None, heads: int, p: float) -> Tensor:
        query, key, value = split_heads(qkv, heads)
        output = attend(query, key, value, None if bias is None else bias.to(query.dtype), p)
        return output.transpose(1, 2).flatten(2)


class Chunked(Padded):
    """Long rows, whose queries attend a few at a time. The bias is ALiBi's rate for each head, or None."""

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens

    def attend(self, qkv: Tensor, bias: Tensor | None, heads: int, p: float) -> Tensor:
        query, key, value = split_heads(qkv, heads)
        batch, length = qkv.shape[:2]
        size = max(32, CHUNK_SCORES // (batch * heads * length))
        output = torch.empty_like(query)  # small results, kept between large freed tables, would fragment the heap
        for first in range(0, length, size):
            queries = slice(first, first + size)
            arguments = query, key, value, bias, p, queries
            if qkv.requires_grad:  # the backward pass computes the scores again, or it would keep them all
                output[:, :, queries] = checkpoint(self._attend_chunk, *arguments, use_reentrant=False)
            else:
                output[:, :, queries] = self._attend_chunk(*arguments)
        return output.transpose(1, 2).flatten(2)

    def _attend_chunk(
        self, query: Tensor, key: Tensor, value: Tensor, rates: Tensor | None, p: float, queries: slice
    ) -> Tensor:
        tokens, bias = self.tokens, None
        if rates is not None:
            bias = alibi_bias(rates, tokens.places, tokens.config.num_class_tokens, queries).to(query.dtype)
        return attend(query[:, :, queries], key, value, hide(bias, tokens, query.dtype, queries), p)


@Replaceable
def arrange(encoder: Any, x: Tensor, tokens: Tokens, skip_padding: bool) -> tuple[Layout, Tensor | None]:
    """The layout in which an encoder's blocks get `x`, and the attention bias that they all share.

    With `skip_padding`, a layout may leave the padding out.
    """
    position_bias = encoder.attention_bias
    if not torch.compiler.is_exporting() and x.shape[1] > LONG_ROW and not encoder.has_relative_bias:
        may_keep_scores = encoder.training and encoder.config.attention_dropout > 0
        if isinstance(position_bias, Alibi):
            return Chunked(tokens), position_bias.rates()
        if may_keep_scores or tokens.window is not None:
            return Chunked(tokens), None
    device = x.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else encoder.dtype
    bias = None if position_bias is None else position_bias(tokens.places, tokens.length).to(dtype)
    return Padded(), hide(bias, tokens, dtype)
