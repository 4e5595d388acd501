"""The stock baseline: data2vec pretraining as a careful user writes it on transformers' own `Data2VecAudioModel`."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import Data2VecAudioConfig, Data2VecAudioModel

from hf_d2v import D2VAudioConfig
from hf_d2v.models.positions import Alibi

SAME_NAME = [
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "layerdrop", "conv_dim"),
    *("hidden_dropout", "attention_dropout", "activation_dropout", "feat_proj_dropout", "conv_kernel", "conv_stride"),
    *("num_conv_pos_embeddings", "conv_pos_kernel_size", "num_conv_pos_embedding_groups"),
]


class StockPretraining(nn.Module):
    """For batches without padding. In 2.0 every row must mask equally many frames."""

    def __init__(self, config: D2VAudioConfig) -> None:
        super().__init__()
        self.config = config
        fields = {name: getattr(config, name) for name in SAME_NAME}
        self.student = Data2VecAudioModel(Data2VecAudioConfig(**fields, attn_implementation="sdpa"))
        self.student.encoder.alibi = Alibi(config.num_attention_heads) if config.use_alibi else None
        self.teacher = copy.deepcopy(self.student.encoder).requires_grad_(False).eval()
        widths = [config.hidden_size] + [config.decoder_size] * config.decoder_layers
        self.decoder = nn.ModuleList(
            nn.Conv1d(width, config.decoder_size, config.decoder_kernel, padding="same", groups=config.decoder_groups)
            for width in widths[:-1]
        )
        self.head = nn.Linear(widths[-1], config.hidden_size)
        # The student makes its input require a gradient only for the sake of gradient checkpointing.
        self.student.feature_extractor._requires_grad = False
        self.features: list[Tensor] = []
        for layer in self.teacher.layers[-config.average_top_k_layers :]:
            layer.feed_forward.output_dense.register_forward_hook(lambda _, __, output: self.features.append(output))

    def encode(self, encoder: nn.Module, x: Tensor, kept: Tensor | None = None) -> Tensor:
        if encoder.alibi is None:
            return encoder(x).last_hidden_state
        x = x + encoder.pos_conv_embed(x)
        places = torch.arange(x.shape[1], device=x.device)[None]
        if kept is not None:
            x, places = x[kept].view(len(x), -1, x.shape[-1]), kept.nonzero()[:, 1].view(len(x), -1)
        x = encoder.dropout(encoder.layer_norm(x))
        bias = encoder.alibi(places)
        for layer in encoder.layers:
            x = layer(x, attention_mask=bias)
            x = x[0] if isinstance(x, tuple) else x
        return x

    def forward(self, audio: Tensor, mask: Tensor) -> Tensor:
        config, student = self.config, self.student
        x = student.feature_projection(student.feature_extractor(audio).transpose(1, 2))[0]
        with torch.no_grad():
            self.encode(self.teacher, x.detach())
            targets = sum(F.instance_norm(feature.float().mT).mT for feature in self.features) / len(self.features)
            self.features.clear()
        if config.drop_masked_tokens:
            x = x.repeat_interleave(config.num_views, 0).masked_fill(mask[..., None], 0)
            encoded = F.dropout(self.encode(student.encoder, x, ~mask), config.decoder_dropout)
            x = encoded.new_empty(x.shape).normal_(std=config.mask_noise_std)
            x = x.masked_scatter(~mask[..., None], encoded).mT
            for conv in self.decoder:
                y = F.gelu(F.layer_norm(conv(x).mT, [config.decoder_size])).mT
                x = x + y if x.shape == y.shape else y
            x = x.mT
        else:
            x = self.encode(student.encoder, torch.where(mask[..., None], student.masked_spec_embed.to(x.dtype), x))
        rows, places = mask.nonzero(as_tuple=True)
        error = F.mse_loss(self.head(x[mask]).float(), targets[rows // config.num_views, places], reduction="sum")
        return error / len(rows) / config.hidden_size**0.5

    @torch.no_grad()
    def update_teacher(self) -> None:
        weights = list(self.teacher.parameters()), list(self.student.encoder.parameters())
        torch._foreach_lerp_(*weights, 1 - self.config.ema_decay)
