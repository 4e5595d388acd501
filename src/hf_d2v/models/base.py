"""What the public model classes share: transformers' plumbing, the parts of an encoder, and the initial weights."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers import initialization as init

from .operations import Dropout
from .positions import Alibi, LearnedPositions, RelativeBias
from .teacher import Teacher
from .transformer import Block, Encoded, Encoder, deepnorm_constants


class D2VPreTrainedModel(PreTrainedModel):
    base_model_prefix = "d2v"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = True
    _supports_sdpa = True
    _no_split_modules = ["Block"]
    # Every head class loads its encoder from a pretraining checkpoint, and leaves the rest.
    _keys_to_ignore_on_load_unexpected = [r"^teacher\.", r"^predictor\."]

    @classmethod
    def is_remote_code(cls) -> bool:
        """The config saves the code of all heads, so transformers need not save that of one."""
        return False

    def freeze_base_model(self) -> None:
        """Only the head will learn."""
        self.base_model.requires_grad_(False)

    def _initialize_weights(self, module: nn.Module, *_: Any) -> None:
        """In a plugin, transformers would pass over every parent that has no weights of its own."""
        super()._initialize_weights(module)

    def _init_weights(self, module: nn.Module) -> None:
        """Runs on children before their parent, so a parent has the last word."""
        if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.LSTM | nn.LSTMCell):  # PyTorch's default
            bound = (
                module.hidden_size if isinstance(module, nn.LSTM | nn.LSTMCell) else module.weight[0].numel()
            ) ** -0.5
            for weight in module.parameters():
                init.uniform_(weight, -bound, bound)
        elif isinstance(module, nn.LayerNorm) and module.elementwise_affine:
            init.ones_(module.weight)
            init.zeros_(module.bias)
        elif isinstance(module, Block):
            self._init_block(module)
        elif isinstance(module, Encoder) and module.class_token is not None:
            init.normal_(module.class_token, std=self.config.initializer_range if self.config.norm_first else 1.0)
        elif isinstance(module, LearnedPositions):
            init.normal_(module.table, std=self.config.initializer_range)
        elif isinstance(module, RelativeBias):
            init.zeros_(module.table)
        elif isinstance(module, Alibi):
            init.ones_(module.scale)
        elif isinstance(module, Teacher):
            init.zeros_(module.num_updates)

    def _init_linear(self, *layers: nn.Linear, gain: float = 1.0) -> None:
        """BERT's normal weights or, in a model with layer scale, BEiT's, which are cut at one deviation."""
        std = gain * self.config.initializer_range
        for layer in layers:
            if self.config.layer_scale_init_value:
                init.trunc_normal_(layer.weight, std=std, a=-std, b=std)
            else:
                init.normal_(layer.weight, std=std)
            init.zeros_(layer.bias)

    def _init_block(self, block: Block) -> None:
        config = self.config
        self._init_linear(block.qkv, block.fc1)
        self._init_linear(
            block.out, block.fc2, gain=(2 * block.depth + 2) ** -0.5 if block.output_scale is not None else 1
        )
        for scale in (block.attention_scale, block.output_scale):
            if scale is not None:
                init.constant_(scale, config.layer_scale_init_value)
        if config.deepnorm:  # Xavier's weights, with DeepNet's gain on all but the queries and keys
            gain, weight = deepnorm_constants(config.num_hidden_layers)[1], block.qkv.weight
            gains = weight.new_tensor([1, 1, gain]).repeat_interleave(config.hidden_size)[:, None]
            init.copy_(weight, torch.randn_like(weight) * gains * config.hidden_size**-0.5)
            for layer in (block.out, block.fc1, block.fc2):
                init.xavier_normal_(layer.weight, gain)


class D2VEncoderModel(D2VPreTrainedModel):
    """A modality's base model. Its `frontend` takes `(inputs, attention_mask)` and gives `(tokens, valid)`."""

    def __init__(self, config: Any, frontend: nn.Module, encoder: nn.Module, mask_token: bool) -> None:
        super().__init__(config)
        self.frontend = frontend
        self.dropout = Dropout(config.feat_proj_dropout)
        self.mask_token = nn.Parameter(torch.empty(config.hidden_size)) if mask_token else None
        self.encoder = encoder
        self.post_init()

    def encode(self, x: Tensor, valid: Tensor | None, output_hidden_states: bool | None, skip_padding: bool) -> Encoded:
        """With `skip_padding`, the outputs at padded positions may be anything, which saves a CPU their cost."""
        if self.training and self.mask_token is not None:
            x = x + 0 * self.mask_token.to(x.dtype)  # distributed training waits for every weight's gradient
        wanted = self.config.output_hidden_states if output_hidden_states is None else output_hidden_states
        return self.encoder(x, valid, output_hidden_states=wanted, skip_padding=skip_padding)
