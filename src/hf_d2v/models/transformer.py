"""The one Transformer that serves as student and teacher."""

from itertools import chain
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from .configuration import D2VConfig
from .kernels import Dropout, Linear, attend
from .masking import Selection


class Block(GradientCheckpointingLayer):
    """A post-norm block. Returns its output, and the feed-forward output that data2vec takes its targets from."""

    def __init__(self, config: D2VConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.num_heads = config.num_attention_heads
        self.attention_dropout = config.attention_dropout
        self.qkv = Linear(width, 3 * width)
        self.out = Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.fc1 = Linear(width, config.intermediate_size)
        self.fc2 = Linear(config.intermediate_size, width)
        self.output_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout)
        self.activation_dropout = Dropout(config.activation_dropout)

    def forward(self, x: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        query, key, value = (t.transpose(1, 2) for t in self.qkv(x).unflatten(-1, (3, self.num_heads, -1)).unbind(2))
        attended = attend(query, key, value, bias, self.attention_dropout if self.training else 0.0)
        x = self.attention_norm(x + self.dropout(self.out(attended.transpose(1, 2).flatten(2))))
        feature = self.fc2(self.activation_dropout(F.gelu(self.fc1(x))))
        return self.output_norm(x + self.dropout(feature)), feature


class Encoded(NamedTuple):
    output: Tensor
    hidden_states: list[Tensor]  # the input of the first block, then the output of each; filled on request
    features: list[Tensor]  # the feed-forward outputs of the top blocks


class Encoder(nn.Module):
    """Positions, then a stack of blocks. A modality supplies `positions`, and may supply an `attention_bias`."""

    def __init__(self, config: D2VConfig, positions: nn.Module, attention_bias: nn.Module | None) -> None:
        super().__init__()
        self.layerdrop = config.layerdrop
        self.positions = positions
        self.attention_bias = attention_bias
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout)
        self.layers = nn.ModuleList(Block(config) for _ in range(config.num_hidden_layers))

    def forward(
        self,
        x: Tensor,
        valid: Tensor | None,
        kept: Selection | None = None,
        top_features: int = 0,
        output_hidden_states: bool = False,
    ) -> Encoded:
        """Encodes `[batch, time, width]`. `valid` is false on padding; with `kept`, only those tokens go on."""
        x = x + self.positions(x, valid)
        places = torch.arange(x.shape[1], device=x.device)[None]
        if kept is not None:
            x, places, valid = kept.gather(x), kept.places, kept.valid
        x = self.dropout(self.norm(x))
        bias = self._bias(places, valid)

        hidden_states, features = [x] if output_hidden_states else [], []
        for depth, layer in enumerate(self.layers):
            if self.training and self.layerdrop and torch.rand(()) < self.layerdrop:
                # Distributed training waits for a gradient of every weight, so a skipped block gets zeros.
                unused = chain(layer.parameters(), self.attention_bias.parameters() if self.attention_bias else ())
                x = x + 0 * sum(weight.view(-1)[0] for weight in unused)
            else:
                x, feature = layer(x, bias)
                if depth >= len(self.layers) - top_features:
                    features.append(feature)
            if output_hidden_states:
                hidden_states.append(x)
        return Encoded(x, hidden_states, features)

    def _bias(self, places: Tensor, valid: Tensor | None) -> Tensor | None:
        """What every block adds to its attention scores, in the precision those scores will have."""
        device = places.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else self.norm.weight.dtype
        bias = None if self.attention_bias is None else self.attention_bias(places).to(dtype)
        if valid is None:
            return bias
        # Finite, so that a row with no valid token gives numbers too. Half the range leaves room for the scores.
        floor = torch.tensor(torch.finfo(dtype).min / 2, dtype=dtype)
        return torch.where(valid[:, None, None], 0.0 if bias is None else bias, floor)
