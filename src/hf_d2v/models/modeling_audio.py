"""The public audio models."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init
from transformers.modeling_outputs import BaseModelOutput, CausalLMOutput
from transformers.utils import ModelOutput, can_return_tuple

from .audio_frontend import AudioFrontend, CnnFrontend, PatchFrontend
from .base import D2VEncoderModel, D2VPreTrainedModel
from .classification import classification_loss
from .configuration_audio import D2VAudioConfig
from .ctc import blank_on_padding, per_utterance, refuse_unknown, summed_ctc_loss
from .masking import seeded_span_masks
from .operations import Dropout, noise
from .pooling import pool_frames, pool_windows, window_starts
from .positions import Alibi, ConvStack, Sinusoids
from .pretraining import D2VForPreTraining, D2VPreTrainingOutput, TokenCounts
from .recurrent import RecurrentEncoder
from .transformer import Encoder

WINDOWS_AT_ONCE = 8  # of a long clip that is being classified


class D2VAudioPreTrainedModel(D2VPreTrainedModel):
    config_class = D2VAudioConfig
    main_input_name = "input_values"
    input_modalities = "audio"

    def freeze_feature_encoder(self) -> None:
        """Stops the front end's convolutions, if it has any, from learning."""
        for name, weight in self.base_model.frontend.named_parameters():
            if name.startswith("conv"):
                weight.requires_grad = False

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, AudioFrontend):
            for conv in module.convs:
                init.kaiming_normal_(conv.weight)
        elif isinstance(module, PatchFrontend):
            init.xavier_uniform_(module.projection.weight)
        elif isinstance(module, D2VAudioModel) and module.mask_token is not None:
            init.uniform_(module.mask_token)
        elif isinstance(module, D2VAudioForCTC):
            init.xavier_uniform_(module.lm_head.weight)
            init.zeros_(module.lm_head.bias)
        elif isinstance(module, D2VAudioForSequenceClassification):
            self._init_linear(*filter(None, [module.classifier, module.attention]))
            if module.layer_weights is not None:
                init.zeros_(module.layer_weights)

    def count_frames(self, audio: Tensor, attention_mask: Tensor | None) -> Tensor:
        return self.config.num_frames(_lengths(audio, attention_mask))

    def frames(self, tokens: Tensor) -> Tensor:
        """One vector for each step in time: the patches of a step are averaged, and the class token is left out."""
        tokens = tokens[:, self.config.num_class_tokens :]
        return tokens.unflatten(1, (-1, self.config.columns())).mean(2) if self.config.is_grid else tokens


class D2VAudioModel(D2VAudioPreTrainedModel, D2VEncoderModel):
    """The encoder: mono audio in, one vector out for each frame, or for the class token and each patch."""

    def __init__(self, config: D2VAudioConfig) -> None:
        parts: tuple[nn.Module, nn.Module]
        if not config.is_transformer:
            parts = CnnFrontend(config), RecurrentEncoder(config)
        elif config.is_grid:
            parts = PatchFrontend(config), Encoder(config, Sinusoids(config))
        else:
            shape = config.num_conv_pos_embeddings, config.conv_pos_kernel_size, config.num_conv_pos_embedding_groups
            positions = ConvStack(config.hidden_size, config.hidden_size, *shape, norm=config.conv_pos_norm)
            alibi = Alibi(config.num_attention_heads, config.num_class_tokens) if config.use_alibi else None
            parts = AudioFrontend(config), Encoder(config, positions, alibi)
        super().__init__(config, parts[0], parts[1], mask_token=config.is_transformer and not config.drop_masked_tokens)

    @can_return_tuple
    def forward(
        self,
        input_values: Tensor,
        attention_mask: Tensor | None = None,
        output_hidden_states: bool | None = None,
        mask_seeds: Tensor | None = None,
        skip_padding: bool = False,
    ) -> BaseModelOutput:
        """Encodes audio. In training mode, times and channels are masked as the config says.

        Args:
            input_values: `[batch, samples]` of mono audio at `config.sampling_rate`, from the feature extractor.
            attention_mask: `[batch, samples]`, 1 on audio and 0 on padding, which must be on the right.
            output_hidden_states: Whether to return the first block's input and each block's output too.
            mask_seeds: `[batch]` integers that fix each row's masks in training. By default they are drawn.
            skip_padding: Whether the outputs at padded positions may be anything, which saves their cost.
        """
        augment = partial(self._augment, mask_seeds) if self.training else None
        if self.config.reads_plane:  # as in SpecAugment, the masks fall on the spectrogram
            x, valid = self.frontend(input_values, attention_mask, augment)
            x = self.dropout(x)
        else:
            x, valid = self.frontend(input_values, attention_mask, skip_padding)
            x = augment(self.dropout(x), valid) if augment else x
        encoded = self.encode(x, valid, output_hidden_states, skip_padding)
        return BaseModelOutput(last_hidden_state=encoded.output, hidden_states=tuple(encoded.hidden_states) or None)

    def _augment(self, mask_seeds: Tensor | None, x: Tensor, valid: Tensor | None) -> Tensor:
        config, (batch, length, width) = self.config, x.shape
        seeds = torch.randint(2**62, [batch], device=x.device) if mask_seeds is None else mask_seeds.to(x.device)
        if config.mask_time_prob:
            sizes = torch.full_like(seeds, length) if valid is None else valid.sum(1)
            mask = seeded_span_masks(sizes, length, seeds, config.mask_time_prob, config.mask_time_length, at_least=1)
            noisy = self.mask_token is None or config.reads_plane
            fill: Any = noise(x, x.shape, config.mask_noise_std) if noisy else self.mask_token
            x = torch.where(mask[..., None], fill.to(x.dtype), x)
        if config.mask_feature_prob:
            sizes, prob = torch.full_like(seeds, width), config.mask_feature_prob
            mask = seeded_span_masks(sizes, width, ~seeds, prob, config.mask_feature_length, at_least=0)
            x = x.masked_fill(mask[:, None], 0)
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
        token_counts: TokenCounts | None = None,
    ) -> D2VPreTrainingOutput:
        """The loss of the student's predictions of the teacher's targets, as a mean over the masked positions.

        Args:
            input_values: `[batch, samples]` of mono audio at `config.sampling_rate`, from the feature extractor.
            attention_mask: `[batch, samples]`, 1 on audio and 0 on padding, which must be on the right.
            bool_masked_pos: `[batch * views, tokens]`, true where masked, with the views of an example adjacent.
                By default the model draws its own.
            labels: Not read. `Trainer` counts the masked positions in it.
            num_items_in_batch: The masked positions of the whole optimizer step, if this batch is a part of it.
            return_loss: Not read. It tells `Trainer` that there is a validation loss.
            token_counts: What the model would otherwise wait for a GPU to count.
        """
        return self.pretrain(input_values, attention_mask, bool_masked_pos, num_items_in_batch, token_counts)


class D2VAudioForCTC(D2VAudioPreTrainedModel):
    """The encoder and a linear head that spells. The blank is `config.pad_token_id`."""

    def __init__(self, config: D2VAudioConfig) -> None:
        super().__init__(config)
        self.d2v = D2VAudioModel(config)
        self.dropout = Dropout(config.final_dropout)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size)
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
        """The logits of each frame, and with `labels` the negative log-likelihood for each utterance.

        Args:
            input_values: `[batch, samples]` of mono audio at `config.sampling_rate`, from the feature extractor.
            attention_mask: `[batch, samples]`, 1 on audio and 0 on padding, which must be on the right.
            labels: `[batch, characters]` ids, padded with -100.
            output_hidden_states: Whether to return the first block's input and each block's output too.
            mask_seeds: `[batch]` integers that fix each row's masks in training. By default they are drawn.
            num_items_in_batch: The utterances of the whole optimizer step, if this batch is a part of it.
        """
        refuse_unknown(self, kwargs)
        encoded = self.d2v(
            input_values, attention_mask, output_hidden_states, mask_seeds, skip_padding=True, return_dict=True
        )
        logits = self.lm_head(self.dropout(self.frames(encoded.last_hidden_state)))
        frames = self.count_frames(input_values, attention_mask)
        loss = None
        if labels is not None:
            loss = per_utterance(summed_ctc_loss(self.config, logits, frames, labels), frames, num_items_in_batch)
        if attention_mask is not None:
            logits = blank_on_padding(self.config, logits, frames)
        return CausalLMOutput(loss=loss, logits=logits, hidden_states=encoded.hidden_states)


@dataclass
class D2VAudioClassifierOutput(ModelOutput):
    """`frame_logits`, given on request, are `[batch, frames, labels]`: the scores before they are pooled."""

    loss: Tensor | None = None
    logits: Tensor | None = None
    frame_logits: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None


class D2VAudioForSequenceClassification(D2VAudioPreTrainedModel):
    """One class, any number of tags, or numbers for each clip, by `config.problem_type`."""

    def __init__(self, config: D2VAudioConfig) -> None:
        super().__init__(config)
        width, inner = config.hidden_size, config.classifier_proj_size
        self.d2v = D2VAudioModel(config)
        layers = config.num_hidden_layers + 1
        self.layer_weights = nn.Parameter(torch.empty(layers)) if config.use_weighted_layer_sum else None
        self.classifier_norm = nn.LayerNorm(width) if config.pooling == "cls" else nn.Identity()
        self.dropout = Dropout(config.final_dropout)
        self.projector = nn.Linear(width, inner) if inner else nn.Identity()
        self.classifier = nn.Linear(inner or width, config.num_labels)
        self.attention = nn.Linear(inner or width, config.num_labels) if config.pooling == "attention" else None
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_values: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        output_frame_logits: bool = False,
        mask_seeds: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
    ) -> D2VAudioClassifierOutput:
        """The logits, and with `labels` the mean loss.

        In evaluation, the `logits` of a clip longer than `config.window_seconds` are pooled from its windows. Hidden
        states and frame logits come from one pass over the whole clip.

        Args:
            input_values: `[batch, samples]` of mono audio at `config.sampling_rate`, from the feature extractor.
            attention_mask: `[batch, samples]`, 1 on audio and 0 on padding, which must be on the right.
            labels: `[batch]` class ids, or `[batch, num_labels]` shares, tags or numbers, by `config.problem_type`.
                A label of -100 adds no loss.
            output_hidden_states: Whether to return the first block's input and each block's output too.
            output_frame_logits: Whether to return the logits of each frame too.
            mask_seeds: `[batch]` integers that fix each row's masks in training. By default they are drawn.
            num_items_in_batch: The label entries of the whole optimizer step, if this batch is a part of it.
        """
        config, lengths = self.config, _lengths(input_values, attention_mask)
        states = config.output_hidden_states if output_hidden_states is None else output_hidden_states
        may_cut = config.window_seconds and not self.training and not torch.compiler.is_exporting()
        in_windows = may_cut and lengths.max() > config.window_samples
        frame_logits = hidden_states = None
        if states or output_frame_logits or not in_windows:
            logits, frame_logits, hidden_states = self._classify(input_values, attention_mask, states, mask_seeds)
        if in_windows:
            clips = zip(input_values, lengths.tolist(), strict=True)
            logits = torch.stack([self._classify_in_windows(clip[:length]) for clip, length in clips])
        loss = classification_loss(config, logits, labels, num_items_in_batch)
        return D2VAudioClassifierOutput(loss, logits, frame_logits if output_frame_logits else None, hidden_states)

    def _classify(
        self, audio: Tensor, attention_mask: Tensor | None, states: bool = False, mask_seeds: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Any]:
        config = self.config
        all_layers = states or self.layer_weights is not None
        encoded = self.d2v(audio, attention_mask, all_layers, mask_seeds, skip_padding=True, return_dict=True)
        tokens = encoded.last_hidden_state
        if self.layer_weights is not None:
            weighted = torch.stack(encoded.hidden_states) * self.layer_weights.softmax(0)[:, None, None, None]
            tokens = weighted.sum(0) + 0 * tokens  # a final norm is in no layer, and distributed training waits for it
        frames = self.frames(tokens)
        x = self.projector(self.dropout(self.classifier_norm(tokens[:, :1] if config.pooling == "cls" else frames)))
        frame_logits, valid = self.classifier(x).float().expand(-1, frames.shape[1], -1), None
        if attention_mask is not None:
            valid = torch.arange(frames.shape[1], device=x.device) < config.num_frames(attention_mask.sum(1))[:, None]
        logits = pool_frames(config.pooling, frame_logits, self.attention(x) if self.attention else None, valid)
        return logits, frame_logits, encoded.hidden_states if states else None

    def _classify_in_windows(self, clip: Tensor) -> Tensor:
        size = self.config.window_samples
        starts, logits = window_starts(len(clip), size), []
        for first in range(0, len(starts), WINDOWS_AT_ONCE):
            windows = torch.stack([clip[start : start + size] for start in starts[first : first + WINDOWS_AT_ONCE]])
            if self.config.do_normalize and len(starts) > 1:  # each by itself, as in training
                windows = F.layer_norm(windows, windows.shape[1:], eps=1e-7)
            logits.append(self._classify(windows, None)[0])
        return pool_windows(self.config, torch.cat(logits), [min(start + size, len(clip)) for start in starts])


def _lengths(audio: Tensor, attention_mask: Tensor | None) -> Tensor:
    whole = torch.full(audio.shape[:1], audio.shape[1], device=audio.device)
    return whole if attention_mask is None else attention_mask.sum(1)
