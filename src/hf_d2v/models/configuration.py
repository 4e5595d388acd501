"""The settings that every modality has. data2vec 1.0 and 2.0 are values of the same fields."""

import copy
import dataclasses
import inspect
import os
import re
import textwrap
from dataclasses import field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin

from transformers import PreTrainedConfig

from .remote_code import copy_code

Norm = Literal["instance", "layer"]
ConfigClass = TypeVar("ConfigClass", bound="type[D2VConfig]")
FORMAT_VERSION = 2
SHAREABLE_MODULE = re.compile(r"frontend|encoder(\.(positions|attention_bias|class_token|norm|layers(\.\d+)?))?")
# An entry under `Args:` is a name, perhaps a type in brackets, a colon, and text that may go on in indented lines.
ARGS_ENTRY = re.compile(r"^ {4}(?P<name>\w+)(?: \(.*\))?:(?P<text>.*(?:\n {8}.*)*)", re.MULTILINE)


def document_fields(config_class: ConfigClass) -> ConfigClass:
    """Completes the `Args:` of a config class for `help()`, with the inherited fields, the types and the defaults."""
    introduction = inspect.cleandoc(config_class.__doc__ or "").partition("Args:")[0]
    fields = {own.name: own for own in dataclasses.fields(config_class)}
    lines = [f"{introduction}Args:"]
    for name, description in config_class.field_descriptions().items():
        own = fields[name]
        default = own.default if own.default_factory is dataclasses.MISSING else own.default_factory()
        kind = inspect.formatannotation(own.type).replace("typing.", "")
        lines.append(f"    {name} (`{kind}`, *optional*, defaults to `{default!r}`):")
        lines.append(textwrap.indent(textwrap.fill(description, 100, break_on_hyphens=False), " " * 8))
    config_class.__doc__ = "\n".join(lines)
    return config_class


@document_fields
class D2VConfig(PreTrainedConfig):
    """What the configs of all modalities share: the Transformer, masks, prediction head, targets and teacher.

    Args:
        format_version: The version of the saved format. Models with a lower one open unchanged, and a higher one is
            refused.
        hidden_size: The width of the encoder.
        num_hidden_layers: The number of blocks in the encoder. fairseq's prenet blocks count too.
        num_attention_heads: The number of attention heads in each block.
        intermediate_size: The width of each block's feed-forward layer.
        layer_norm_eps: The epsilon of the Transformer's norms.
        frontend_norm_eps: The epsilon of the front end's last norm.
        initializer_range: The standard deviation of the initial linear weights.
        norm_first: Whether the blocks are pre-norm. Otherwise they are post-norm.
        encoder_norm: Whether the encoder has a norm of its own, after pre-norm blocks or before post-norm ones.
        deepnorm: Whether to use DeepNet's residual weight and initial gain.
        layer_scale_init_value: The first value of BEiT's learned scale on each branch, which also brings BEiT's
            initial weights. With none, there is no such scale.
        num_class_tokens: Learned tokens in front of the others. They come first in `last_hidden_state`.
        feat_proj_dropout: Dropout after the front end.
        hidden_dropout: Dropout on the outputs of the blocks.
        attention_dropout: Dropout on the attention weights.
        activation_dropout: Dropout after the feed-forward layer's GELU.
        final_dropout: Dropout before the head.
        layerdrop: The chance that a whole block is skipped for a batch.
        drop_path_rate: The chance that a branch of the last block is skipped for an example. It rises from 0 in the
            first block.
        mask_type: How pretraining masks: by `span`, `token`, `block` or `rectangle`.
        mask_prob: The share of tokens to mask in pretraining. Spans overlap, so they mask less.
        mask_length: The length of a span or a block, the side of a block of patches, or the fewest patches in a
            rectangle.
        mask_prob_adjust: The share of extra blocks that are drawn to make up for their overlap.
        inverse_mask: Whether the blocks are the visible part, and not the masked one.
        num_views: Masked copies of an example for each pass of the teacher.
        drop_masked_tokens: Whether masked tokens skip the Transformer and noise stands in for them, as in 2.0.
            Otherwise a learned token does, as in 1.0.
        mask_noise_std: The standard deviation of the noise that stands in for masked tokens.
        decoder_layers: Layers of the convolutional decoder of pretraining, which is 2-D over patches. 0 is none.
        decoder_size: The channels of the pretraining decoder.
        decoder_groups: The groups of the pretraining decoder's convolutions.
        decoder_kernel: The kernel size of the pretraining decoder's convolutions.
        decoder_residual: Whether the pretraining decoder has residual connections.
        decoder_dropout: Dropout on the pretraining decoder's input.
        projection_sizes: The hidden widths of the final projection of pretraining. With none, it is one linear layer.
        average_top_k_layers: The targets average this many of the teacher's top blocks, or all if there are fewer.
        target_feature: What the targets take from each block: `ffn` (before any layer scale), `attention`,
            `ffn_residual` or `block` (its output).
        target_layer_norms: The norms of each block's feature before averaging, as a list of `instance` and `layer`.
        target_norms: The norms of the targets after averaging, as a list of `instance` and `layer`.
        teacher_window: In each block the teacher attends this many tokens each way, in rows and columns. Position
            convolutions and instance norm still reach further.
        loss_beta: 0 gives the L2 loss, and more gives Smooth L1 with this beta.
        loss_scale: The factor on the loss's sum over channels. With none, it is 1 / sqrt(`hidden_size`).
        cls_loss_weight: The weight of a loss between the class token and the mean target. That loss is a mean over
            views, each weighted by its masked tokens.
        ema_decay: The decay of the teacher's moving average at the first step.
        ema_end_decay: The decay of the teacher's moving average from `ema_anneal_end_step` on.
        ema_anneal_end_step: The teacher's decay rises linearly over this many steps, whatever the run's length.
        teacher_shares: Modules where the teacher has the student's own weights and not an average, such as
            `frontend`, `encoder.positions`, `encoder.attention_bias` or `encoder.layers.0`.
    """

    # Each modality sets these three.
    modality: ClassVar[str] = ""
    code_module: ClassVar[str] = ""  # the module of its models
    auto_models: ClassVar[dict[str, str]] = {}  # the name of the model class that each Auto class gives
    # The fields that an encoder's weights were trained for, which no later run may change.
    encoder_fields: ClassVar[tuple[str, ...]] = (
        "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "layer_norm_eps", "norm_first",
        "encoder_norm", "deepnorm", "layer_scale_init_value", "num_class_tokens", "frontend_norm_eps",
    )  # fmt: skip

    format_version: int = FORMAT_VERSION

    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    layer_norm_eps: float = 1e-5
    frontend_norm_eps: float = 1e-5
    initializer_range: float = 0.02
    norm_first: bool = False
    encoder_norm: bool = True
    deepnorm: bool = False
    layer_scale_init_value: float | None = None
    num_class_tokens: int = 0
    feat_proj_dropout: float = 0.0
    hidden_dropout: float = 0.1
    attention_dropout: float = 0.1
    activation_dropout: float = 0.0
    final_dropout: float = 0.0
    layerdrop: float = 0.05
    drop_path_rate: float = 0.0

    mask_type: Literal["span", "block", "rectangle", "token"] = "span"
    mask_prob: float = 0.65
    mask_length: int = 10
    mask_prob_adjust: float = 0.0
    inverse_mask: bool = False
    num_views: int = 1
    drop_masked_tokens: bool = False
    mask_noise_std: float = 0.01

    decoder_layers: int = 0
    decoder_size: int = 384
    decoder_groups: int = 16
    decoder_kernel: int = 7
    decoder_residual: bool = True
    decoder_dropout: float = 0.1
    projection_sizes: list[int] = field(default_factory=list)

    average_top_k_layers: int = 8
    target_feature: Literal["ffn", "attention", "ffn_residual", "block"] = "ffn"
    target_layer_norms: list[Norm] = field(default_factory=lambda: ["instance"])
    target_norms: list[Norm] = field(default_factory=list)
    teacher_window: int | None = None
    loss_beta: float = 0.0
    loss_scale: float | None = None
    cls_loss_weight: float = 0.0

    ema_decay: float = 0.999
    ema_end_decay: float = 0.9999
    ema_anneal_end_step: int = 30_000
    teacher_shares: list[str] = field(default_factory=lambda: ["frontend", "encoder.positions"])

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.check_fields()

    @classmethod
    def field_types(cls) -> dict[str, object]:
        """The type of each of our own fields, without those that every transformers config has."""
        types = {}
        for base in reversed(cls.__mro__):
            if issubclass(base, D2VConfig):
                types.update(inspect.get_annotations(base))
        return {name: kind for name, kind in types.items() if get_origin(kind) is not ClassVar}

    @classmethod
    def field_descriptions(cls) -> dict[str, str]:
        """The description of each field, from the `Args:` of this class and then of those that it inherits from."""
        descriptions: dict[str, str] = {}
        for base in cls.__mro__[: cls.__mro__.index(PreTrainedConfig)]:
            args = inspect.cleandoc(base.__doc__ or "").partition("Args:")[2]
            for entry in ARGS_ENTRY.finditer(args):
                descriptions.setdefault(entry["name"], " ".join(entry["text"].split()))
        return descriptions

    def check_fields(self) -> None:
        """Raises a `ValueError` that names the first field with an impossible value."""
        if self.format_version > FORMAT_VERSION:
            raise ValueError("this model was saved by a newer hf-d2v; upgrade the package")
        self._check_each_field()

        if self.is_transformer and not divides(self.num_attention_heads, self.hidden_size):
            raise ValueError("hidden_size must be a multiple of num_attention_heads")
        if self.is_transformer and self.num_hidden_layers < 1:
            raise ValueError("num_hidden_layers must be at least 1")
        if self.average_top_k_layers < 1:
            raise ValueError("average_top_k_layers must be at least 1")
        if self.decoder_layers and not divides(self.decoder_groups, self.hidden_size, self.decoder_size):
            raise ValueError("hidden_size and decoder_size must be multiples of decoder_groups")
        if self.drop_masked_tokens and not self.decoder_layers:
            raise ValueError("drop_masked_tokens needs decoder_layers of 1 or more")
        if self.deepnorm and self.norm_first:
            raise ValueError("deepnorm is for post-norm blocks, not with norm_first")
        if self.cls_loss_weight and not self.num_class_tokens:
            raise ValueError("cls_loss_weight needs num_class_tokens")
        if self.mask_type == "rectangle" and not self.is_grid:
            raise ValueError("mask_type rectangle is for patches")
        for name in self.teacher_shares:
            if not SHAREABLE_MODULE.fullmatch(name):
                raise ValueError(f"teacher_shares names {name}, which is not the front end or a part of the encoder")
        for norm in [*self.target_layer_norms, *self.target_norms]:
            if norm not in get_args(Norm):
                raise ValueError("a target norm must be instance or layer")

    def _check_each_field(self) -> None:
        """Checks each choice against its type, and each number against the range that its name's ending implies."""
        for name, kind in self.field_types().items():
            value = getattr(self, name)
            if get_origin(kind) is Literal and value not in get_args(kind):
                raise ValueError(f"{name} must be one of {', '.join(get_args(kind))}")
            if value is None:
                continue
            if name.endswith(("_size", "_heads", "_groups", "_length", "_views")) and not value >= 1:
                raise ValueError(f"{name} must be at least 1")
            if name.endswith(("_dropout", "drop_path_rate")) and not 0 <= value < 1:
                raise ValueError(f"{name} must be from 0 to below 1")
            if name.endswith(("_prob", "_decay", "layerdrop")) and not 0 <= value <= 1:
                raise ValueError(f"{name} must be from 0 to 1")
            if name.endswith(("_layers", "_tokens", "_window", "_weight", "_frequency")) and not value >= 0:
                raise ValueError(f"{name} cannot be negative")

    def with_values(self, **values: object) -> Self:
        """This config if it has those values already, and otherwise a copy that has."""
        if all(getattr(self, name) == value for name, value in values.items()):
            return self
        changed = copy.deepcopy(self)
        changed.update(values)
        return changed

    @property
    def is_transformer(self) -> bool:
        """Whether the encoder is a Transformer, and not a recurrent network."""
        return True

    @property
    def is_grid(self) -> bool:
        """Whether the tokens are patches of a plane, in row-major order."""
        return False

    def columns(self, tokens: int) -> int:
        """The width of the grid that so many tokens form. A sequence is one column."""
        return 1

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Saves the model code too, so that the folder loads with `trust_remote_code=True` and no hf-d2v."""
        module = copy_code(self.code_module, Path(save_directory))
        config_class = next(base for base in type(self).__mro__ if "code_module" in vars(base))
        classes = {"AutoConfig": config_class.__name__, **self.auto_models}
        self.auto_map = {auto: f"{module}.{name}" for auto, name in classes.items()}
        self.format_version = FORMAT_VERSION
        self._auto_class = None  # under `trust_remote_code`, transformers would copy the files again
        super().save_pretrained(save_directory, *args, **kwargs)


def divides(divisor: int, *numbers: int) -> bool:
    """Whether all the numbers are multiples of `divisor`."""
    return divisor > 0 and all(number % divisor == 0 for number in numbers)
