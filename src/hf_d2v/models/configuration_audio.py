"""The config of a speech or sound model."""

import math
from dataclasses import field
from typing import Any, Literal, TypeVar

from .configuration import D2VConfig, divides, document_fields

Count = TypeVar("Count", bound=Any)  # an int, or an array or a tensor of them


@document_fields
class D2VAudioConfig(D2VConfig):
    """The config of a speech or sound model. The defaults are data2vec 1.0 Base for speech.

    Args:
        sampling_rate: The rate in Hz that audio is resampled to.
        do_normalize: Whether each clip is standardised to zero mean and unit variance.
        num_mel_bins: With bins, the front end reads a log-mel spectrogram. With 0, it reads the waveform.
        mel_type: `centred` over each clip, or `kaldi`'s filter bank with AudioSet's mean and standard deviation.
        mel_window_length: The spectrogram's window in samples. 0 is 25 ms at any rate.
        mel_hop_length: The spectrogram's hop in samples. 0 is 10 ms at any rate.
        mel_min_frequency: The spectrogram's lowest frequency in Hz.
        mel_max_frequency: The spectrogram's highest frequency in Hz. With none, it is half the sampling rate.
        patch_size: Makes the tokens squares of the spectrogram with this side, with sinusoid positions and no
            convolutions.
        encoder_type: `transformer`, or `crnn` for the classical baseline of convolutions and LSTM layers.
        pyramid: Whether each LSTM layer of a `crnn` halves the number of frames.
        conv_dim: The channels of each of the front end's convolutions.
        conv_kernel: The kernel size of each of the front end's convolutions.
        conv_stride: The stride of each of the front end's convolutions.
        conv_bias: Whether the front end's convolutions have a bias.
        feat_extract_norm: A `layer` norm after each convolution, or wav2vec 2.0 Base's one `group` norm over time.
        feat_proj_layer_norm: Whether there is a norm before the front end's projection.
        feature_grad_mult: The factor on the gradient into the convolutions along time.
        num_conv_pos_embeddings: The number of position convolutions.
        conv_pos_kernel_size: The kernel size of the position convolutions.
        num_conv_pos_embedding_groups: The groups of the position convolutions.
        conv_pos_norm: Whether each position convolution has a norm.
        use_alibi: Whether attention has ALiBi's distance penalties, with a learned scale for each head.
        mask_time_prob: In fine-tuning, the share of frames to mask in spans. With patches or a `crnn`, the masks fall
            on the spectrogram.
        mask_time_length: In fine-tuning, the length of a masked span of frames.
        mask_feature_prob: In fine-tuning, the share of channels to mask in spans. With patches or a `crnn`, the masks
            fall on the spectrogram.
        mask_feature_length: In fine-tuning, the length of a masked span of channels.
        vocab_size: The number of the CTC head's outputs. `hf-d2v finetune` sets it.
        pad_token_id: The id of CTC's blank. `hf-d2v finetune` sets it.
        pooling: How a classifier pools over time: `mean`, `attention`, `linear_softmax`, or the `cls` token.
        use_weighted_layer_sum: Whether a classifier reads a learned mix of all layers, and not only the last.
        classifier_proj_size: The width of a linear layer in front of a classifier, if it has one.
        window_seconds: The length of the windows that longer recordings are cut into for prediction. Fine-tuning
            sets it from the training clips, unless it is given.
    """

    model_type = "d2v-audio"
    modality = "audio"
    code_module = "modeling_audio"
    auto_models = {
        "AutoModel": "D2VAudioModel",
        "AutoModelForPreTraining": "D2VAudioForPreTraining",
        "AutoModelForCTC": "D2VAudioForCTC",
        "AutoModelForAudioClassification": "D2VAudioForSequenceClassification",
    }
    encoder_fields = (
        *D2VConfig.encoder_fields,
        "sampling_rate", "do_normalize", "encoder_type", "patch_size", "num_mel_bins", "mel_type", "mel_window_length",
        "mel_hop_length", "mel_min_frequency", "mel_max_frequency", "conv_dim", "conv_kernel", "conv_stride",
        "conv_bias", "feat_extract_norm", "feat_proj_layer_norm", "num_conv_pos_embeddings", "conv_pos_kernel_size",
        "num_conv_pos_embedding_groups", "conv_pos_norm", "use_alibi", "pyramid",
    )  # fmt: skip

    sampling_rate: int = 16_000
    do_normalize: bool = True
    num_mel_bins: int = 0
    mel_type: Literal["centred", "kaldi"] = "centred"
    mel_window_length: int = 400
    mel_hop_length: int = 160
    mel_min_frequency: float = 0.0
    mel_max_frequency: float | None = None
    patch_size: int | None = None
    encoder_type: Literal["transformer", "crnn"] = "transformer"
    pyramid: bool = False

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

    def check_fields(self) -> None:
        super().check_fields()
        for sizes in (self.conv_dim, self.conv_kernel, self.conv_stride):
            if len(sizes) != len(self.conv_dim) or min(sizes, default=0) <= 0:
                raise ValueError("conv_dim, conv_kernel and conv_stride must be equally long lists of positive numbers")
        if not self.reads_plane and not divides(self.num_conv_pos_embedding_groups, self.hidden_size):
            raise ValueError("hidden_size must be a multiple of num_conv_pos_embedding_groups")

        lowest, highest = self.mel_range
        if not lowest < highest <= self.sampling_rate / 2:
            raise ValueError("the mel range must rise, and end at half the sampling_rate or below")
        if self.reads_plane and self.num_mel_bins <= 0:
            raise ValueError("patch_size and encoder_type crnn need num_mel_bins")
        if self.patch_size and not divides(self.patch_size, self.num_mel_bins):
            raise ValueError("num_mel_bins must be a multiple of patch_size")
        if self.is_grid and (not divides(4, self.hidden_size) or not self.is_transformer or self.use_alibi):
            raise ValueError("patch_size needs a hidden_size that is a multiple of 4, a Transformer and no ALiBi")

        is_crnn = not self.is_transformer
        if self.pyramid and not is_crnn:
            raise ValueError("pyramid is for a crnn")
        if is_crnn and self.num_class_tokens:
            raise ValueError("a crnn has no num_class_tokens")
        if self.pooling == "cls" and not self.num_class_tokens:
            raise ValueError("pooling cls needs num_class_tokens")
        if self.feat_extract_norm == "group" and self.num_mel_bins:
            raise ValueError("feat_extract_norm group is for waveforms")
        has_even_kernel = any(kernel % 2 == 0 for kernel in self.conv_kernel)
        if is_crnn and (has_even_kernel or not divides(2, self.hidden_size)):
            raise ValueError("a crnn needs an even hidden_size and odd kernels")
        if self.window_seconds is not None and not self.window_seconds > 0:
            raise ValueError("window_seconds must be positive")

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
        """The number of tokens in one frame: the patches along the frequency axis, or else 1."""
        return self.num_mel_bins // self.patch_size if self.patch_size else 1

    @property
    def mel_range(self) -> tuple[float, float]:
        """The lowest and the highest frequency of the spectrogram, in Hz."""
        return self.mel_min_frequency, self.mel_max_frequency or self.sampling_rate / 2

    @property
    def inputs_to_logits_ratio(self) -> int:
        """Samples for each output frame. Pipelines cut chunks and compute timestamps with it."""
        stride = self.patch_size or math.prod(self.conv_stride)
        return stride * self.mel_hop_length if self.num_mel_bins else stride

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
        """`window_seconds` in samples, and at least 1."""
        return max(1, round((self.window_seconds or 0) * self.sampling_rate))

    @property
    def longest_seconds(self) -> float:
        """The longest recording that the model can take in one piece before its results suffer."""
        return math.inf

    def num_frames(self, samples: Count) -> Count:
        """The number of output frames for a number of samples. Any sound at all gives at least one."""
        first_frame = 1 if self.num_mel_bins else self.receptive_field
        beyond_first = samples - first_frame
        # Multiplying by a comparison clamps at 0 in the same way for ints, arrays and tensors.
        later_frames = (beyond_first > 0) * (beyond_first // self.inputs_to_logits_ratio)
        return later_frames + (samples > 0)
