"""Token ids to vectors, and BERT's corruption of the ids that a 1.0 student reads."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from .configuration_text import D2VTextConfig
from .padding import as_valid


class TextFrontend(nn.Module):
    def __init__(self, config: D2VTextConfig) -> None:
        super().__init__()
        self.config, width = config, config.hidden_size
        self.tokens = nn.Embedding(config.vocab_size, width, config.pad_token_id)
        self.positions = nn.Embedding(config.max_position_embeddings, width, config.position_offset - 1)
        self.types = nn.Embedding(config.type_vocab_size, width) if config.type_vocab_size else None
        self.norm = nn.LayerNorm(width, config.frontend_norm_eps)

    def forward(
        self, ids: Tensor, attention_mask: Tensor | None, types: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        config = self.config
        if ids.shape[-1] > config.max_tokens:
            raise ValueError(f"the model reads {config.max_tokens} tokens, not {ids.shape[-1]}; use truncation=True")
        real = ids != config.pad_token_id
        x = self.tokens(ids) + self.positions(real.cumsum(1) * real + config.position_offset - 1)
        if self.types is not None:
            x = x + (self.types.weight[0] if types is None or config.type_vocab_size == 1 else self.types(types))
        return self.norm(x), as_valid(attention_mask)


def corrupt(config: D2VTextConfig, ids: Tensor, mask: Tensor, seeds: Sequence[int] | None) -> Tensor:
    """The ids of each view. Without seeds, every masked token becomes the mask token."""
    views = len(mask) // len(ids)
    ids = ids.repeat_interleave(views, dim=0)
    if seeds is None:
        return ids.masked_fill(mask, config.mask_id)
    # Row by row and only for masked tokens, so that padding and neighbours change nothing.
    counts = mask.view(len(seeds), -1).sum(1).tolist()
    draws = [
        torch.rand(n, 2, generator=Generator().manual_seed(seed + 1)) for n, seed in zip(counts, seeds, strict=True)
    ]
    choice, pick = torch.cat(draws).to(ids.device).unbind(1)
    other = (pick * config.vocab_size).long().clamp(max=config.vocab_size - 1)
    other = other.masked_fill(other == config.pad_token_id, config.mask_id)
    shown = torch.where(choice < config.random_token_prob, other, config.mask_id)
    return ids.masked_scatter(mask, torch.where(choice >= 1 - config.leave_unmasked_prob, ids[mask], shown))
