"""What every public model class shares: transformers' plumbing and the initial weights."""

from typing import Any

from torch import nn
from transformers import PreTrainedModel
from transformers import initialization as init

from .positions import Alibi
from .teacher import Teacher
from .transformer import Block


class D2VPreTrainedModel(PreTrainedModel):
    base_model_prefix = "d2v"
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules = ["Block"]
    # Every head class loads its encoder from a pretraining checkpoint, and leaves the rest.
    _keys_to_ignore_on_load_unexpected = [r"^teacher\.", r"^predictor\."]

    def _initialize_weights(self, module: nn.Module, *_: Any) -> None:
        """In a plugin, transformers would pass over every parent that has no weights of its own."""
        super()._initialize_weights(module)

    def _init_weights(self, module: nn.Module) -> None:
        """Runs on children before their parent, so a parent has the last word."""
        if isinstance(module, nn.Linear | nn.Conv1d):  # PyTorch's default
            bound = module.weight[0].numel() ** -0.5
            for weight in module.parameters():
                init.uniform_(weight, -bound, bound)
        elif isinstance(module, nn.LayerNorm):
            init.ones_(module.weight)
            init.zeros_(module.bias)
        elif isinstance(module, Block):
            for layer in (module.qkv, module.out, module.fc1, module.fc2):
                init.normal_(layer.weight, std=self.config.initializer_range)
                init.zeros_(layer.bias)
        elif isinstance(module, Alibi):
            init.ones_(module.scale)
        elif isinstance(module, Teacher):
            init.zeros_(module.num_updates)
