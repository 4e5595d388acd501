"""Which tokens are hidden from the student. A row's mask depends only on its own length and seed.

Masks are `[views, size]` and true where masked. On a grid, tokens are in row-major order.
"""

import math
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from .configuration import D2VConfig

Masker = Callable[[int, Generator], Tensor]


def span_mask(size: int, generator: Generator, prob: float, length: int, views: int = 1) -> Tensor:
    """About `prob * size / length` spans, which may overlap. They shrink to fit a row no longer than a span."""
    sizes = torch.full((views, 1), size)
    lengths, starts = _fit_spans(sizes, length)
    rounding = torch.rand(views, 1, generator=generator)
    draws = F.pad(torch.rand(views, int(starts[0]), generator=generator), (0, size - int(starts[0])))
    return _spans(draws, starts, lengths, (prob * sizes / lengths + rounding).long().clamp(min=1))


def token_mask(size: int, generator: Generator, prob: float, length: int, views: int) -> Tensor:
    """Spans that start anywhere and are cut at the end of the row. With a length of 1, BERT's choice of tokens."""
    counts = (prob * size / length + torch.rand(views, 1, generator=generator)).long()
    return _spans(torch.rand(views, size, generator=generator), size, length, counts)


def seeded_span_masks(sizes: Tensor, width: int, seeds: Tensor, prob: float, length: int, at_least: int) -> Tensor:
    """A `span_mask` for each row of a batch, `[rows, width]`, drawn at once on the device of `seeds`."""
    lengths, starts = _fit_spans(sizes[:, None], length)
    draws = _uniform(seeds, 1 + width)
    counts = (prob * sizes[:, None] / lengths + draws[:, :1]).long().clamp(min=at_least)
    return _spans(draws[:, 1:], starts, lengths, counts)


def _uniform(seeds: Tensor, count: int) -> Tensor:
    """`[seeds, count]` random numbers from 0 to below 1, the same on every device. The generator is SplitMix64."""

    def shifted(x: Tensor, bits: int) -> Tensor:
        return (x >> bits) & (2 ** (64 - bits) - 1)  # as if the integers had no sign

    x = seeds[:, None] + torch.arange(1, count + 1, device=seeds.device) * (0x9E3779B97F4A7C15 - 2**64)
    x = (x ^ shifted(x, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    x = (x ^ shifted(x, 27)) * (0x94D049BB133111EB - 2**64)
    return shifted(x, 40) / 2**24


def _fit_spans(sizes: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """For rows of those sizes, the length of a span and the number of places where one may start."""
    lengths = torch.where(sizes > length, length, (sizes // 2).clamp(min=1))
    return lengths, torch.maximum(sizes - lengths, sizes.clamp(max=1))


def _spans(draws: Tensor, starts: Tensor | int, lengths: Tensor | int, counts: Tensor) -> Tensor:
    """In each row, `counts` spans begin at those of the first `starts` places that have the lowest `draws`."""
    places = torch.arange(draws.shape[1], device=draws.device).expand_as(draws)
    order = draws.where(places < starts, 2.0).argsort(stable=True)
    begins = torch.zeros_like(order).scatter(1, order, (places < counts).long() * (places < starts))
    begun = F.pad(begins.cumsum(1), (1, 0))  # how many spans begin before each place
    return begun[:, 1:] > begun.gather(1, (places + 1 - lengths).clamp(min=0))


def block_mask(
    size: int,
    generator: Generator,
    prob: float,
    length: int,
    views: int,
    adjust: float,
    inverse: bool,
    columns: int = 1,
) -> Tensor:
    """Exactly `int(size * prob)` tokens: runs or squares around random centres, trimmed or topped up at random.

    With `inverse`, the blocks are the visible part.
    """
    share, across = 1 - prob if inverse else prob, length if columns > 1 else 1
    count = int(size * (share + adjust) / (length * across))
    centres = torch.randint(max(size, 1), (views, count, 1, 1), generator=generator)
    # Clamping cuts a block at the border: what falls outside lands on a token that the block has anyway.
    rows = (centres // columns + torch.arange(length)[:, None] - length // 2).clamp(0, max(0, size // columns - 1))
    cells = rows * columns + (centres % columns + torch.arange(across) - across // 2).clamp(0, columns - 1)
    order = (_marked(cells.flatten(1), size) + torch.rand(views, size, generator=generator)).argsort(descending=True)
    chosen = _marked(order[:, : int(size * share)], size)
    return ~chosen if inverse else chosen


def rectangle_mask(size: int, generator: Generator, prob: float, length: int, views: int, columns: int) -> Tensor:
    """BEiT's rectangles of `length` patches or more, until `prob` of the grid is covered or ten in a row do not fit."""
    rng, rows = random.Random(int(torch.randint(2**62, (), generator=generator))), size // columns
    masks = np.zeros((views, rows, columns), bool)
    for mask in masks:
        missing, failures = round(size * prob), 0
        while missing and failures < 10:
            area, ratio = rng.uniform(length, missing), 0.3 ** rng.uniform(-1, 1)
            height, width = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            failures += 1
            if height < rows and width < columns:
                top, left = rng.randint(0, rows - height), rng.randint(0, columns - width)
                rectangle = mask[top : top + height, left : left + width]
                if 0 < (new := rectangle.size - int(np.count_nonzero(rectangle))) <= missing:
                    rectangle[:], missing, failures = True, missing - new, 0
    return torch.from_numpy(masks).flatten(1)


def _marked(places: Tensor, size: int) -> Tensor:
    """True at each row's `places`. A place equal to `size` marks nothing."""
    return torch.zeros(len(places), size + 1, dtype=torch.bool).scatter_(1, places, True)[:, :size]


def pretraining_masker(config: D2VConfig) -> Masker:
    common: dict[str, Any] = {"prob": config.mask_prob, "length": config.mask_length, "views": config.num_views}
    if config.mask_type in ("span", "token"):
        return partial(span_mask if config.mask_type == "span" else token_mask, **common)
    on_grid: Any = rectangle_mask
    if config.mask_type == "block":
        on_grid = partial(block_mask, adjust=config.mask_prob_adjust, inverse=config.inverse_mask)
    return lambda size, generator: on_grid(size, generator, **common, columns=config.columns(size))


def draw_seeds(count: int) -> list[int]:
    return [int(torch.randint(2**62, ())) for _ in range(count)]


def draw_masks(masker: Masker, sizes: Sequence[int], width: int, seeds: Sequence[int]) -> Tensor:
    """`[rows * views, width]`, with the views of a row adjacent and nothing masked past its size."""
    rows = [masker(size, Generator().manual_seed(seed)) for size, seed in zip(sizes, seeds, strict=True)]
    return torch.cat([F.pad(row, (0, width - row.shape[1])) for row in rows])
