"""The config of an image model."""

import math
from dataclasses import field
from typing import Any, Literal

from .configuration import D2VConfig, Norm, divides, document_fields


@document_fields
class D2VVisionConfig(D2VConfig):
    """The config of an image model. The defaults are data2vec 1.0 Base.

    Args:
        image_size: The side of the square images, in pixels.
        patch_size: The side of a patch, in pixels.
        num_channels: The number of colour channels.
        position_grid: The side of the grid of patches that the positions were made for. They are interpolated for any
            other. 0 is the grid of `image_size`.
        absolute_positions: The position embeddings: `none`, `sinusoid` or `learned`.
        use_shared_relative_position_bias: Whether all blocks share one table of relative position biases.
        use_relative_position_bias: Whether each block has its own table of relative position biases.
        pooling: A classifier reads the `mean` patch through a new norm, or the `cls` token.
    """

    model_type = "d2v-vision"
    modality = "vision"
    code_module = "modeling_vision"
    auto_models = {
        "AutoModel": "D2VVisionModel",
        "AutoModelForPreTraining": "D2VVisionForPreTraining",
        "AutoModelForImageClassification": "D2VVisionForImageClassification",
    }
    encoder_fields = (
        *D2VConfig.encoder_fields,
        "patch_size", "num_channels", "position_grid", "absolute_positions", "use_shared_relative_position_bias",
        "use_relative_position_bias",
    )  # fmt: skip

    image_size: int = 224
    patch_size: int = 16
    num_channels: int = 3
    position_grid: int = 0
    absolute_positions: Literal["none", "sinusoid", "learned"] = "none"
    use_shared_relative_position_bias: bool = True
    use_relative_position_bias: bool = False
    pooling: Literal["mean", "cls"] = "mean"

    # Inherited fields with other defaults
    layer_norm_eps: float = 1e-6
    norm_first: bool = True
    layer_scale_init_value: float | None = 1e-4
    num_class_tokens: int = 1
    hidden_dropout: float = 0.0
    attention_dropout: float = 0.05
    layerdrop: float = 0.0
    drop_path_rate: float = 0.2
    mask_type: Literal["span", "block", "rectangle", "token"] = "rectangle"
    mask_prob: float = 0.612  # 120 of 196
    mask_length: int = 16
    average_top_k_layers: int = 6
    target_layer_norms: list[Norm] = field(default_factory=lambda: ["layer"])
    loss_beta: float = 2.0
    loss_scale: float | None = 1 / 768  # a mean over channels
    ema_decay: float = 0.9998
    ema_end_decay: float = 0.9998
    teacher_shares: list[str] = field(default_factory=lambda: ["frontend", "encoder.attention_bias"])

    def __post_init__(self, **kwargs: Any) -> None:
        self.position_grid = self.position_grid or self.image_size // max(1, self.patch_size)
        super().__post_init__(**kwargs)

    def check_fields(self) -> None:
        super().check_fields()
        if not divides(self.patch_size, self.image_size):
            raise ValueError("image_size must be a multiple of patch_size")
        if self.absolute_positions == "sinusoid" and not divides(4, self.hidden_size):
            raise ValueError("sinusoid positions need a hidden_size that is a multiple of 4")
        has_bias = self.use_shared_relative_position_bias or self.use_relative_position_bias
        if (has_bias or self.pooling == "cls") and self.num_class_tokens != 1:
            raise ValueError("relative position biases and pooling cls need num_class_tokens of 1")

    @property
    def is_grid(self) -> bool:
        return True

    def columns(self, tokens: int) -> int:
        return max(1, math.isqrt(tokens))
