"""The data2vec step, for any modality: the student predicts the teacher's view of what was masked."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

from .base import D2VEncoderModel, D2VPreTrainedModel
from .configuration import D2VConfig
from .masking import draw_masks, draw_seeds, pretraining_masker
from .objective import make_targets, summed_loss
from .operations import Dropout, linear, noise
from .padding import Selection, time_mean
from .positions import ConvStack
from .teacher import Teacher


@dataclass
class D2VPreTrainingOutput(ModelOutput):
    """`predictions` and `targets` have one row for each masked position, in row-major order."""

    loss: Tensor | None = None
    predictions: Tensor | None = None
    targets: Tensor | None = None


class TokenCounts(NamedTuple):
    """What the model would have to wait for a GPU to count in a batch. `of` counts it while it is still on the CPU."""

    valid: int  # tokens that are not padding
    masked: int  # over all views
    most_kept: int  # the most tokens that one view leaves unmasked

    @classmethod
    def of(cls, mask: Tensor, sizes: Tensor) -> "TokenCounts":
        """From `bool_masked_pos`, and the number of tokens in each example."""
        masked = mask.sum(1)
        kept = sizes.repeat_interleave(len(mask) // len(sizes)) - masked
        return cls(*torch.stack([sizes.sum(), masked.sum(), kept.max()]).tolist())


class PredictionHead(nn.Module):
    """From the student's output to predictions: 2.0's convolutional decoder if there is one, then a projection."""

    def __init__(self, config: D2VConfig) -> None:
        super().__init__()
        self.config = config
        self.dropout = Dropout(config.decoder_dropout if config.decoder_layers else 0.0)
        self.decoder = ConvStack(
            config.hidden_size,
            config.decoder_size,
            config.decoder_layers,
            config.decoder_kernel,
            config.decoder_groups,
            config.decoder_residual,
            grid=config.is_grid,
        )
        first = config.decoder_size if config.decoder_layers else config.hidden_size
        widths = pairwise([first, *config.projection_sizes, config.hidden_size])
        self.projection: Any = nn.Sequential(*[part for pair in widths for part in (nn.Linear(*pair), nn.GELU())][:-1])

    def forward(self, x: Tensor, valid: Tensor | None, kept: Selection | None, masked: Tensor, length: int) -> Tensor:
        """`masked` holds the places to predict, counted through the flattened batch."""
        x = self.dropout(x)
        if kept is not None:
            x = kept.scatter(x, noise(x, (len(x), length, x.shape[-1]), self.config.mask_noise_std))
        x = self.decoder(x, valid, self.config.columns(length))
        return linear(self.projection, x.flatten(0, 1).index_select(0, masked))


class D2VForPreTraining(D2VPreTrainedModel):
    """A student (`d2v`), its predictor and its teacher."""

    _keep_in_fp32_modules_strict = ["teacher.encoder", "teacher.frontend"]

    def __init__(self, config: D2VConfig, student: D2VEncoderModel) -> None:
        if not config.is_transformer:
            raise ValueError("data2vec pretrains Transformers; a crnn is trained from scratch, with a head")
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
        self,
        inputs: Tensor,
        attention_mask: Tensor | None = None,
        tokens: tuple[Tensor, Tensor | None] | None = None,
    ) -> Tensor:
        """`[batch, time, width]` from the whole, unmasked input. `tokens` is the student's front end output for it."""
        if self.teacher.frontend is not None:
            tokens = self.teacher.frontend(inputs, attention_mask)
        x, valid = tokens or self.d2v.frontend(inputs, attention_mask)
        config, encoder = self.config, self.teacher.encoder
        if not torch.is_autocast_enabled(x.device.type):
            x = x.to(encoder.dtype)
        top, window = config.average_top_k_layers, config.teacher_window
        encoded = encoder(x, valid, top_features=top, window=window)
        return make_targets(config, encoded.features, valid)

    def pretrain(
        self,
        inputs: Tensor,
        attention_mask: Tensor | None,
        mask: Tensor | None,
        num_items: Tensor | int | None,
        counts: TokenCounts | None,
        corrupted: Tensor | None = None,
    ) -> D2VPreTrainingOutput:
        """What each modality's `forward` does, which describes the arguments.

        `corrupted` are inputs for the student that hide the masked tokens already.
        """
        config, student = self.config, self.d2v
        if torch.is_grad_enabled():
            self.teacher.follow(student)
            self.teacher.check_following(student)
        x, valid = tokens = student.frontend(inputs, attention_mask)
        batch, length = x.shape[:2]
        mask = self.masks(mask, valid, batch, length).to(x.device)
        views = len(mask) // batch
        viewed = None if valid is None else valid.repeat_interleave(views, dim=0)
        mask = mask if viewed is None else mask & viewed
        if counts is None:
            sizes = torch.full([batch], length, device=x.device) if valid is None else valid.sum(1)
            counts = TokenCounts.of(mask, sizes)
        targets = self.compute_targets(inputs, attention_mask, tokens)

        kept = None
        if config.drop_masked_tokens:
            kept = Selection.of(~mask if viewed is None else viewed & ~mask, counts.most_kept)
        if corrupted is None:
            fill = 0.0 if student.mask_token is None else student.mask_token.to(x.dtype)
            x = torch.where(mask.view(batch, views, length, 1), fill, student.dropout(x)[:, None]).flatten(0, 1)
        else:
            x = student.dropout(student.frontend(corrupted, None)[0])

        rows, places = mask.nonzero_static(size=counts.masked).unbind(1)
        output = student.encoder(x, viewed, kept).output
        extra = config.num_class_tokens
        predictions = self.predictor(output[:, extra:], viewed, kept, rows * length + places, length)
        wanted = targets[rows // views, places]
        loss = summed_loss(config, predictions, wanted)
        if config.cls_loss_weight:
            # Weighing a view by its masked tokens makes this a mean over views, however the step is split.
            summary = time_mean(targets, valid)[:, 0].repeat_interleave(views, dim=0)
            loss = loss + config.cls_loss_weight * summed_loss(config, output[:, :extra].mean(1), summary, mask.sum(1))
        count = torch.as_tensor(len(rows) if num_items is None else num_items).clamp(min=1)
        return D2VPreTrainingOutput(loss / count, predictions, wanted)

    def masks(self, given: Tensor | None, valid: Tensor | None, batch: int, length: int) -> Tensor:
        if given is None:
            sizes = [length] * batch if valid is None else valid.sum(1).tolist()
            return draw_masks(pretraining_masker(self.config), sizes, length, draw_seeds(batch))
        if given.ndim != 2 or len(given) % batch or given.shape[1] != length:
            raise ValueError(f"bool_masked_pos must be [{batch} * views, {length}], not {list(given.shape)}")
        if getattr(self, "_is_replica", False) and len(given) != batch * self.config.num_views:
            raise ValueError("DataParallel parted rows from their masks; launch with torchrun, or drop the last batch")
        return given.bool().contiguous()
