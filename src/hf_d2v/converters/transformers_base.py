"""What the converters of transformers' own models have in common, whatever those models read."""

import re
from abc import abstractmethod
from typing import ClassVar

import transformers

from ..models.configuration import D2VConfig
from .interface import Converter, Weights
from .settings import Fields, ForeignSettings, make_config
from .source import Source
from .tensor_names import Table, Tensors, rename, translate

# The heads that we have too. Any other is left out, since its weights would mean something else here.
KEPT_HEADS = ("ForCTC", "ForSequenceClassification", "ForImageClassification")
# Switches that change the network, and the one value of each that is supported.
SUPPORTED_SWITCHES = {
    "hidden_act": "gelu",
    "feat_extract_activation": "gelu",
    "add_adapter": False,
    "adapter_attn_dim": None,
    "conv_pos_batch_norm": False,
    "is_decoder": False,
    "position_embedding_type": "absolute",
}


def same_names(*names: str) -> dict[str, str]:
    """Rows of a `field_table` for the fields that we name as transformers does."""
    return {name: name for name in names}


COMMON_FIELDS = same_names(
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "layer_norm_eps",
    "initializer_range",
    "id2label",
    "label2id",
    "problem_type",
)
BERT_DROPOUT_FIELDS = {"hidden_dropout": "hidden_dropout_prob", "attention_dropout": "attention_probs_dropout_prob"}


class TransformersConverter(Converter):
    """Reads a folder that transformers' `save_pretrained` wrote, without building the stock model."""

    config_class: ClassVar[type[D2VConfig]]  # ours
    field_table: ClassVar[dict[str, str]]  # our field: their field, where the value carries over as it is
    base_prefixes: ClassVar[tuple[str, ...]]  # what a model with a head calls its base model
    base_table: ClassVar[Table]  # the base model's tensors, without that prefix
    head_table: ClassVar[Table]  # the tensors of the heads that we have too
    may_lack_mask_token = True

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        values = source.config_json or {}
        self.their_tensors = source.files.tensors()
        stock_class = transformers.CONFIG_MAPPING[source.model_type]
        # Every field of the stock config, with the defaults that the file leaves out.
        self.stock: Fields = make_config(stock_class, values, "its config.json is not valid: ").to_dict()
        ForeignSettings(self.stock).require(SUPPORTED_SWITCHES)
        self.architecture = str((self.stock.get("architectures") or [""])[0])
        self.keeps_head = self.architecture.endswith(KEPT_HEADS)
        self.prefix_pattern = rf"({'|'.join(self.base_prefixes)})\."
        self.is_base_model = not any(re.match(self.prefix_pattern, name) for name in self.their_tensors)

    def origin(self) -> str:
        return f"a transformers {self.architecture or self.source.model_type}"

    def keeps_pooler(self) -> bool:
        """Whether the tensors of the stock `pooler` module are converted."""
        return False

    def weights(self) -> Weights:
        kept, left_out = {}, []
        for name, tensor in self.their_tensors.items():
            if self._keeps(name):
                kept[name] = tensor
            else:
                module = re.sub(f"^{self.prefix_pattern}", "", name).partition(".")[0]
                left_out.append(module)
        return Weights(rename(kept, self.base_table | self.head_table, f"({self.prefix_pattern})?"), left_out)

    def _keeps(self, name: str) -> bool:
        if "pooler." in name:
            return self.keeps_pooler()
        return self.is_base_model or self.keeps_head or re.match(self.prefix_pattern, name) is not None

    def config(self, tensors: Tensors) -> D2VConfig:
        fields = {"frontend_norm_eps": self.stock["layer_norm_eps"]} if "layer_norm_eps" in self.stock else {}
        for ours, theirs in self.field_table.items():
            if self.stock.get(theirs) is not None:
                fields[ours] = self.stock[theirs]
        return make_config(self.config_class, fields | self.derived_fields(tensors))

    @abstractmethod
    def derived_fields(self, tensors: Tensors) -> Fields:
        """Those of our fields that `field_table` cannot give. They override the table's."""

    @classmethod
    def to_stock_fields(cls, config: D2VConfig) -> Fields:
        """Reads `field_table` backwards, for export."""
        return {theirs: getattr(config, ours) for ours, theirs in cls.field_table.items()}

    @classmethod
    def to_stock_names(cls, tensors: Tensors, head: str) -> Tensors:
        """Reads the tensor tables backwards, for export. Each `qkv` is split into its parts."""
        prefix = "" if head == "encoder" else f"{cls.base_prefixes[0]}."
        table = {ours: prefix + theirs for theirs, ours in cls.base_table.items()}
        table |= {ours: theirs for theirs, ours in cls.head_table.items()}
        renamed = {}
        for name, tensor in _split_attention(tensors).items():
            their_name = translate(name, table)
            if their_name is None:
                raise KeyError(f"{cls.__name__} has no stock name for {name}")
            renamed[their_name] = tensor
        return renamed


def _split_attention(tensors: Tensors) -> Tensors:
    split = {}
    for name, tensor in tensors.items():
        if ".qkv." in name:
            for part, piece in zip("qkv", tensor.chunk(3), strict=True):
                split[name.replace(".qkv.", f".{part}.")] = piece
        else:
            split[name] = tensor
    return split
