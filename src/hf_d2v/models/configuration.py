"""Model settings. data2vec 1.0 and 2.0 are values of the same fields; the defaults are 1.0 Base."""

import math
import re
from dataclasses import field
from typing import Any, Literal

from transformers import PreTrainedConfig

Norm = Literal["instance", "layer"]


class D2VConfig(PreTrainedConfig):
    """What every modality has: the Transformer, the masks, the prediction head, the targets and the teacher."""

    format_version: int = 1

    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    layer_norm_eps: float = 1e-5
    initializer_range: float = 0.02
    hidden_dropout: float = 0.1
    attention_dropout: float = 0.1
    activation_dropout: float = 0.0
    layerdrop: float = 0.05

    # Pretraining masks. Spans may overlap, so they cover less than `mask_prob`; blocks cover exactly that share.
    mask_type: Literal["span", "block"] = "span"
    mask_prob: float = 0.65
    mask_length: int = 10
    mask_prob_adjust: float = 0.0
    inverse_mask: bool = False
    num_views: int = 1
    # 1.0 shows the student a learned token at masked places. 2.0 drops them, and its decoder sees noise there.
    drop_masked_tokens: bool = False
    mask_noise_std: float = 0.01

    # With no decoder layers, the prediction head is the projection alone.
    decoder_layers: int = 0
    decoder_size: int = 384
    decoder_groups: int = 16
    decoder_kernel: int = 7
    decoder_residual: bool = True
    decoder_dropout: float = 0.1
    projection_sizes: list[int] = field(default_factory=list)

    average_top_k_layers: int = 8
    target_layer_norms: list[Norm] = field(default_factory=lambda: ["instance"])
    target_norms: list[Norm] = field(default_factory=list)
    loss_beta: float = 0.0
    loss_scale: float | None = None

    ema_decay: float = 0.999
    ema_end_decay: float = 0.9999
    ema_anneal_end_step: int = 30_000
    # Modules of the base model whose teacher weights are the student's own and not an average.
    teacher_shares: list[str] = field(default_factory=lambda: ["frontend", "encoder.positions"])

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        for rule, holds in self.rules().items():
            if not holds:
                raise ValueError(rule)

    def rules(self) -> dict[str, bool]:
        """Each condition on the fields, and whether it holds."""
        values = vars(self)
        sizes = [name for name in values if name.endswith(("_size", "_heads", "_groups", "_length", "_views"))]
        return {
            "this model was saved by a newer hf-d2v; upgrade the package": self.format_version <= 1,
            **{f"{name} must be at least 1": values[name] is None or values[name] >= 1 for name in sizes},
            **{
                f"{name} must be from 0 to below 1": 0 <= v < 1
                for name, v in values.items()
                if name.endswith("_dropout")
            },
            **{
                f"{name} must be from 0 to 1": 0 <= value <= 1
                for name, value in values.items()
                if name.endswith(("_prob", "_decay", "layerdrop"))
            },
            "hidden_size must be a multiple of num_attention_heads": divides(
                self.num_attention_heads, self.hidden_size
            ),
            "num_hidden_layers and average_top_k_layers must be at least 1": (
                min(self.num_hidden_layers, self.average_top_k_layers) >= 1
            ),
            "hidden_size and decoder_size must be multiples of decoder_groups": (
                not self.decoder_layers or divides(self.decoder_groups, self.hidden_size, self.decoder_size)
            ),
            "drop_masked_tokens needs decoder_layers of 1 or more": self.decoder_layers > 0
            or not self.drop_masked_tokens,
            **{
                f"teacher_shares names {name}, which is not the front end or a part of the encoder": bool(
                    re.fullmatch(r"frontend|encoder(\.(positions|attention_bias|norm|layers(\.\d+)?))?", name)
                )
                for name in self.teacher_shares
            },
            "mask_type must be span or block": self.mask_type in ("span", "block"),
            "a target norm must be instance or layer": (
                {*self.target_layer_norms, *self.target_norms} <= {"instance", "layer"}
            ),
        }


class D2VAudioConfig(D2VConfig):
    """A speech or sound model. `docs/configuration.md` describes each field."""

    model_type = "d2v-audio"

    sampling_rate: int = 16_000
    # With mel bins, the convolutions read a log-mel spectrogram in place of the waveform.
    num_mel_bins: int = 0
    mel_window_length: int = 400
    mel_hop_length: int = 160
    conv_dim: list[int] = field(default_factory=lambda: [512] * 7)
    conv_kernel: list[int] = field(default_factory=lambda: [10, 3, 3, 3, 3, 2, 2])
    conv_stride: list[int] = field(default_factory=lambda: [5, 2, 2, 2, 2, 2, 2])
    conv_bias: bool = False
    feature_grad_mult: float = 1.0
    feat_proj_dropout: float = 0.0

    num_conv_pos_embeddings: int = 5
    conv_pos_kernel_size: int = 19
    num_conv_pos_embedding_groups: int = 16
    use_alibi: bool = False

    # Fine-tuning. `pad_token_id` is the CTC blank.
    mask_time_prob: float = 0.0
    mask_time_length: int = 10
    mask_feature_prob: float = 0.0
    mask_feature_length: int = 64
    final_dropout: float = 0.0
    vocab_size: int = 32
    pad_token_id: int = 0

    def rules(self) -> dict[str, bool]:
        stages = [self.conv_dim, self.conv_kernel, self.conv_stride]
        return super().rules() | {
            "conv_dim, conv_kernel and conv_stride must be equally long lists of positive numbers": all(
                len(stage) == len(self.conv_dim) and min(stage, default=0) > 0 for stage in stages
            ),
            "hidden_size must be a multiple of num_conv_pos_embedding_groups": divides(
                self.num_conv_pos_embedding_groups, self.hidden_size
            ),
        }

    @property
    def inputs_to_logits_ratio(self) -> int:
        """Samples for each output frame. Pipelines cut chunks and compute timestamps with it."""
        return math.prod(self.conv_stride) * (self.mel_hop_length if self.num_mel_bins else 1)

    @property
    def receptive_field(self) -> int:
        """How many inputs of the convolution stack (samples or mel frames) one output frame sees."""
        return 1 + sum((kernel - 1) * math.prod(self.conv_stride[:i]) for i, kernel in enumerate(self.conv_kernel))

    def num_frames(self, samples: Any) -> Any:
        """Output frames for a count of samples, an int or an array. Any sound at all gives at least one."""
        beyond_first = samples - (1 if self.num_mel_bins else self.receptive_field)
        return (beyond_first > 0) * (beyond_first // self.inputs_to_logits_ratio) + (samples > 0)


def divides(divisor: int, *numbers: int) -> bool:
    return divisor > 0 and all(number % divisor == 0 for number in numbers)
