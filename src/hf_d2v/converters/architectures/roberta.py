"""transformers' RoBERTa and XLM-RoBERTa."""

from functools import cached_property
from typing import ClassVar

from transformers import PreTrainedTokenizerBase

from ...errors import UserError
from ...models.configuration import D2VConfig
from ...models.configuration_text import D2VTextConfig
from ..processors import read_tokenizer
from ..settings import Fields
from ..tensor_names import LAYER, Tensors, nested
from ..transformers_base import BERT_DROPOUT_FIELDS, COMMON_FIELDS, TransformersConverter, same_names

FIELDS = {
    **COMMON_FIELDS,
    **BERT_DROPOUT_FIELDS,
    **same_names("vocab_size", "max_position_embeddings", "type_vocab_size"),
    **same_names("pad_token_id", "bos_token_id", "eos_token_id"),
}
BLOCK = {
    "attention.self.query": "q",
    "attention.self.key": "k",
    "attention.self.value": "v",
    "attention.output.dense": "out",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "fc1",
    "output.dense": "fc2",
    "output.LayerNorm": "output_norm",
}
TENSORS = {
    "embeddings.word_embeddings": "d2v.frontend.tokens",
    "embeddings.position_embeddings": "d2v.frontend.positions",
    "embeddings.token_type_embeddings": "d2v.frontend.types",
    "embeddings.LayerNorm": "d2v.frontend.norm",
    **nested("encoder.layer.#", LAYER, BLOCK),
    "pooler.dense": "d2v.pooler",
}


class RobertaConverter(TransformersConverter):
    model_types: ClassVar[tuple[str, ...]] = ("roberta", "xlm-roberta")
    base_prefixes = ("roberta",)
    config_class = D2VTextConfig
    field_table = FIELDS
    base_table = TENSORS
    head_table = {"classifier.dense": "projector", "classifier.out_proj": "classifier"}

    def keeps_pooler(self) -> bool:
        """It gives a base model its `pooler_output`. No head reads it."""
        return self.is_base_model

    def derived_fields(self, tensors: Tensors) -> Fields:
        if self.stock["pad_token_id"] is None:
            raise UserError("its config.json has no pad_token_id, which its positions are counted from")
        final_dropout = self.stock["classifier_dropout"]
        return {
            "position_offset": self.stock["pad_token_id"] + 1,
            "final_dropout": self.stock["hidden_dropout_prob"] if final_dropout is None else final_dropout,
            "projection_sizes": [2 * self.stock["hidden_size"]],
            "use_pooler": "d2v.pooler.weight" in tensors,
            "mask_token_id": self.tokenizer.mask_token_id if self.tokenizer else None,
        }

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase | None:
        return read_tokenizer(self.source.files)

    def processor(self, config: D2VConfig) -> PreTrainedTokenizerBase | None:
        return self.tokenizer
