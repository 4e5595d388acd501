"""The settings of a text model. The defaults are the 1.0 paper's Base, with RoBERTa's vocabulary."""

from dataclasses import field
from typing import Literal

from .configuration import D2VConfig, Norm


class D2VTextConfig(D2VConfig):
    """`docs/configuration.md` describes each field."""

    model_type = "d2v-text"
    modality, code_module = "text", "modeling_text"
    auto_models = {
        "AutoModel": "D2VTextModel",
        "AutoModelForPreTraining": "D2VTextForPreTraining",
        "AutoModelForSequenceClassification": "D2VTextForSequenceClassification",
    }
    encoder_fields = (
        *D2VConfig.encoder_fields,
        *("vocab_size", "max_position_embeddings", "position_offset", "type_vocab_size"),
        *("pad_token_id", "bos_token_id", "eos_token_id", "mask_token_id"),
    )

    vocab_size: int = 50_265
    max_position_embeddings: int = 514
    position_offset: int = 2  # the row of the first token. Padding takes the one before
    type_vocab_size: int | None = None
    pad_token_id: int = 1
    bos_token_id: int | None = 0
    eos_token_id: int | None = 2
    mask_token_id: int | None = None  # None: the last id
    # Of the masked tokens, these shares become a random token or stay as they are, and are still predicted.
    random_token_prob: float = 0.1
    leave_unmasked_prob: float = 0.1
    use_pooler: bool = False
    reads_pairs: bool | None = None  # of a classifier; None if that is not known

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

    def rules(self) -> dict[str, bool]:
        return super().rules() | {
            "position_offset must be from 1 to below max_position_embeddings": (
                1 <= self.position_offset < self.max_position_embeddings
            ),
            "pad_token_id and mask_token_id must be below vocab_size": (
                max(self.pad_token_id, self.mask_id) < self.vocab_size
            ),
            "random_token_prob and leave_unmasked_prob must add up to 1 at most": (
                self.random_token_prob + self.leave_unmasked_prob <= 1
            ),
            "text has a first token of its own, and no num_class_tokens": not self.num_class_tokens,
        }

    @property
    def mask_id(self) -> int:
        return self.vocab_size - 1 if self.mask_token_id is None else self.mask_token_id

    @property
    def max_tokens(self) -> int:
        return self.max_position_embeddings - self.position_offset
