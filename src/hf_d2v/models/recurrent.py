"""The classical baseline's encoder: bidirectional LSTM layers, or none."""

import torch
from torch import Tensor, nn

from .configuration import D2VConfig
from .kernels import Dropout
from .transformer import Encoded


class RecurrentLayer(nn.Module):
    def __init__(self, config: D2VConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.onward, self.backward = (nn.LSTM(width, width // 2, batch_first=True) for _ in range(2))
        self.dropout = Dropout(config.hidden_dropout)
        self.norm = nn.LayerNorm(width, config.layer_norm_eps)

    def forward(self, x: Tensor, mirror: Tensor) -> Tensor:
        """`mirror` reverses each clip's own frames. Packed sequences would do the same, on a far slower path."""
        back = self.backward(x.gather(1, mirror))[0].gather(1, mirror[..., : x.shape[2] // 2])
        return self.norm(x + self.dropout(torch.cat([self.onward(x)[0], back], dim=-1)))


class RecurrentEncoder(nn.Module):
    """Takes and returns what the Transformer does, so that every audio head works on either."""

    def __init__(self, config: D2VConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout)
        self.layers = nn.ModuleList(RecurrentLayer(config) for _ in range(config.num_hidden_layers))

    def forward(self, x: Tensor, valid: Tensor | None, output_hidden_states: bool = False) -> Encoded:
        places = torch.arange(x.shape[1], device=x.device)[None]
        lengths = x.shape[1] if valid is None else valid.sum(1, keepdim=True)
        mirror = torch.where(places < lengths, lengths - 1 - places, places)[..., None].expand_as(x)
        states = [self.dropout(self.norm(x))]
        for layer in self.layers:
            states.append(layer(states[-1], mirror))
        return Encoded(states[-1], states if output_hidden_states else [], [])
