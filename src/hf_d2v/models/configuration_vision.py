"""The settings of an image model. The defaults are the 1.0 paper's Base."""

import math
from dataclasses import field
from typing import Any, Literal

from .configuration import D2VConfig, Norm, divides


class D2VVisionConfig(D2VConfig):
    """`docs/configuration.md` describes each field."""

    model_type = "d2v-vision"
    modality, code_module = "vision", "modeling_vision"
    auto_models = {
        "AutoModel": "D2VVisionModel",
        "AutoModelForPreTraining": "D2VVisionForPreTraining",
        "AutoModelForImageClassification": "D2VVisionForImageClassification",
    }
    encoder_fields = (
        *D2VConfig.encoder_fields,
        *("patch_size", "num_channels", "position_grid", "absolute_positions"),
        *("use_shared_relative_position_bias", "use_relative_position_bias"),
    )

    image_size: int = 224
    patch_size: int = 16
    num_channels: int = 3
    # The side of the grid that the positions were made for, at first that of `image_size`. Others are interpolated.
    position_grid: int = 0
    absolute_positions: Literal["none", "sinusoid", "learned"] = "none"
    use_shared_relative_position_bias: bool = True
    use_relative_position_bias: bool = False
    pooling: Literal["mean", "cls"] = "mean"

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

    def rules(self) -> dict[str, bool]:
        return super().rules() | {
            "image_size must be a multiple of patch_size": divides(self.patch_size, self.image_size),
            "sinusoid positions need a hidden_size that is a multiple of 4": self.absolute_positions != "sinusoid"
            or self.hidden_size % 4 == 0,
            "relative position biases and pooling cls need num_class_tokens of 1": self.num_class_tokens == 1
            or not (self.use_shared_relative_position_bias or self.use_relative_position_bias or self.pooling == "cls"),
        }

    @property
    def is_grid(self) -> bool:
        return True

    def columns(self, tokens: int) -> int:
        return max(1, math.isqrt(tokens))
