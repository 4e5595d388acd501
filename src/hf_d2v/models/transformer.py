"""The one Transformer that serves as student and teacher, for every modality."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import Layout, Tokens, arrange
from .configuration import D2VConfig
from .operations import Dropout, layer_norm, linear
from .padding import Selection, as_valid
from .positions import RelativeBias
from .replaceable import Replaceable

# Attention or the MLP, given a block's input and the attention bias. It returns what is to be added to the input, and
# its output before dropout and layer scale.
Branch = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor]]


def deepnorm_constants(layers: int) -> tuple[float, float]:
    """DeepNet's weight on the residual, and its gain on the initial weights, for an encoder."""
    return (2 * layers) ** 0.25, (8 * layers) ** -0.25


class Block(GradientCheckpointingLayer):
    """Self-attention and an MLP. Returns its output, and the feature that the targets are made of."""

    def __init__(self, config: D2VConfig, depth: int, attention_bias: nn.Module | None = None) -> None:
        super().__init__()
        width, layers = config.hidden_size, config.num_hidden_layers
        self.config, self.depth = config, depth
        self.residual_weight = deepnorm_constants(layers)[0] if config.deepnorm else 1.0
        self.drop_path = config.drop_path_rate * depth / max(1, layers - 1)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.fc1 = nn.Linear(width, config.intermediate_size)
        self.fc2 = nn.Linear(config.intermediate_size, width)
        self.output_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.attention_scale, self.output_scale = (
            nn.Parameter(torch.empty(width)) if config.layer_scale_init_value else None for _ in range(2)
        )
        self.attention_bias = attention_bias  # its own, beside the encoder's
        self.dropout = Dropout(config.hidden_dropout)
        self.activation_dropout = Dropout(config.activation_dropout)

    def forward(self, x: Tensor, bias: Tensor | None, layout: Layout, tokens: Tokens) -> tuple[Tensor, Tensor]:
        if self.attention_bias is not None:
            own_bias = self.attention_bias(tokens.places, tokens.length)
            bias = own_bias if bias is None else own_bias + bias
        return run_block(self, x, bias, layout, self._row_weights(x), self._row_weights(x))

    def _row_weights(self, x: Tensor) -> Tensor | None:
        """Stochastic depth: 0 for each row that skips a branch, and for the others what keeps the mean."""
        if not (self.training and self.drop_path):
            return None
        keep = 1 - self.drop_path
        return x.new_empty(len(x), 1, 1).bernoulli_(keep) / keep


@Replaceable
def run_block(
    block: Block,
    x: Tensor,
    bias: Tensor | None,
    layout: Layout,
    attention_rows: Tensor | None,
    mlp_rows: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """A block's arithmetic, which is the same at every depth. The last two arguments weigh each row's branches."""
    config = block.config
    attention_dropout = config.attention_dropout if block.training else 0.0

    def scaled(output: Tensor, scale: Tensor | None) -> Tensor:
        return block.dropout(output) if scale is None else block.dropout(output) * scale

    def attention(x: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        qkv = linear(block.qkv, layer_norm(block.attention_norm, x) if config.norm_first else x)
        output = linear(block.out, layout.attend(qkv, bias, config.num_attention_heads, attention_dropout))
        return scaled(output, block.attention_scale), output

    def mlp(x: Tensor, _: Tensor | None) -> tuple[Tensor, Tensor]:
        hidden = linear(block.fc1, layer_norm(block.output_norm, x) if config.norm_first else x)
        output = linear(block.fc2, block.activation_dropout(F.gelu(hidden)))
        return scaled(output, block.output_scale), output

    x, attention_output = add_branch(attention, x, bias, layout, block.residual_weight, attention_rows)
    if not config.norm_first:
        x = layer_norm(block.attention_norm, x)
    summed, mlp_output = add_branch(mlp, x, None, layout, block.residual_weight, mlp_rows)
    x = summed if config.norm_first else layer_norm(block.output_norm, summed)
    features = {"attention": attention_output, "ffn": mlp_output, "ffn_residual": summed, "block": x}
    return x, features[config.target_feature]


@Replaceable
def add_branch(
    branch: Branch, x: Tensor, bias: Tensor | None, layout: Layout, residual_weight: float, row_weights: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The sum of `x` and its branch, and the branch's own output."""
    added, output = branch(x, bias)
    if row_weights is not None:
        added = added * row_weights
    return torch.add(added, x, alpha=residual_weight), output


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
        self.has_relative_bias = isinstance(attention_bias, RelativeBias) or len(layer_biases) > 0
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
        """Encodes `[batch, time, width]`.

        Args:
            valid: False on padding.
            kept: The only tokens that go on into the blocks.
            top_features: Of how many top blocks to return the target features.
            window: How far a token can see.
            skip_padding: Whether the outputs at padded positions may be anything, which saves their cost.
        """
        config, extra = self.config, self.config.num_class_tokens
        x, tokens = self._embed(x, valid, kept, window)
        drops_rows = self.training and config.drop_path_rate > 0  # which needs the batch to stay in rows
        layout, bias = arrange(self, x, tokens, skip_padding and not drops_rows)
        x = layout.pack(x)
        if config.norm_first:
            x = x.to(self.dtype)  # no norm renews this sum, so it must not be rounded to 16 bits
        elif self.norm is not None:
            x = layer_norm(self.norm, x)
        x = self._tracked(self.dropout(x))

        hidden_states = [layout.unpack(x)] if output_hidden_states else []
        features = []
        for depth, layer in enumerate(self.layers):
            if self.training and config.layerdrop and torch.rand(()) < config.layerdrop:
                x = x + 0 * self._stand_in(layer, x, bias, layout, tokens)
            else:
                x, feature = layer(x, bias, layout, tokens)
                if depth >= len(self.layers) - top_features:
                    features.append(layout.unpack(feature)[:, extra:])
            if output_hidden_states:
                hidden_states.append(layout.unpack(x))
        if config.norm_first and self.norm is not None:
            x = self.norm(x)
        return Encoded(layout.unpack(x), hidden_states, features)

    def _embed(
        self, x: Tensor, valid: Tensor | None, kept: Selection | None, window: int | None
    ) -> tuple[Tensor, Tokens]:
        """Adds the positions, drops the tokens that are not kept, and puts the class token in front."""
        length, extra = x.shape[1], self.config.num_class_tokens
        if self.positions is not None:
            x = x + self.positions(x, valid)
        places = torch.arange(length, device=x.device)[None]
        if kept is not None:
            x, places, valid = kept.gather(x), kept.places, as_valid(kept.valid)
        if self.class_token is not None:
            x = torch.cat([self.class_token.to(x.dtype).expand(x.shape[0], -1, -1), x], dim=1)
            valid = None if valid is None else F.pad(valid, (extra, 0), value=True)
        return x, Tokens(self.config, places, length, valid, window)

    def _tracked(self, x: Tensor) -> Tensor:
        """Reentrant gradient checkpointing gives a block no gradient unless its input needs one, as under LoRA."""
        is_checkpointed = self.training and torch.is_grad_enabled() and self.layers[0].gradient_checkpointing
        if is_checkpointed and not x.requires_grad and any(w.requires_grad for w in self.layers.parameters()):
            return x.detach().requires_grad_()
        return x

    def _stand_in(self, layer: Block, x: Tensor, bias: Tensor | None, layout: Layout, tokens: Tokens) -> Any:
        """Something that depends on a skipped block. Distributed training waits for a gradient of every weight."""
        if hasattr(layer, "unshard"):  # under FSDP, the other processes need this one's share of its weights
            return layer(x, bias, layout, tokens)[0]
        weights = chain(layer.parameters(), self.attention_bias.parameters() if self.attention_bias else ())
        return sum(weight.view(-1)[0] for weight in weights)
