"""The public recogniser with an attention decoder."""

import math
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import initialization as init
from transformers.modeling_outputs import CausalLMOutput
from transformers.utils import can_return_tuple

from .configuration_seq2seq import D2VAudioSeq2SeqConfig
from .ctc import blank_on_padding, per_utterance, refuse_unknown, summed_ctc_loss
from .joint_search import Spelling, search
from .modeling_audio import D2VAudioModel, D2VAudioPreTrainedModel
from .operations import Dropout
from .speller import Speller


class D2VAudioForSpeechSeq2Seq(D2VAudioPreTrainedModel):
    """Any audio encoder with an LSTM speller and, unless `config.ctc_weight` is 0, a CTC head beside it."""

    config_class = D2VAudioSeq2SeqConfig

    def __init__(self, config: D2VAudioSeq2SeqConfig) -> None:
        super().__init__(config)
        self.d2v = D2VAudioModel(config)
        self.dropout = Dropout(config.final_dropout)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size) if config.ctc_weight else None
        self.speller = Speller(config)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, nn.Embedding):
            init.normal_(module.weight)
        elif isinstance(module, Speller) and not self.config.ctc_weight:
            # The first location channel begins as a pull to the few frames after the last look. Without it, a speller
            # that has no CTC loss beside it learns its transcripts by heart before it learns where to listen.
            filters, location = (layer.weight.detach().clone() for layer in (module.location_filters, module.location))
            filters[0] = 0
            filters[0, max(0, module.kernel // 2 - 4) : module.kernel // 2 + 1] = 2
            init.xavier_uniform_(module.energy.weight)
            location[:, 0] = module.energy.weight.detach()[0].sign() / 4
            init.copy_(module.location_filters.weight, filters)
            init.copy_(module.location.weight, location)

    @can_return_tuple
    def forward(
        self,
        input_values: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        num_beams: int | None = None,
        mask_seeds: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> CausalLMOutput:
        """The logits, and with `labels` the joint negative log-likelihood for each utterance.

        In training, `logits` are the speller's. In evaluation they hold the decoded transcript in CTC's form, each
        character at the frame that it attended to, so that pipelines and metrics read this model as they do a CTC one.

        Args:
            input_values: `[batch, samples]` of mono audio at `config.sampling_rate`, from the feature extractor.
            attention_mask: `[batch, samples]`, 1 on audio and 0 on padding, which must be on the right.
            labels: `[batch, characters]` ids, padded with -100.
            num_beams: The width of the search in evaluation. By default `config.beam_width`.
            mask_seeds: `[batch]` integers that fix each row's masks in training. By default they are drawn.
            num_items_in_batch: The utterances of the whole optimizer step, if this batch is a part of it.
        """
        refuse_unknown(self, kwargs)
        frames, counts = self._encode(input_values, attention_mask, mask_seeds)
        loss = logits = None
        if labels is not None:
            total, logits = self._summed_loss(frames, counts, labels)
            loss = per_utterance(total, counts, num_items_in_batch)
        if logits is None or not self.training:
            logits = self._as_ctc(self._beam_search(frames, counts, num_beams), frames, counts)
        return CausalLMOutput(loss=loss, logits=logits)

    def generate(
        self, input_values: Tensor, attention_mask: Tensor | None = None, num_beams: int | None = None
    ) -> Tensor:
        """The ids of each transcript, padded with the blank. Decode them with `group_tokens=False`."""
        with torch.no_grad():
            spellings = self._beam_search(*self._encode(input_values, attention_mask), num_beams)
        rows = [torch.tensor(spelling.labels, dtype=torch.long, device=input_values.device) for spelling in spellings]
        return pad_sequence(rows, batch_first=True, padding_value=self.config.pad_token_id)

    def _encode(
        self, audio: Tensor, attention_mask: Tensor | None, seeds: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        tokens = self.d2v(
            audio, attention_mask, mask_seeds=seeds, skip_padding=True, return_dict=True
        ).last_hidden_state
        return self.dropout(self.frames(tokens)), self.count_frames(audio, attention_mask)

    def _summed_loss(self, frames: Tensor, counts: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        config, stride = self.config, self.config.pyramid_stride
        blank, real = config.pad_token_id, (labels >= 0) & (labels != config.pad_token_id)
        written = F.pad(labels.where(real, blank), (1, 1), value=blank)
        ended = (torch.arange(written.shape[1] - 1, device=labels.device) > real.sum(1, keepdim=True)) | (counts == 0)[
            :, None
        ]
        valid = torch.arange(0, frames.shape[1], stride, device=frames.device) < counts[:, None]
        logits = self.speller(written[:, :-1], frames[:, ::stride], valid)
        targets = written[:, 1:].masked_fill(ended, -100)
        total = F.cross_entropy(logits.float().mT, targets, reduction="sum", label_smoothing=config.label_smoothing)
        if self.lm_head is not None:
            total = total.lerp(summed_ctc_loss(config, self.lm_head(frames), counts, labels), config.ctc_weight)
        return total, logits

    @torch.no_grad()
    def _beam_search(self, frames: Tensor, counts: Tensor, num_beams: int | None) -> list[Spelling]:
        config, best = self.config, []
        for clip, count in zip(frames, counts.tolist(), strict=True):
            clip, weight = clip[: max(1, count)], config.ctc_weight
            ctc = self.lm_head(clip).float().log_softmax(-1) if self.lm_head and weight else None
            # Nobody speaks 40 characters a second, so a speller that loops is stopped there.
            limit = min(count, math.ceil(40 * count * config.inputs_to_logits_ratio / config.sampling_rate))
            memory, width = clip[:: config.pyramid_stride], num_beams or config.beam_width
            best.append(search(self.speller, memory, ctc, weight, width, config.pad_token_id, limit)[0])
        return best

    def _as_ctc(self, spellings: list[Spelling], frames: Tensor, counts: Tensor) -> Tensor:
        config, size = self.config, self.config.vocab_size
        labels, chances = torch.full(frames.shape[:2], config.pad_token_id), torch.ones(frames.shape[:2])
        for row, (spelling, count) in enumerate(zip(spellings, counts.tolist(), strict=True)):
            # In order, and with room for a blank between equal characters. `offsets` are their earliest frames.
            offsets = (
                torch.tensor([0, *(1 + (a == b) for a, b in pairwise(spelling.labels))][: len(spelling.labels)])
                .long()
                .cumsum(0)
            )
            if fitting := int((offsets < count).sum()):
                offsets, peaks = offsets[:fitting], torch.tensor(spelling.frames[:fitting]) * config.pyramid_stride
                places = offsets + (peaks - offsets).cummax(0).values.clamp(0, count - 1 - int(offsets[-1]))
                labels[row, places] = torch.tensor(spelling.labels[:fitting])
                chances[row, places] = torch.tensor(spelling.probabilities[:fitting])
        chances = chances.clamp(1.5 / size, 1 - 1e-6)[..., None]
        logits = torch.where(F.one_hot(labels, size).bool(), chances, (1 - chances) / (size - 1)).log()
        return blank_on_padding(config, logits.to(frames.device), counts)
