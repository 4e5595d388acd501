"""The settings of a speech or sound model. The defaults are 1.0 Base for speech."""

import math
from dataclasses import field
from typing import Any, Literal

from .configuration import D2VConfig, divides


class D2VAudioConfig(D2VConfig):
    """`docs/configuration.md` describes each field."""

    model_type = "d2v-audio"
    modality, code_module = "audio", "modeling_audio"
    auto_models = {
        "AutoModel": "D2VAudioModel",
        "AutoModelForPreTraining": "D2VAudioForPreTraining",
        "AutoModelForCTC": "D2VAudioForCTC",
        "AutoModelForAudioClassification": "D2VAudioForSequenceClassification",
    }
    encoder_fields = (
        *D2VConfig.encoder_fields,
        *("sampling_rate", "do_normalize", "encoder_type", "patch_size", "num_mel_bins", "mel_type"),
        *("mel_window_length", "mel_hop_length", "mel_min_frequency", "mel_max_frequency"),
        *("conv_dim", "conv_kernel", "conv_stride", "conv_bias", "feat_extract_norm", "feat_proj_layer_norm"),
        *("num_conv_pos_embeddings", "conv_pos_kernel_size", "num_conv_pos_embedding_groups", "conv_pos_norm"),
        *("use_alibi", "pyramid"),
    )

    sampling_rate: int = 16_000
    do_normalize: bool = True
    # With mel bins, the front end reads a log-mel spectrogram in place of the waveform.
    num_mel_bins: int = 0
    mel_type: Literal["centred", "kaldi"] = "centred"
    mel_window_length: int = 400  # 0 stands for 25 ms at any rate, and a hop of 0 for 10 ms
    mel_hop_length: int = 160
    mel_min_frequency: float = 0.0
    mel_max_frequency: float | None = None
    # With a patch size, the tokens are squares of the spectrogram, and there are no convolutions.
    patch_size: int | None = None
    encoder_type: Literal["transformer", "crnn"] = "transformer"
    pyramid: bool = False  # each LSTM layer reads pairs of frames

    conv_dim: list[int] = field(default_factory=lambda: [512] * 7)
    conv_kernel: list[int] = field(default_factory=lambda: [10, 3, 3, 3, 3, 2, 2])
    conv_stride: list[int] = field(default_factory=lambda: [5, 2, 2, 2, 2, 2, 2])
    conv_bias: bool = False
    feat_extract_norm: Literal["layer", "group"] = "layer"
    feat_proj_layer_norm: bool = True
    feature_grad_mult: float = 1.0

    num_conv_pos_embeddings: int = 5
    conv_pos_kernel_size: int = 19
    num_conv_pos_embedding_groups: int = 16
    conv_pos_norm: bool = True
    use_alibi: bool = False

    # Fine-tuning. `pad_token_id` is the CTC blank.
    mask_time_prob: float = 0.0
    mask_time_length: int = 10
    mask_feature_prob: float = 0.0
    mask_feature_length: int = 64
    vocab_size: int = 32
    pad_token_id: int = 0
    pooling: Literal["mean", "attention", "linear_softmax", "cls"] = "mean"
    use_weighted_layer_sum: bool = False
    classifier_proj_size: int | None = None
    window_seconds: float | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        self.mel_window_length = self.mel_window_length or self.sampling_rate // 40
        self.mel_hop_length = self.mel_hop_length or self.sampling_rate // 100
        super().__post_init__(**kwargs)

    def rules(self) -> dict[str, bool]:
        stages = [self.conv_dim, self.conv_kernel, self.conv_stride]
        return super().rules() | {
            "conv_dim, conv_kernel and conv_stride must be equally long lists of positive numbers": all(
                len(stage) == len(self.conv_dim) and min(stage, default=0) > 0 for stage in stages
            ),
            "hidden_size must be a multiple of num_conv_pos_embedding_groups": self.reads_plane
            or divides(self.num_conv_pos_embedding_groups, self.hidden_size),
            "the mel range must rise, and end at half the sampling_rate or below": (
                self.mel_min_frequency < self.mel_range[1] <= self.sampling_rate / 2
            ),
            "patch_size and encoder_type crnn need num_mel_bins": self.num_mel_bins > 0 or not self.reads_plane,
            "num_mel_bins must be a multiple of patch_size": divides(self.patch_size or 1, self.num_mel_bins),
            "patch_size needs a hidden_size that is a multiple of 4, a Transformer and no ALiBi": not self.is_grid
            or (self.hidden_size % 4 == 0 and self.is_transformer and not self.use_alibi),
            "pyramid is for a crnn": not (self.pyramid and self.is_transformer),
            "a crnn has no num_class_tokens": self.is_transformer or not self.num_class_tokens,
            "pooling cls needs num_class_tokens": self.num_class_tokens > 0 or self.pooling != "cls",
            "feat_extract_norm group is for waveforms": self.feat_extract_norm == "layer" or not self.num_mel_bins,
            "a crnn needs an even hidden_size and odd kernels": self.is_transformer
            or (self.hidden_size % 2 == 0 and all(kernel % 2 for kernel in self.conv_kernel)),
            "window_seconds must be positive": self.window_seconds is None or self.window_seconds > 0,
        }

    @property
    def is_transformer(self) -> bool:
        return self.encoder_type == "transformer"

    @property
    def is_grid(self) -> bool:
        return self.patch_size is not None

    @property
    def reads_plane(self) -> bool:
        """Whether the front end treats the spectrogram as an image."""
        return self.is_grid or not self.is_transformer

    def columns(self, tokens: int = 0) -> int:
        """A row of patches is one frame in time."""
        return self.num_mel_bins // self.patch_size if self.patch_size else 1

    @property
    def mel_range(self) -> tuple[float, float]:
        return self.mel_min_frequency, self.mel_max_frequency or self.sampling_rate / 2

    @property
    def inputs_to_logits_ratio(self) -> int:
        """Samples for each output frame. Pipelines cut chunks and compute timestamps with it."""
        return (self.patch_size or math.prod(self.conv_stride)) * (self.mel_hop_length if self.num_mel_bins else 1)

    @property
    def receptive_field(self) -> int:
        """How many inputs of the convolution stack (samples or mel frames) one output frame sees."""
        return 1 + sum((kernel - 1) * math.prod(self.conv_stride[:i]) for i, kernel in enumerate(self.conv_kernel))

    @property
    def pyramid_stride(self) -> int:
        """How many frames in a row share one vector of the encoder's output."""
        return 2**self.num_hidden_layers if self.pyramid else 1

    @property
    def window_samples(self) -> int:
        return max(1, round((self.window_seconds or 0) * self.sampling_rate))

    @property
    def longest_seconds(self) -> float:
        """What the model can be given whole before its results suffer."""
        return math.inf

    def num_frames(self, samples: Any) -> Any:
        """Output frames for a count of samples, an int or an array. Any sound at all gives at least one."""
        beyond_first = samples - (1 if self.num_mel_bins else self.receptive_field)
        return (beyond_first > 0) * (beyond_first // self.inputs_to_logits_ratio) + (samples > 0)
