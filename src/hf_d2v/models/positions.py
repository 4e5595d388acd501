"""How a sequence model learns where its tokens are: convolutions added to the input, and ALiBi in the attention."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .kernels import Conv
from .masking import blank


class ConvStack(nn.Module):
    """Same-length stages of grouped convolution, parameter-free norm and GELU. Positions and decoder are both this."""

    def __init__(self, inputs: int, width: int, depth: int, kernel: int, groups: int, residual: bool = False) -> None:
        super().__init__()
        self.residual = residual
        self.convs = nn.ModuleList(
            Conv(width if i else inputs, width, kernel, padding=kernel // 2, groups=groups) for i in range(depth)
        )

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        for conv in self.convs:
            # Every stage writes into the padding, so every stage must clear it first.
            y = conv(blank(x, valid))
            if y.shape[1] > x.shape[1]:  # an even kernel
                y = y[:, :-1]
            y = F.gelu(F.layer_norm(y, y.shape[-1:]))
            x = x + y if self.residual and x.shape == y.shape else y
        return x


class Alibi(nn.Module):
    """An attention penalty that grows with distance, at a learned scale for each head."""

    def __init__(self, num_heads: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(num_heads))

    def slopes(self) -> Tensor:
        """Heads beyond a power of two take every other slope of the next power."""
        power = 1 << (len(self.scale).bit_length() - 1)
        heads = torch.arange(1, len(self.scale) + 1, device=self.scale.device)
        return 2 ** (-8 / power * torch.where(heads <= power, heads, heads - power - 0.5))

    def forward(self, places: Tensor) -> Tensor:
        """`[batch, heads, time, time]` for tokens that stood at `places` before any were dropped."""
        rates = self.scale.float().clamp(min=0) * self.slopes()
        distance = (places[:, None, :, None] - places[:, None, None, :]).abs().float()
        return -rates[:, None, None] * distance
