"""How a model learns where its tokens are: vectors added to the input, and biases added to the attention scores.

The first kind takes `(x, valid)`. The second takes each token's place before any were dropped, and the full count.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .operations import Conv, GridConv, activate, folds_bias
from .padding import zero_padding


class ConvStack(nn.Module):
    """Same-length stages of grouped convolution, parameter-free norm and GELU. Positions and decoder are both this."""

    def __init__(
        self,
        inputs: int,
        width: int,
        depth: int,
        kernel: int,
        groups: int,
        residual: bool = False,
        norm: bool = True,
        grid: bool = False,
    ) -> None:
        super().__init__()
        self.residual, self.grid = residual, grid
        self.norm = nn.LayerNorm(width, elementwise_affine=False) if norm else None
        self.convs: Any = nn.ModuleList(
            (GridConv if grid else Conv)(width if i else inputs, width, kernel, padding=kernel // 2, groups=groups)
            for i in range(depth)
        )

    def forward(self, x: Tensor, valid: Tensor | None, columns: int = 1) -> Tensor:
        length = x.shape[1]
        # Every stage writes into the padding, so that must be cleared before each.
        x = zero_padding(x, valid) if self.convs else x
        for conv in self.convs:
            with_bias = not folds_bias(x)
            if self.grid:  # an even kernel adds a row and a column
                y = conv(x.unflatten(1, (-1, columns)), with_bias)[:, : length // columns, :columns].flatten(1, 2)
            else:
                y = conv(x, with_bias)
                y = y if conv.kernel_size[0] % 2 else y[:, :-1]
            residual = x if self.residual and x.shape[-1] == y.shape[-1] else None
            is_last = conv is self.convs[-1]
            x = activate(y, None if with_bias else conv.bias, self.norm, residual, None if is_last else valid)
        return x


def sinusoids(rows: int, columns: int, width: int, side: int | None = None, device: Any = None) -> Tensor:
    """`[rows * columns, width]`, column first. With a `side`, the grid is stretched over a square of that side."""
    rates = 10_000 ** -(torch.arange(width // 4, device=device) / (width // 4))

    def axis(count: int) -> Tensor:
        angles = ((torch.arange(count, device=device) + 0.5) * (side / count if side else 1) - 0.5)[:, None] * rates
        return torch.cat([angles.sin(), angles.cos()], dim=1)

    return torch.cat(torch.broadcast_tensors(axis(columns)[None], axis(rows)[:, None]), dim=2).flatten(0, 1)


class Sinusoids(nn.Module):
    def __init__(self, config: Any, side: int | None = None) -> None:
        super().__init__()
        self.config, self.side = config, side

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        columns = self.config.columns(x.shape[1])
        return sinusoids(x.shape[1] // columns, columns, x.shape[2], self.side, x.device).to(x.dtype)


def resized(table: Tensor, side: int, new_side: int) -> Tensor:
    """Interpolates a square table, `[side * side, channels]`."""
    if side == new_side:
        return table
    image = table.T.reshape(1, -1, side, side).float()
    return F.interpolate(image, (new_side, new_side), mode="bicubic", align_corners=False)[0].flatten(1).T.to(table)


class LearnedPositions(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        self.table = nn.Parameter(torch.empty(config.position_grid**2, config.hidden_size))

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        return resized(self.table, self.config.position_grid, self.config.columns(x.shape[1]))


class RelativeBias(nn.Module):
    """A learned score for each offset between two patches. The last three rows are for the class token."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        self.table = nn.Parameter(torch.empty((2 * config.position_grid - 1) ** 2 + 3, config.num_attention_heads))

    def forward(self, places: Tensor, length: int) -> Tensor:
        side = self.config.columns(length)
        span = 2 * side - 1
        table = torch.cat([resized(self.table[:-3], 2 * self.config.position_grid - 1, span), self.table[-3:]])
        spots = places // side * span + places % side
        index = spots[:, :, None] - spots[:, None, :] + (side - 1) * (span + 1)
        index = F.pad(F.pad(index, (0, 0, 1, 0), value=span**2), (1, 0), value=span**2 + 1)
        index[:, 0, 0] += 1
        return table.T.index_select(1, index.flatten()).unflatten(1, index.shape).transpose(0, 1)


class Alibi(nn.Module):
    """An attention penalty that grows with distance, at a learned scale for each head."""

    def __init__(self, num_heads: int, class_tokens: int = 0) -> None:
        super().__init__()
        self.class_tokens = class_tokens  # they have no place, and so no penalty
        self.scale = nn.Parameter(torch.ones(num_heads))

    def slopes(self) -> Tensor:
        """Heads beyond a power of two take every other slope of the next power."""
        power = 1 << (len(self.scale).bit_length() - 1)
        heads = torch.arange(1, len(self.scale) + 1, device=self.scale.device)
        return 2 ** (-8 / power * torch.where(heads <= power, heads, heads - power - 0.5))

    def rates(self) -> Tensor:
        """Each head's penalty for a distance of one token, in fp32."""
        return self.scale.float().clamp(min=0) * self.slopes()

    def forward(self, places: Tensor, length: int = 0) -> Tensor:
        return alibi_bias(self.rates(), places, self.class_tokens)


def alibi_bias(rates: Tensor, places: Tensor, class_tokens: int, queries: slice = slice(None)) -> Tensor:
    """`[batch, heads, queries, keys]`."""
    places = F.pad(places.float(), (class_tokens, 0), value=-1.0)
    query, key = places[:, None, queries, None], places[:, None, None, :]
    distance = (query - key).abs()
    if class_tokens:
        distance = distance.masked_fill((query < 0) | (key < 0), 0)
    return -rates[:, None, None] * distance
