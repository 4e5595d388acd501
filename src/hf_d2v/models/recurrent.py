"""The classical baseline's encoder: bidirectional LSTM layers, or none."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration_audio import D2VAudioConfig
from .operations import Dropout
from .padding import zero_padding
from .transformer import Encoded


class RecurrentLayer(nn.Module):
    def __init__(self, config: D2VAudioConfig) -> None:
        super().__init__()
        width, self.pyramid = config.hidden_size, config.pyramid
        self.onward, self.backward = (
            nn.LSTM(width * (1 + self.pyramid), width // 2, batch_first=True) for _ in range(2)
        )
        self.dropout = Dropout(config.hidden_dropout)
        self.norm = nn.LayerNorm(width, config.layer_norm_eps)

    def forward(self, x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        inputs = x
        if self.pyramid:
            pairs = F.pad(zero_padding(x, valid), (0, 0, 0, x.shape[1] % 2)).unflatten(1, (-1, 2))
            x, inputs, valid = pairs.mean(2), pairs.flatten(2), valid[:, ::2]
        # This reverses each clip's own frames. Packed sequences would do the same, on a far slower path.
        places = torch.arange(x.shape[1], device=x.device)
        mirror = torch.where(valid, valid.sum(1, keepdim=True) - 1 - places, places)[..., None]
        if inputs.is_cuda:  # whatever the autocast, cuDNN would run an LSTM in fp16, with no loss scaler
            inputs = inputs.to(self.norm.weight.dtype)
        with torch.autocast("cuda", enabled=False):
            onward = self.onward(inputs)[0]
            back = self.backward(inputs.gather(1, mirror.expand_as(inputs)))[0]
        both = torch.cat([onward, back.gather(1, mirror.expand(-1, -1, back.shape[2]))], dim=-1)
        return self.norm(x + self.dropout(both)), valid


class RecurrentEncoder(nn.Module):
    """Takes and returns what the Transformer does, so that every audio head works on either.

    So a pyramid's outputs are repeated, to give one for each frame that came in.
    """

    def __init__(self, config: D2VAudioConfig) -> None:
        super().__init__()
        self.pyramid = config.pyramid
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout)
        self.layers = nn.ModuleList(RecurrentLayer(config) for _ in range(config.num_hidden_layers))

    def forward(
        self, x: Tensor, valid: Tensor | None, output_hidden_states: bool = False, skip_padding: bool = True
    ) -> Encoded:
        """An LSTM runs over the padding whatever `skip_padding` says."""
        valid = torch.ones_like(x[..., 0], dtype=torch.bool) if valid is None else valid
        states = [x := self.dropout(self.norm(x))]
        for depth, layer in enumerate(self.layers, 1):
            x, valid = layer(x, valid)
            states.append(x.repeat_interleave(2**depth, dim=1)[:, : states[0].shape[1]] if self.pyramid else x)
        return Encoded(states[-1], states if output_hidden_states else [], [])
