"""The one Transformer that serves as student and teacher, for every modality."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from .configuration import D2VConfig
from .kernels import Dropout, Linear, attend, eager_cpu
from .padding import Packing, Selection, unless_full


def deepnorm_constants(layers: int) -> tuple[float, float]:
    """DeepNet's weight on the residual, and its gain on the initial weights, for an encoder."""
    return (2 * layers) ** 0.25, (8 * layers) ** -0.25


class Block(GradientCheckpointingLayer):
    """Returns its output, and the feature that the targets are made of."""

    def __init__(self, config: D2VConfig, depth: int, attention_bias: nn.Module | None = None) -> None:
        super().__init__()
        width, layers = config.hidden_size, config.num_hidden_layers
        self.config, self.depth = config, depth
        self.residual_weight = deepnorm_constants(layers)[0] if config.deepnorm else 1.0
        self.drop_path = config.drop_path_rate * depth / max(1, layers - 1)
        self.qkv = Linear(width, 3 * width)
        self.out = Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.fc1 = Linear(width, config.intermediate_size)
        self.fc2 = Linear(config.intermediate_size, width)
        self.output_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.attention_scale, self.output_scale = (
            nn.Parameter(torch.empty(width)) if config.layer_scale_init_value else None for _ in range(2)
        )
        self.attention_bias = attention_bias  # its own, beside the encoder's
        self.dropout = Dropout(config.hidden_dropout)
        self.activation_dropout = Dropout(config.activation_dropout)

    def forward(
        self, x: Tensor, bias: Tensor | None, places: Tensor, length: int, packing: Packing | None = None
    ) -> tuple[Tensor, Tensor]:
        if self.attention_bias:
            bias = self.attention_bias(places, length) + (0 if bias is None else bias)
        attention = partial(self._attend, packing=packing)
        x, _, attended = self._residual(x, bias, attention, self.attention_norm, self.attention_scale)
        x, summed, fed = self._residual(x, None, self._feed, self.output_norm, self.output_scale)
        return x, {"attention": attended, "ffn": fed, "ffn_residual": summed, "block": x}[self.config.target_feature]

    def _attend(self, x: Tensor, bias: Any, packing: Packing | None) -> Tensor:
        x = self.qkv(x)
        if packing is None:
            return self.out(self._mix(x, bias))
        if packing.lengths is None:
            return self.out(packing.pack(self._mix(packing.unpack(x), bias)))
        *rows, spare = x.split([*packing.lengths, x.shape[1] - sum(packing.lengths)], 1)
        biases = (own[..., :n, :n] for own, n in zip(bias.split(1), packing.lengths, strict=True))
        mixed = [self._mix(row, own) for row, own in zip(rows, biases, strict=True) if row.numel()]
        return self.out(torch.cat([*mixed, spare.chunk(3, -1)[0]], 1))

    def _mix(self, x: Tensor, bias: Tensor | None) -> Tensor:
        parts = x.unflatten(-1, (3, self.config.num_attention_heads, -1)).unbind(2)
        query, key, value = (part.transpose(1, 2) for part in parts)
        mixed = attend(query, key, value, bias, self.config.attention_dropout if self.training else 0.0)
        return mixed.transpose(1, 2).flatten(2)

    def _feed(self, x: Tensor, _: None) -> Tensor:
        return self.fc2(self.activation_dropout(F.gelu(self.fc1(x))))

    def _residual(
        self, x: Tensor, bias: Tensor | None, branch: Callable[..., Tensor], norm: nn.Module, scale: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The output, the sum before any norm, and what the branch gave."""
        heard, rows, keep = x, None, 1 - self.drop_path * self.training
        if keep < 1:
            kept = x.new_empty(len(x), 1, 1).bernoulli_(keep)
            if eager_cpu(x) and kept.any():  # the rows that lose this branch need not run it. A GPU would wait for that
                rows = kept.flatten().nonzero()[:, 0]
                heard, bias, kept = (
                    x.index_select(0, rows),
                    bias if bias is None or len(bias) == 1 else bias[rows],
                    kept[rows],
                )
            scale = kept / keep if scale is None else kept / keep * scale
        given = branch(norm(heard) if self.config.norm_first else heard, bias)
        added = self.dropout(given) if scale is None else self.dropout(given) * scale
        if rows is None:
            summed = torch.add(added, x, alpha=self.residual_weight)
        else:
            summed = (x * self.residual_weight).index_add_(0, rows, added.to(x.dtype))
        return summed if self.config.norm_first else norm(summed), summed, given


class Encoded(NamedTuple):
    output: Tensor  # the class token first, if there is one
    hidden_states: list[Tensor]  # the input of the first block, then the output of each; filled on request
    features: list[Tensor]  # the target features of the top blocks, without the class token


class Encoder(nn.Module):
    """Positions, a class token and a stack of blocks. A modality supplies its positions and attention biases."""

    def __init__(
        self,
        config: D2VConfig,
        positions: nn.Module | None = None,
        attention_bias: nn.Module | None = None,
        layer_biases: Sequence[nn.Module] = (),
    ) -> None:
        super().__init__()
        self.config = config
        self.positions = positions
        self.attention_bias = attention_bias
        extra = config.num_class_tokens
        self.class_token = nn.Parameter(torch.empty(extra, config.hidden_size)) if extra else None
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps) if config.encoder_norm else None
        self.dropout = Dropout(config.hidden_dropout)
        self.layers: Any = nn.ModuleList(
            Block(config, depth, layer_biases[depth] if layer_biases else None)
            for depth in range(config.num_hidden_layers)
        )

    @property
    def dtype(self) -> torch.dtype:
        return self.layers[0].attention_norm.weight.dtype

    def forward(
        self,
        x: Tensor,
        valid: Tensor | None,
        kept: Selection | None = None,
        top_features: int = 0,
        window: int | None = None,
        output_hidden_states: bool = False,
        skip_padding: bool = True,
    ) -> Encoded:
        """Encodes `[batch, time, width]`. With `kept`, only those tokens go on. `window` limits the attention."""
        config, length, extra = self.config, x.shape[1], self.config.num_class_tokens
        if self.positions is not None:
            x = x + self.positions(x, valid)
        places = torch.arange(length, device=x.device)[None]
        if kept is not None:
            x, places, valid = kept.gather(x), kept.places, unless_full(kept.valid)
        if self.class_token is not None:
            x = torch.cat([self.class_token.to(x.dtype).expand(x.shape[0], -1, -1), x], dim=1)
        if config.norm_first:
            x = x.to(self.dtype)  # no norm renews this sum, so it must not be rounded to 16 bits
        elif self.norm is not None:
            x = self.norm(x)
        bias = self._bias(places, length, valid, window)
        packing = None
        if valid is not None and skip_padding and not (self.training and config.drop_path_rate):  # that drops by row
            packing = Packing.of(F.pad(valid, (extra, 0), value=True), x.shape[2])
        unpacked = packing.unpack if packing else lambda x: x
        x = self.dropout(packing.pack(x) if packing else x)

        hidden_states, features = [unpacked(x)] if output_hidden_states else [], []
        for depth, layer in enumerate(self.layers):
            if self.training and config.layerdrop and torch.rand(()) < config.layerdrop:
                # Distributed training waits for a gradient of every weight, so a skipped block gets zeros.
                if hasattr(layer, "unshard"):  # the other processes need this one's share of its weights
                    x = x + 0 * layer(x, bias, places, length, packing)[0]
                else:
                    unused = chain(layer.parameters(), self.attention_bias.parameters() if self.attention_bias else ())
                    x = x + 0 * sum(weight.view(-1)[0] for weight in unused)
            else:
                x, feature = layer(x, bias, places, length, packing)
                if depth >= len(self.layers) - top_features:
                    features.append(unpacked(feature)[:, extra:])
            if output_hidden_states:
                hidden_states.append(unpacked(x))
        if config.norm_first and self.norm is not None:
            x = self.norm(x)
        return Encoded(unpacked(x), hidden_states, features)

    def _bias(self, places: Tensor, length: int, valid: Tensor | None, window: int | None) -> Tensor | None:
        """What every block adds to its attention scores, in the precision those scores will have."""
        device, extra = places.device.type, self.config.num_class_tokens
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else self.dtype
        bias = None if self.attention_bias is None else self.attention_bias(places, length).to(dtype)
        seen = None if valid is None else F.pad(valid, (extra, 0), value=True)[:, None, None]
        if window is not None:
            columns = self.config.columns(length)
            rows, across = ((at[:, :, None] - at[:, None]).abs() for at in (places // columns, places % columns))
            # All see the class token, which sees only itself: otherwise it would carry news from outside the window.
            near = F.pad(F.pad(torch.maximum(rows, across) <= window, (0, 0, extra, 0)), (extra, 0), value=True)
            seen = near[:, None] if seen is None else near[:, None] & seen
        if seen is None:
            return bias
        # Finite, so that a row with no valid token gives numbers too. Half the range leaves room for the scores.
        floor = torch.tensor(torch.finfo(dtype).min / 2, dtype=dtype)
        return torch.where(seen, 0.0 if bias is None else bias, floor)
