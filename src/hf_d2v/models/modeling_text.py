"""The public text models."""

from torch import Tensor, nn
from transformers import initialization as init
from transformers.modeling_outputs import BaseModelOutputWithPooling, SequenceClassifierOutput
from transformers.utils import can_return_tuple

from .base import D2VEncoderModel, D2VPreTrainedModel
from .classification import classification_loss
from .configuration_text import D2VTextConfig
from .masking import draw_seeds
from .operations import Dropout
from .pretraining import D2VForPreTraining, D2VPreTrainingOutput, TokenCounts
from .text_frontend import TextFrontend, corrupt
from .transformer import Encoder


class D2VTextPreTrainedModel(D2VPreTrainedModel):
    config_class = D2VTextConfig
    main_input_name = "input_ids"
    input_modalities = "text"

    def get_input_embeddings(self) -> nn.Embedding:
        return self.base_model.frontend.tokens

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        self.base_model.frontend.tokens = value

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, nn.Linear):
            self._init_linear(module)
        elif isinstance(module, nn.Embedding):
            table = module.weight.new_empty(module.weight.shape).normal_(std=self.config.initializer_range)
            if module.padding_idx is not None:
                table[module.padding_idx] = 0
            init.copy_(module.weight, table)


class D2VTextModel(D2VTextPreTrainedModel, D2VEncoderModel):
    """The encoder: one vector for each token."""

    def __init__(self, config: D2VTextConfig) -> None:
        super().__init__(config, TextFrontend(config), Encoder(config), mask_token=False)
        self.pooler = nn.Linear(config.hidden_size, config.hidden_size) if config.use_pooler else None
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        output_hidden_states: bool | None = None,
        skip_padding: bool = False,
    ) -> BaseModelOutputWithPooling:
        """Encodes text.

        Args:
            input_ids: `[batch, tokens]`, from the tokenizer.
            attention_mask: `[batch, tokens]`, 1 on text and 0 on padding.
            token_type_ids: `[batch, tokens]`: which text of a pair each token is in, if the model has such types.
            output_hidden_states: Whether to return the first block's input and each block's output too.
            skip_padding: Whether the outputs at padded positions may be anything, which saves their cost.
        """
        x, valid = self.frontend(input_ids, attention_mask, token_type_ids)
        encoded = self.encode(self.dropout(x), valid, output_hidden_states, skip_padding)
        pooled = self.pooler(encoded.output[:, 0]).tanh() if self.pooler else None
        return BaseModelOutputWithPooling(encoded.output, pooled, tuple(encoded.hidden_states) or None)


class D2VTextForPreTraining(D2VTextPreTrainedModel, D2VForPreTraining):
    """Student and teacher. Any `torch.optim` step over its parameters also moves the teacher."""

    def __init__(self, config: D2VTextConfig) -> None:
        config = config.with_values(use_pooler=False)
        super().__init__(config, D2VTextModel(config))

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        bool_masked_pos: Tensor | None = None,
        corrupted_ids: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        return_loss: bool = True,
        token_counts: TokenCounts | None = None,
    ) -> D2VPreTrainingOutput:
        """The loss of the student's predictions of the teacher's targets, as a mean over the masked positions.

        Args:
            input_ids: `[batch, tokens]`, from the tokenizer: the whole text, with nothing masked.
            attention_mask: `[batch, tokens]`, 1 on text and 0 on padding.
            bool_masked_pos: `[batch * views, tokens]`, true where masked, with the views of an example adjacent.
                By default the model draws its own.
            corrupted_ids: What a 1.0 student reads. Given only `bool_masked_pos`, all those become the mask token.
            token_type_ids: Not read.
            labels: Not read. `Trainer` counts the masked positions in it.
            num_items_in_batch: The masked positions of the whole optimizer step, if this batch is a part of it.
            return_loss: Not read. It tells `Trainer` that there is a validation loss.
            token_counts: What the model would otherwise wait for a GPU to count.
        """
        if corrupted_ids is not None and bool_masked_pos is None:
            raise ValueError("corrupted_ids need the bool_masked_pos that they were made with")
        mask = self.masks(bool_masked_pos, attention_mask, *input_ids.shape).to(input_ids.device)
        if corrupted_ids is None and not self.config.drop_masked_tokens:
            seeds = draw_seeds(len(input_ids)) if bool_masked_pos is None else None
            corrupted_ids = corrupt(self.config, input_ids, mask, seeds)
        return self.pretrain(input_ids, attention_mask, mask, num_items_in_batch, token_counts, corrupted_ids)


class D2VTextForSequenceClassification(D2VTextPreTrainedModel):
    """RoBERTa's head on the first token, for a text or a pair of texts."""

    def __init__(self, config: D2VTextConfig) -> None:
        config = config.with_values(use_pooler=False)
        super().__init__(config)
        self.d2v = D2VTextModel(config)
        self.dropout = Dropout(config.final_dropout)
        self.projector = nn.Linear(config.hidden_size, config.hidden_size)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        num_items_in_batch: Tensor | int | None = None,
    ) -> SequenceClassifierOutput:
        """The logits, and with `labels` the mean loss.

        Args:
            input_ids: `[batch, tokens]`, from the tokenizer.
            attention_mask: `[batch, tokens]`, 1 on text and 0 on padding.
            token_type_ids: `[batch, tokens]`: which text of a pair each token is in, if the model has such types.
            labels: `[batch]` class ids, or `[batch, num_labels]` shares, tags or numbers, by `config.problem_type`.
                A label of -100 adds no loss.
            output_hidden_states: Whether to return the first block's input and each block's output too.
            num_items_in_batch: The label entries of the whole optimizer step, if this batch is a part of it.
        """
        encoded = self.d2v(
            input_ids, attention_mask, token_type_ids, output_hidden_states, skip_padding=True, return_dict=True
        )
        first = encoded.last_hidden_state[:, 0]
        if attention_mask is not None:  # some tokenizers pad on the left
            place = attention_mask.int().argmax(1)[:, None, None]
            first = encoded.last_hidden_state.gather(1, place.expand(-1, 1, first.shape[1]))[:, 0]
        logits = self.classifier(self.dropout(self.projector(self.dropout(first)).tanh()))
        loss = classification_loss(self.config, logits, labels, num_items_in_batch)
        return SequenceClassifierOutput(loss, logits, encoded.hidden_states)
