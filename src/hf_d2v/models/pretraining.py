"""The data2vec step, for any modality: the student predicts the teacher's view of what was masked."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

from .base import D2VPreTrainedModel
from .configuration import D2VConfig
from .kernels import Dropout, Linear
from .masking import Selection, draw_masks, draw_seeds, pretraining_masker
from .objective import make_targets, summed_loss
from .positions import ConvStack
from .teacher import Teacher


@dataclass
class D2VPreTrainingOutput(ModelOutput):
    """`predictions` and `targets` have one row for each masked position, in row-major order."""

    loss: Tensor | None = None
    predictions: Tensor | None = None
    targets: Tensor | None = None


class PredictionHead(nn.Module):
    """From the student's output to predictions: 2.0's convolutional decoder if there is one, then a projection."""

    def __init__(self, config: D2VConfig) -> None:
        super().__init__()
        self.noise_std = config.mask_noise_std
        self.dropout = Dropout(config.decoder_dropout if config.decoder_layers else 0.0)
        self.decoder = ConvStack(
            config.hidden_size,
            config.decoder_size,
            config.decoder_layers,
            config.decoder_kernel,
            config.decoder_groups,
            config.decoder_residual,
        )
        first = config.decoder_size if config.decoder_layers else config.hidden_size
        widths = pairwise([first, *config.projection_sizes, config.hidden_size])
        self.projection = nn.Sequential(*[part for pair in widths for part in (Linear(*pair), nn.GELU())][:-1])

    def forward(self, x: Tensor, valid: Tensor | None, kept: Selection | None, masked: Tensor, length: int) -> Tensor:
        """`masked` holds the places to predict, counted through the flattened batch."""
        x = self.dropout(x)
        if kept is not None:
            noise = x.new_zeros(len(x), length, x.shape[-1])
            x = kept.scatter(x, noise.normal_(std=self.noise_std) if self.noise_std else noise)
        return self.projection(self.decoder(x, valid).flatten(0, 1).index_select(0, masked))


class D2VForPreTraining(D2VPreTrainedModel):
    """A student (`d2v`, with a `frontend`, an `encoder` and a `mask_token`), its predictor and its teacher."""

    _keep_in_fp32_modules_strict = ["teacher.encoder", "teacher.frontend"]
    accepts_loss_kwargs = True

    def __init__(self, config: D2VConfig, student: D2VPreTrainedModel) -> None:
        super().__init__(config)
        self.d2v = student
        self.predictor = PredictionHead(config)
        self.teacher = Teacher(config, student)
        self.post_init()
        self.teacher.copy_from(student)

    @classmethod
    def from_pretrained(cls, *args: Any, output_loading_info: bool = False, **kwargs: Any) -> Any:
        model, info = super().from_pretrained(*args, output_loading_info=True, **kwargs)
        model.teacher.requires_grad_(False)
        if any(key.startswith("teacher.") for key in info["missing_keys"]):
            model.teacher.copy_from(model.d2v)
        return (model, info) if output_loading_info else model

    def train(self, mode: bool = True) -> Self:
        # `DataParallel` runs `forward` on throwaway replicas, so the original must sign up here.
        if mode:
            self.teacher.follow(self.d2v)
        return super().train(mode)

    def update_teacher(self) -> None:
        """Moves the teacher one step. Needed only with an engine whose optimizer does not hold the model's weights."""
        self.teacher.update(self.d2v)

    @torch.no_grad()
    def compute_targets(
        self, inputs: Tensor, attention_mask: Tensor | None = None, tokens: tuple[Tensor, Tensor | None] | None = None
    ) -> Tensor:
        """`[batch, time, width]` from the whole, unmasked input. `tokens` is the student's front end output for it."""
        if self.teacher.frontend is not None:
            tokens = self.teacher.frontend(inputs, attention_mask)
        x, valid = tokens or self.d2v.frontend(inputs, attention_mask)
        if not torch.is_autocast_enabled(x.device.type):
            x = x.to(self.teacher.encoder.norm.weight.dtype)
        features = self.teacher.encoder(x, valid, top_features=self.config.average_top_k_layers).features
        return make_targets(self.config, features, valid)

    def pretrain(
        self, inputs: Tensor, attention_mask: Tensor | None, mask: Tensor | None, num_items: Tensor | int | None
    ) -> D2VPreTrainingOutput:
        """`num_items` counts the masked positions of the whole optimizer step, if this batch is only a part of it."""
        if torch.is_grad_enabled():
            self.teacher.follow(self.d2v)
            self.teacher.check_following(self.d2v)
        x, valid = tokens = self.d2v.frontend(inputs, attention_mask)
        targets = self.compute_targets(inputs, attention_mask, tokens)

        batch, length = x.shape[:2]
        mask = self._checked_mask(mask, valid, batch, length).to(x.device)
        views = len(mask) // batch
        x = self.d2v.dropout(x).repeat_interleave(views, dim=0)
        if valid is not None:
            valid = valid.repeat_interleave(views, dim=0)
            mask = mask & valid
        kept = None
        if self.config.drop_masked_tokens:
            kept = Selection.of(~mask if valid is None else valid & ~mask)
        x = torch.where(mask[..., None], 0.0 if kept else self.d2v.mask_token.to(x.dtype), x)

        rows, places = mask.nonzero(as_tuple=True)
        output = self.d2v.encoder(x, valid, kept).output
        predictions = self.predictor(output, valid, kept, rows * length + places, length)
        targets = targets[rows // views, places]
        count = torch.as_tensor(len(rows) if num_items is None else num_items).clamp(min=1)
        return D2VPreTrainingOutput(summed_loss(self.config, predictions, targets) / count, predictions, targets)

    def _checked_mask(self, mask: Tensor | None, valid: Tensor | None, batch: int, length: int) -> Tensor:
        if mask is None:
            sizes = [length] * batch if valid is None else valid.sum(1).tolist()
            return draw_masks(pretraining_masker(self.config), sizes, length, draw_seeds(batch))
        if mask.ndim != 2 or len(mask) % batch or mask.shape[1] != length:
            raise ValueError(f"bool_masked_pos must be [{batch} * views, {length}], not {list(mask.shape)}")
        if getattr(self, "_is_replica", False) and len(mask) != batch * self.config.num_views:
            raise ValueError("DataParallel parted clips from their masks; launch with torchrun, or drop the last batch")
        return mask.bool()
