"""The public audio models."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init
from transformers.modeling_outputs import BaseModelOutput, CausalLMOutput
from transformers.utils import can_return_tuple, logging

from .audio_frontend import AudioFrontend
from .base import D2VPreTrainedModel
from .configuration import D2VAudioConfig
from .kernels import Dropout, Linear
from .masking import draw_masks, draw_seeds, span_mask
from .positions import Alibi, ConvStack
from .pretraining import D2VForPreTraining, D2VPreTrainingOutput
from .transformer import Encoder

logger = logging.get_logger("transformers.d2v")


class D2VAudioPreTrainedModel(D2VPreTrainedModel):
    config_class = D2VAudioConfig
    main_input_name = "input_values"
    input_modalities = "audio"

    def freeze_feature_encoder(self) -> None:
        """Stops the front end's convolutions from learning."""
        self.base_model.frontend.convs.requires_grad_(False)
        self.base_model.frontend.conv_norms.requires_grad_(False)

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, AudioFrontend):
            for conv in module.convs:
                init.kaiming_normal_(conv.weight)
        elif isinstance(module, D2VAudioModel) and module.mask_token is not None:
            init.uniform_(module.mask_token)
        elif isinstance(module, D2VAudioForCTC):
            init.xavier_uniform_(module.lm_head.weight)
            init.zeros_(module.lm_head.bias)


class D2VAudioModel(D2VAudioPreTrainedModel):
    """The encoder: normalised mono audio in, one vector a frame out."""

    def __init__(self, config: D2VAudioConfig) -> None:
        super().__init__(config)
        width = config.hidden_size
        positions = ConvStack(
            width,
            width,
            config.num_conv_pos_embeddings,
            config.conv_pos_kernel_size,
            config.num_conv_pos_embedding_groups,
        )
        self.frontend = AudioFrontend(config)
        self.dropout = Dropout(config.feat_proj_dropout)
        self.mask_token = None if config.drop_masked_tokens else nn.Parameter(torch.empty(width))
        self.encoder = Encoder(config, positions, Alibi(config.num_attention_heads) if config.use_alibi else None)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_values: Tensor,
        attention_mask: Tensor | None = None,
        output_hidden_states: bool | None = None,
        mask_seeds: Tensor | None = None,
    ) -> BaseModelOutput:
        """In training mode, times and channels are masked as the config says; `mask_seeds` fixes each row's masks."""
        x, valid = self.frontend(input_values, attention_mask)
        if self.training:
            x = self._augment(self.dropout(x), valid, mask_seeds)
        wanted = self.config.output_hidden_states if output_hidden_states is None else output_hidden_states
        encoded = self.encoder(x, valid, output_hidden_states=wanted)
        return BaseModelOutput(last_hidden_state=encoded.output, hidden_states=tuple(encoded.hidden_states) or None)

    def _augment(self, x: Tensor, valid: Tensor | None, mask_seeds: Tensor | None) -> Tensor:
        config, (batch, length, width) = self.config, x.shape
        seeds = draw_seeds(batch) if mask_seeds is None else mask_seeds.tolist()
        if config.mask_time_prob:
            masker = partial(span_mask, prob=config.mask_time_prob, length=config.mask_time_length)
            mask = draw_masks(masker, [length] * batch if valid is None else valid.sum(1).tolist(), length, seeds)
            fill = torch.randn_like(x) * config.mask_noise_std if self.mask_token is None else self.mask_token
            x = torch.where(mask[..., None].to(x.device), fill.to(x.dtype), x)
        elif self.mask_token is not None:
            x = x + 0 * self.mask_token.to(x.dtype)  # distributed training waits for every weight's gradient
        if config.mask_feature_prob:
            masker = partial(span_mask, prob=config.mask_feature_prob, length=config.mask_feature_length, at_least=0)
            mask = draw_masks(masker, [width] * batch, width, [seed + 1 for seed in seeds])
            x = x.masked_fill(mask[:, None].to(x.device), 0)
        return x


class D2VAudioForPreTraining(D2VAudioPreTrainedModel, D2VForPreTraining):
    """Student and teacher. Any `torch.optim` step over its parameters also moves the teacher."""

    def __init__(self, config: D2VAudioConfig) -> None:
        super().__init__(config, D2VAudioModel(config))

    @can_return_tuple
    def forward(
        self,
        input_values: Tensor,
        attention_mask: Tensor | None = None,
        bool_masked_pos: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        return_loss: bool = True,
    ) -> D2VPreTrainingOutput:
        """Draws its own masks unless given `bool_masked_pos`, `[batch * views, frames]`.

        `labels` and `return_loss` are not read. `Trainer` counts the collator's `labels` to get `num_items_in_batch`,
        and reports a validation loss for a model that has `return_loss`.
        """
        return self.pretrain(input_values, attention_mask, bool_masked_pos, num_items_in_batch)


class D2VAudioForCTC(D2VAudioPreTrainedModel):
    """The encoder and a linear head that spells. The blank is `config.pad_token_id`."""

    accepts_loss_kwargs = True

    def __init__(self, config: D2VAudioConfig) -> None:
        super().__init__(config)
        self.d2v = D2VAudioModel(config)
        self.dropout = Dropout(config.final_dropout)
        self.lm_head = Linear(config.hidden_size, config.vocab_size)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_values: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        mask_seeds: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> CausalLMOutput:
        """`labels` are padded with -100. The loss is the negative log-likelihood for each utterance."""
        # The collator's `shift_labels` is for `Trainer` to count. In the signature, it would pass for a second label.
        if unknown := [
            name
            for name, value in kwargs.items()
            if name != "shift_labels" and value is not None and value is not False
        ]:
            raise TypeError(f"D2VAudioForCTC does not take {unknown[0]}")
        encoded = self.d2v(input_values, attention_mask, output_hidden_states, mask_seeds, return_dict=True)
        logits = self.lm_head(self.dropout(encoded.last_hidden_state))
        samples = torch.full((len(logits),), input_values.shape[1]) if attention_mask is None else attention_mask.sum(1)
        frames = self.config.num_frames(samples).to(logits.device)

        loss = None
        if labels is not None:
            count = (frames > 0).sum() if num_items_in_batch is None else torch.as_tensor(num_items_in_batch)
            loss = self._summed_loss(logits, frames, labels) / count.clamp(min=1)
        if attention_mask is not None:
            # Pipelines decode the padded frames too, so those must read as blank.
            padded = torch.arange(logits.shape[1], device=logits.device) >= frames[:, None]
            spelling = torch.arange(logits.shape[2], device=logits.device) != self.config.pad_token_id
            logits = torch.where(padded[..., None], -1e4 * spelling.to(logits.dtype), logits)
        return CausalLMOutput(loss=loss, logits=logits, hidden_states=encoded.hidden_states)

    def _summed_loss(self, logits: Tensor, frames: Tensor, labels: Tensor) -> Tensor:
        if labels.numel() and (top := int(labels.max())) >= self.config.vocab_size:
            raise ValueError(f"the labels need a vocabulary of {top + 1}, but vocab_size is {self.config.vocab_size}")
        real = (labels >= 0) & (labels != self.config.pad_token_id)
        needed = real.sum(1) + (real[:, 1:] & (labels[:, 1:] == labels[:, :-1])).sum(1)
        if rows := (needed > frames).nonzero().flatten().tolist():
            logger.warning(f"Rows {rows} of this batch have fewer frames than their labels need, and add no loss.")
        log_probs = logits.float().log_softmax(-1).transpose(0, 1)
        blank = self.config.pad_token_id
        return F.ctc_loss(log_probs, labels[real], frames, real.sum(1), blank, reduction="sum", zero_infinity=True)
