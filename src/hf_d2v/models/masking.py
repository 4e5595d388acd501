"""Which tokens are hidden from the student. A row's mask depends only on its own length and seed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from .configuration import D2VConfig

Masker = Callable[[int, Generator], Tensor]  # (length, generator) -> [views, length], true where masked


def span_mask(size: int, generator: Generator, prob: float, length: int, views: int = 1, at_least: int = 1) -> Tensor:
    """About `prob * size / length` spans, which may overlap. They shrink to fit a row no longer than a span."""
    if size <= length:
        length = max(1, size // 2)
    counts = (prob * size / length + torch.rand(views, 1, generator=generator)).long().clamp(min=at_least)
    order = torch.rand(views, max(size - length, min(size, 1)), generator=generator).argsort()
    return _cover(order[:, : int(counts.max())], counts, length, size)


def block_mask(
    size: int, generator: Generator, prob: float, length: int, views: int, adjust: float, inverse: bool
) -> Tensor:
    """Exactly `int(size * prob)` tokens: blocks around random centres, trimmed or topped up one token at a time.

    With `inverse`, the blocks are the visible part.
    """
    share = 1 - prob if inverse else prob
    centres = torch.randint(max(size, 1), (views, int(size * (share + adjust) / length)), generator=generator)
    blocks = _cover(centres - length // 2, centres.shape[1], length, size)
    order = (blocks + torch.rand(views, size, generator=generator)).argsort(descending=True)
    chosen = torch.zeros_like(blocks).scatter_(1, order[:, : int(size * share)], True)
    return ~chosen if inverse else chosen


def _cover(starts: Tensor, counts: Tensor | int, length: int, size: int) -> Tensor:
    """Marks `length` tokens from each of a row's first `counts` starts, cut at the borders."""
    used = torch.arange(starts.shape[1]) < counts
    covered = torch.where(used, starts, size)[..., None] + torch.arange(length)
    # The two spare columns take whatever falls outside.
    marks = torch.zeros(len(starts), size + 2, dtype=torch.bool)
    return marks.scatter_(1, covered.flatten(1).clamp(-1, size) + 1, True)[:, 1:-1]


def pretraining_masker(config: D2VConfig) -> Masker:
    common: dict[str, Any] = {"prob": config.mask_prob, "length": config.mask_length, "views": config.num_views}
    if config.mask_type == "span":
        return partial(span_mask, **common)
    return partial(block_mask, **common, adjust=config.mask_prob_adjust, inverse=config.inverse_mask)


def draw_seeds(count: int) -> list[int]:
    return [int(torch.randint(2**62, ())) for _ in range(count)]


def draw_masks(masker: Masker, sizes: Sequence[int], width: int, seeds: Sequence[int]) -> Tensor:
    """`[rows * views, width]`, with the views of a row adjacent and nothing masked past its size."""
    rows = [masker(size, Generator().manual_seed(seed)) for size, seed in zip(sizes, seeds, strict=True)]
    return torch.cat([torch.nn.functional.pad(row, (0, width - row.shape[1])) for row in rows])


def blank(x: Tensor, valid: Tensor | None) -> Tensor:
    """Zeroes the padding of `[batch, time, channels]`."""
    return x if valid is None else x * valid[..., None].to(x.dtype)


def time_mean(x: Tensor, valid: Tensor | None) -> Tensor:
    """`[batch, 1, channels]`, over each example's own tokens."""
    count = x.shape[1] if valid is None else valid.sum(1).clamp(min=1)[:, None, None]
    return blank(x, valid).sum(1, keepdim=True) / count


class Selection(NamedTuple):
    """The true places of each row of a mask, in order, padded to the largest count."""

    places: Tensor
    valid: Tensor

    @classmethod
    def of(cls, mask: Tensor) -> "Selection":
        places = mask.argsort(dim=1, descending=True, stable=True)[:, : max(1, int(mask.sum(1).max()))]
        return cls(places, mask.gather(1, places))

    def gather(self, x: Tensor) -> Tensor:
        return x.gather(1, self.places[..., None].expand(-1, -1, x.shape[-1]))

    def scatter(self, x: Tensor, background: Tensor) -> Tensor:
        """Puts gathered tokens back in their places; `background` shows everywhere else."""
        x = torch.where(self.valid[..., None], x, self.gather(background))
        return background.scatter(1, self.places[..., None].expand_as(x), x)
