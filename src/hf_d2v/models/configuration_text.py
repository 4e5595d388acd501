"""The config of a text model."""

from dataclasses import field
from typing import Literal

from .configuration import D2VConfig, Norm, document_fields


@document_fields
class D2VTextConfig(D2VConfig):
    """The config of a text model. The defaults are data2vec 1.0 Base, with RoBERTa's vocabulary.

    Args:
        vocab_size: The number of tokens in the vocabulary. A run sets it from the tokenizer.
        max_position_embeddings: Rows in the table of positions. The model reads `position_offset` fewer tokens.
        position_offset: The row of the first token's position. Padding takes the row before it.
        type_vocab_size: The number of token types, for converted models that have them.
        pad_token_id: The id of padding. A run sets it from the tokenizer.
        bos_token_id: The id of the token that begins a text. A run sets it from the tokenizer.
        eos_token_id: The id of the token that ends a text. A run sets it from the tokenizer.
        mask_token_id: The id of the mask token. A run sets it from the tokenizer. With none, the last id serves.
        random_token_prob: In 1.0, the share of masked tokens that become a random token. They are still predicted.
        leave_unmasked_prob: In 1.0, the share of masked tokens that stay as they are. They are still predicted.
        use_pooler: Whether the encoder gives a `pooler_output`, for converted models that have one.
        reads_pairs: Whether a classifier was trained on pairs of texts, if that is known. `predict` and `evaluate`
            then refuse the other kind.
    """

    model_type = "d2v-text"
    modality = "text"
    code_module = "modeling_text"
    auto_models = {
        "AutoModel": "D2VTextModel",
        "AutoModelForPreTraining": "D2VTextForPreTraining",
        "AutoModelForSequenceClassification": "D2VTextForSequenceClassification",
    }
    encoder_fields = (
        *D2VConfig.encoder_fields,
        "vocab_size", "max_position_embeddings", "position_offset", "type_vocab_size", "pad_token_id", "bos_token_id",
        "eos_token_id", "mask_token_id",
    )  # fmt: skip

    vocab_size: int = 50_265
    max_position_embeddings: int = 514
    position_offset: int = 2
    type_vocab_size: int | None = None
    pad_token_id: int = 1
    bos_token_id: int | None = 0
    eos_token_id: int | None = 2
    mask_token_id: int | None = None
    random_token_prob: float = 0.1
    leave_unmasked_prob: float = 0.1
    use_pooler: bool = False
    reads_pairs: bool | None = None

    # Inherited fields with other defaults
    encoder_norm: bool = False  # the embedding has its own
    layerdrop: float = 0.0
    mask_type: Literal["span", "block", "rectangle", "token"] = "token"
    mask_prob: float = 0.15
    mask_length: int = 1
    projection_sizes: list[int] = field(default_factory=lambda: [1536])
    average_top_k_layers: int = 10
    target_layer_norms: list[Norm] = field(default_factory=lambda: ["layer"])
    loss_beta: float = 4.0
    loss_scale: float | None = 1.0
    ema_anneal_end_step: int = 100_000
    teacher_shares: list[str] = field(default_factory=lambda: ["frontend"])

    def check_fields(self) -> None:
        super().check_fields()
        if not 1 <= self.position_offset < self.max_position_embeddings:
            raise ValueError("position_offset must be from 1 to below max_position_embeddings")
        if max(self.pad_token_id, self.mask_id) >= self.vocab_size:
            raise ValueError("pad_token_id and mask_token_id must be below vocab_size")
        if self.random_token_prob + self.leave_unmasked_prob > 1:
            raise ValueError("random_token_prob and leave_unmasked_prob must add up to 1 at most")
        if self.num_class_tokens:
            raise ValueError("text has a first token of its own, and no num_class_tokens")

    @property
    def mask_id(self) -> int:
        """`mask_token_id`, or else the last id."""
        return self.vocab_size - 1 if self.mask_token_id is None else self.mask_token_id

    @property
    def max_tokens(self) -> int:
        """The most tokens that the model has positions for."""
        return self.max_position_embeddings - self.position_offset
