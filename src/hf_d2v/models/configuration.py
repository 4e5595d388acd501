"""The settings that every modality has. data2vec 1.0 and 2.0 are values of the same fields."""

import copy
import inspect
import re
from dataclasses import field
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin

from transformers import PreTrainedConfig

from .remote_code import copy_code

Norm = Literal["instance", "layer"]
FORMAT_VERSION = 2


class D2VConfig(PreTrainedConfig):
    """The Transformer, the masks, the prediction head, the targets and the teacher. See `docs/configuration.md`."""

    # Set by each modality: its name, the module of its models, and the class that each Auto class gives.
    modality = code_module = ""
    auto_models = {}  # type: dict[str, str]
    # The fields that an encoder's weights were trained for, which no later run may change.
    encoder_fields = (
        *("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "layer_norm_eps"),
        *("norm_first", "encoder_norm", "deepnorm", "layer_scale_init_value", "num_class_tokens", "frontend_norm_eps"),
    )  # type: tuple[str, ...]

    format_version: int = FORMAT_VERSION

    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    layer_norm_eps: float = 1e-5
    frontend_norm_eps: float = 1e-5
    initializer_range: float = 0.02
    # The encoder's own norm precedes post-norm blocks and follows pre-norm ones.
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

    # Pretraining masks; `masking.py` describes each type.
    mask_type: Literal["span", "block", "rectangle", "token"] = "span"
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
    # Modules of the base model whose teacher weights are the student's own and not an average.
    teacher_shares: list[str] = field(default_factory=lambda: ["frontend", "encoder.positions"])

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        for rule, holds in self.rules().items():
            if not holds:
                raise ValueError(rule)

    @classmethod
    def field_types(cls) -> dict[str, Any]:
        """Our own fields, without those that every transformers config has."""
        ours = [base for base in reversed(cls.__mro__) if issubclass(base, D2VConfig)]
        return {name: kind for base in ours for name, kind in inspect.get_annotations(base).items()}

    def rules(self) -> dict[str, bool]:
        """Each condition on the fields, and whether it holds."""
        types = self.field_types()
        values = {name: getattr(self, name) for name in types if getattr(self, name) is not None}

        def ending(*suffixes: str) -> list[tuple[str, Any]]:
            return [(name, value) for name, value in values.items() if name.endswith(suffixes)]

        choices = {name: get_args(kind) for name, kind in types.items() if get_origin(kind) is Literal}
        shareable = r"frontend|encoder(\.(positions|attention_bias|class_token|norm|layers(\.\d+)?))?"
        return {
            "this model was saved by a newer hf-d2v; upgrade the package": self.format_version <= FORMAT_VERSION,
            **{f"{n} must be at least 1": v >= 1 for n, v in ending("_size", "_heads", "_groups", "_length", "_views")},
            **{f"{n} must be from 0 to below 1": 0 <= v < 1 for n, v in ending("_dropout", "drop_path_rate")},
            **{f"{n} must be from 0 to 1": 0 <= v <= 1 for n, v in ending("_prob", "_decay", "layerdrop")},
            **{
                f"{n} cannot be negative": v >= 0
                for n, v in ending("_layers", "_tokens", "_window", "_weight", "_frequency")
            },
            **{f"{n} must be one of {', '.join(known)}": values.get(n) in known for n, known in choices.items()},
            "hidden_size must be a multiple of num_attention_heads": not self.is_transformer
            or divides(self.num_attention_heads, self.hidden_size),
            "num_hidden_layers must be at least 1": self.num_hidden_layers >= 1 or not self.is_transformer,
            "average_top_k_layers must be at least 1": self.average_top_k_layers >= 1,
            "hidden_size and decoder_size must be multiples of decoder_groups": (
                not self.decoder_layers or divides(self.decoder_groups, self.hidden_size, self.decoder_size)
            ),
            "drop_masked_tokens needs decoder_layers of 1 or more": self.decoder_layers > 0
            or not self.drop_masked_tokens,
            "deepnorm is for post-norm blocks, not with norm_first": not (self.deepnorm and self.norm_first),
            "cls_loss_weight needs num_class_tokens": self.num_class_tokens > 0 or not self.cls_loss_weight,
            "mask_type rectangle is for patches": self.is_grid or self.mask_type != "rectangle",
            **{
                f"teacher_shares names {name}, which is not the front end or a part of the encoder": bool(
                    re.fullmatch(shareable, name)
                )
                for name in self.teacher_shares
            },
            "a target norm must be instance or layer": {*self.target_layer_norms, *self.target_norms}
            <= {*get_args(Norm)},
        }

    def with_values(self, **values: Any) -> Self:
        """This config if it has those values already, and otherwise a copy that has."""
        if all(getattr(self, name) == value for name, value in values.items()):
            return self
        changed = copy.deepcopy(self)
        changed.update(values)
        return changed

    @property
    def is_transformer(self) -> bool:
        return True

    @property
    def is_grid(self) -> bool:
        """Whether the tokens are patches of a plane, in row-major order."""
        return False

    def columns(self, tokens: int) -> int:
        """The width of the grid that so many tokens form. A sequence is one column."""
        return 1

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        """Saves the model code too, so that the folder loads with `trust_remote_code=True` and no hf-d2v."""
        module = copy_code(self.code_module, Path(save_directory))
        config_class = next(base for base in type(self).__mro__ if "code_module" in vars(base))
        classes = {"AutoConfig": config_class.__name__, **self.auto_models}
        self.auto_map = {auto: f"{module}.{name}" for auto, name in classes.items()}
        self.format_version = FORMAT_VERSION
        self._auto_class = None  # under `trust_remote_code`, transformers would copy the files again
        return super().save_pretrained(save_directory, *args, **kwargs)


def divides(divisor: int, *numbers: int) -> bool:
    return divisor > 0 and all(number % divisor == 0 for number in numbers)
