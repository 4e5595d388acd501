"""The stock baseline: data2vec pretraining as a careful user writes it on transformers' own `Data2Vec*Model` classes.

It takes batches without padding. In 2.0 every row must mask equally many tokens.
"""

import copy
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from hf_d2v.converters.architectures import roberta, vit
from hf_d2v.converters.registry import exporter_for
from hf_d2v.models.positions import Alibi, sinusoids


class Stock(nn.Module):
    """A subclass has a `student` and a `teacher` with an `encoder`, and says how each reads a batch."""

    def __init__(self, config: Any, student: nn.Module, teacher: nn.Module, ffn: str) -> None:
        super().__init__()
        self.config, self.student, self.teacher = config, student, teacher.requires_grad_(False).eval()
        widths = [config.hidden_size] + [config.decoder_size] * config.decoder_layers
        conv = nn.Conv2d if config.is_grid else nn.Conv1d
        self.decoder = nn.ModuleList(
            conv(width, config.decoder_size, config.decoder_kernel, padding="same", groups=config.decoder_groups)
            for width in widths[:-1]
        )
        sizes = [widths[-1], *config.projection_sizes, config.hidden_size]
        layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.GELU())]
        self.head = nn.Sequential(*layers[:-1])
        outputs = [module for name, module in teacher.named_modules() if name.endswith(ffn) and "attention" not in name]
        self.top_layers = outputs[-config.average_top_k_layers :]
        for module in outputs:  # alike in every layer, so that they can share one compiled graph
            module.register_forward_hook(lambda module, _, output: setattr(module, "feature", output))
        sources = dict(student.named_parameters())
        pairs = [(weight, sources[name]) for name, weight in teacher.named_parameters()]
        self.averaged = [list(side) for side in zip(*pairs, strict=True)]

    def targets(self) -> Tensor:
        def normalised(x: Tensor, norms: list[str]) -> Tensor:
            for norm in norms:
                x = F.instance_norm(x.mT).mT if norm == "instance" else F.layer_norm(x, x.shape[-1:])
            return x

        config, features = self.config, [module.feature for module in self.top_layers]
        layers = [normalised(x[:, config.num_class_tokens :].float(), config.target_layer_norms) for x in features]
        return normalised(sum(layers) / len(layers), config.target_norms)

    def kept(self, x: Tensor, mask: Tensor) -> Tensor:
        return x.repeat_interleave(len(mask) // len(x), 0)[~mask].view(len(mask), -1, x.shape[-1])

    def decode(self, x: Tensor, mask: Tensor) -> Tensor:
        config = self.config
        noise = x.new_empty(*mask.shape, x.shape[-1]).normal_(std=config.mask_noise_std)
        x = noise.masked_scatter(~mask[..., None], F.dropout(x, config.decoder_dropout)).mT
        x = x.unflatten(2, (-1, config.columns(mask.shape[1]))) if config.is_grid else x
        for conv in self.decoder:
            y = F.gelu(F.layer_norm(conv(x).movedim(1, -1), [config.decoder_size])).movedim(-1, 1)
            x = x + y if config.decoder_residual and x.shape == y.shape else y
        return x.flatten(2).mT

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        config, mask = self.config, batch["bool_masked_pos"]
        output, targets = self.encode(batch, mask), self.targets()
        x = output[:, config.num_class_tokens :]
        predictions = self.head((self.decode(x, mask) if config.drop_masked_tokens else x)[mask]).float()
        rows, places = mask.nonzero(as_tuple=True)
        wanted = targets[rows // config.num_views, places]
        loss = (
            F.smooth_l1_loss(predictions, wanted, beta=config.loss_beta)
            if config.loss_beta
            else F.mse_loss(predictions, wanted)
        )
        if config.cls_loss_weight:
            summary = targets.mean(1).repeat_interleave(config.num_views, 0)
            loss = loss + config.cls_loss_weight * F.mse_loss(output[:, 0].float(), summary)
        return loss * config.hidden_size * (config.loss_scale or config.hidden_size**-0.5)

    @torch.no_grad()
    def update_teacher(self) -> None:
        torch._foreach_lerp_(*self.averaged, 1 - self.config.ema_decay)


def stock_config(config: Any, **fields: Any) -> Any:
    kind = getattr(transformers, f"Data2Vec{config.modality.title()}Config")
    return kind(**exporter_for(config).stock_fields(config, True) | fields, attn_implementation="sdpa")


def stock_model(config: Any, **options: Any) -> nn.Module:
    return getattr(transformers, f"Data2Vec{config.modality.title()}Model")(stock_config(config), **options)


def encoder_copy(student: nn.Module) -> nn.Module:
    return nn.ModuleDict({"encoder": copy.deepcopy(student.encoder)})


class Audio(Stock):
    def __init__(self, config: Any) -> None:
        student = stock_model(config)
        student.encoder.alibi = Alibi(config.num_attention_heads) if config.use_alibi else None
        # The student makes its input require a gradient only for the sake of gradient checkpointing.
        student.feature_extractor._requires_grad = False
        super().__init__(config, student, encoder_copy(student), "output_dense")

    def run(self, encoder: nn.Module, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if encoder.alibi is None:
            return encoder(x).last_hidden_state
        x = x + encoder.pos_conv_embed(x)
        places = torch.arange(x.shape[1], device=x.device)[None]
        if mask is not None:
            x, places = self.kept(x, mask), (~mask).nonzero()[:, 1].view(len(x), -1)
        x, bias = encoder.dropout(encoder.layer_norm(x)), encoder.alibi(places)
        for layer in encoder.layers:
            x = layer(x, attention_mask=bias)
            x = x[0] if isinstance(x, tuple) else x
        return x

    def encode(self, batch: dict[str, Tensor], mask: Tensor) -> Tensor:
        student = self.student
        x = student.feature_projection(student.feature_extractor(batch["input_values"]).transpose(1, 2))[0]
        with torch.no_grad():
            self.run(self.teacher.encoder, x.detach())
        if not self.config.drop_masked_tokens:
            return self.run(student.encoder, torch.where(mask[..., None], student.masked_spec_embed.to(x.dtype), x))
        return self.run(
            student.encoder, x.repeat_interleave(self.config.num_views, 0).masked_fill(mask[..., None], 0), mask
        )


class Text(Stock):
    def __init__(self, config: Any) -> None:
        student = stock_model(config, add_pooling_layer=False)
        super().__init__(config, student, encoder_copy(student), "output.dense")

    def encode(self, batch: dict[str, Tensor], mask: Tensor) -> Tensor:
        x = self.student.embeddings(batch["input_ids"])
        with torch.no_grad():
            self.teacher.encoder(x.detach())
        x = self.kept(x, mask) if self.config.drop_masked_tokens else self.student.embeddings(batch["corrupted_ids"])
        return self.student.encoder(x).last_hidden_state


class Vision1(Stock):
    def __init__(self, config: Any) -> None:
        student = stock_model(config)
        super().__init__(config, student, copy.deepcopy(student), "output.dense")

    def encode(self, batch: dict[str, Tensor], mask: Tensor) -> Tensor:
        with torch.no_grad():
            self.teacher(batch["pixel_values"])
        return self.student(batch["pixel_values"], bool_masked_pos=mask).last_hidden_state


class PostNormViT(nn.Module):
    """transformers' vision layers are pre-norm, so 2.0's blocks are its text layers."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        width, side = config.hidden_size, config.image_size // config.patch_size
        fields = {theirs: getattr(config, ours) for ours, theirs in roberta.FIELDS.items() if ours in vit.FIELDS}
        text = transformers.Data2VecTextConfig(**fields, attn_implementation="sdpa")
        self.encoder = transformers.Data2VecTextModel(text).encoder
        self.patches = nn.Conv2d(config.num_channels, width, config.patch_size, config.patch_size)
        self.class_token, self.norm = nn.Parameter(torch.randn(1, width)), nn.LayerNorm(width, config.layer_norm_eps)
        self.register_buffer("positions", sinusoids(side, side, width), persistent=False)

    def forward(self, pixels: Tensor, keep: Any = lambda x: x) -> Tensor:
        x = keep(self.patches(pixels).flatten(2).mT + self.positions)
        return self.encoder(self.norm(torch.cat([self.class_token.expand(len(x), 1, -1), x], 1))).last_hidden_state


class Vision2(Stock):
    def __init__(self, config: Any) -> None:
        student = PostNormViT(config)
        super().__init__(config, student, copy.deepcopy(student), "output.dense")

    def encode(self, batch: dict[str, Tensor], mask: Tensor) -> Tensor:
        with torch.no_grad():
            self.teacher(batch["pixel_values"])
        return self.student(batch["pixel_values"], lambda x: self.kept(x, mask))


def stock_pretraining(config: Any) -> Stock:
    return {"audio": Audio, "text": Text, "vision": Vision1 if config.norm_first else Vision2}[config.modality](config)
