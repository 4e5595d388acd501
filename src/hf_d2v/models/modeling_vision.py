"""The public image models."""

from torch import Tensor, nn
from transformers import initialization as init
from transformers.modeling_outputs import BaseModelOutputWithPooling, ImageClassifierOutput
from transformers.utils import can_return_tuple

from .base import D2VEncoderModel, D2VPreTrainedModel
from .classification import classification_loss
from .configuration_vision import D2VVisionConfig
from .operations import Dropout
from .patches import Patches
from .positions import LearnedPositions, RelativeBias, Sinusoids
from .pretraining import D2VForPreTraining, D2VPreTrainingOutput, TokenCounts
from .transformer import Encoder


class VisionFrontend(Patches):
    def __init__(self, config: D2VVisionConfig) -> None:
        super().__init__(config.num_channels, config.patch_size, config.hidden_size)
        self.channels = config.num_channels

    def forward(self, pixels: Tensor, attention_mask: None = None) -> tuple[Tensor, None]:
        side = pixels.shape[-1]
        if pixels.shape[1:] != (self.channels, side, side) or side % self.size:
            raise ValueError(
                f"pixel_values must be [batch, {self.channels}, side, side] with a side that is a multiple of "
                f"{self.size}, not {list(pixels.shape)}"
            )
        return self.embed(pixels), None


class D2VVisionPreTrainedModel(D2VPreTrainedModel):
    config_class = D2VVisionConfig
    main_input_name = "pixel_values"
    input_modalities = "image"

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, VisionFrontend):
            if self.config.norm_first:
                self._init_linear(module.projection)
            else:
                init.xavier_uniform_(module.projection.weight)
        elif isinstance(module, D2VVisionModel) and module.mask_token is not None:
            init.normal_(module.mask_token, std=self.config.initializer_range)
        elif isinstance(module, D2VVisionForImageClassification):
            self._init_linear(module.classifier)
        elif isinstance(module, D2VVisionForPreTraining) and not self.config.decoder_layers:
            self._init_linear(*module.predictor.projection[::2])


class D2VVisionModel(D2VVisionPreTrainedModel, D2VEncoderModel):
    """The encoder: one vector for the class token, then one for each patch. `pooler_output` is the mean patch."""

    def __init__(self, config: D2VVisionConfig) -> None:
        positions: nn.Module | None = None
        if config.absolute_positions == "sinusoid":
            positions = Sinusoids(config, config.position_grid)
        elif config.absolute_positions == "learned":
            positions = LearnedPositions(config)
        shared = RelativeBias(config) if config.use_shared_relative_position_bias else None
        own = [RelativeBias(config) for _ in range(config.num_hidden_layers * config.use_relative_position_bias)]
        encoder = Encoder(config, positions, shared, own)
        super().__init__(config, VisionFrontend(config), encoder, mask_token=not config.drop_masked_tokens)

    @can_return_tuple
    def forward(self, pixel_values: Tensor, output_hidden_states: bool | None = None) -> BaseModelOutputWithPooling:
        """Encodes square images.

        Args:
            pixel_values: `[batch, channels, side, side]`, from the image processor.
            output_hidden_states: Whether to return the first block's input and each block's output too.
        """
        encoded = self.encode(self.dropout(self.frontend(pixel_values)[0]), None, output_hidden_states, False)
        pooled = encoded.output[:, self.config.num_class_tokens :].mean(1)
        return BaseModelOutputWithPooling(encoded.output, pooled, tuple(encoded.hidden_states) or None)


class D2VVisionForPreTraining(D2VVisionPreTrainedModel, D2VForPreTraining):
    """Student and teacher. Any `torch.optim` step over its parameters also moves the teacher."""

    def __init__(self, config: D2VVisionConfig) -> None:
        super().__init__(config, D2VVisionModel(config))

    @can_return_tuple
    def forward(
        self,
        pixel_values: Tensor,
        bool_masked_pos: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        return_loss: bool = True,
        token_counts: TokenCounts | None = None,
    ) -> D2VPreTrainingOutput:
        """The loss of the student's predictions of the teacher's targets, as a mean over the masked positions.

        Args:
            pixel_values: `[batch, channels, side, side]`, from the image processor.
            bool_masked_pos: `[batch * views, tokens]`, true where masked, with the views of an example adjacent.
                By default the model draws its own.
            labels: Not read. `Trainer` counts the masked positions in it.
            num_items_in_batch: The masked positions of the whole optimizer step, if this batch is a part of it.
            return_loss: Not read. It tells `Trainer` that there is a validation loss.
            token_counts: What the model would otherwise wait for a GPU to count.
        """
        return self.pretrain(pixel_values, None, bool_masked_pos, num_items_in_batch, token_counts)


class D2VVisionForImageClassification(D2VVisionPreTrainedModel):
    """The mean patch through a new norm, or the class token, and a linear head."""

    def __init__(self, config: D2VVisionConfig) -> None:
        if config.pooling == "mean" and config.norm_first:
            config = config.with_values(encoder_norm=False)  # the new norm takes the place of the final one
        super().__init__(config)
        self.d2v = D2VVisionModel(config)
        width = config.hidden_size
        self.classifier_norm = nn.LayerNorm(width, config.layer_norm_eps) if config.pooling == "mean" else nn.Identity()
        self.dropout = Dropout(config.final_dropout)
        self.classifier = nn.Linear(width, config.num_labels)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        pixel_values: Tensor,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        num_items_in_batch: Tensor | int | None = None,
    ) -> ImageClassifierOutput:
        """The logits, and with `labels` the mean loss.

        Args:
            pixel_values: `[batch, channels, side, side]`, from the image processor.
            labels: `[batch]` class ids, or `[batch, num_labels]` shares, tags or numbers, by `config.problem_type`.
                A label of -100 adds no loss.
            output_hidden_states: Whether to return the first block's input and each block's output too.
            num_items_in_batch: The label entries of the whole optimizer step, if this batch is a part of it.
        """
        encoded = self.d2v(pixel_values, output_hidden_states, return_dict=True)
        pooled = encoded.pooler_output if self.config.pooling == "mean" else encoded.last_hidden_state[:, 0]
        logits = self.classifier(self.dropout(self.classifier_norm(pooled)))
        loss = classification_loss(self.config, logits, labels, num_items_in_batch)
        return ImageClassifierOutput(loss, logits, encoded.hidden_states)
