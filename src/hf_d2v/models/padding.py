"""Arithmetic on batches whose rows differ in length. `valid` is false on padding, or None if there is none."""

from typing import NamedTuple

import torch
from torch import Tensor

from .kernels import eager_cpu

LONG_ROW = 64 * 768  # numbers in a padded row


def unless_full(valid: Tensor | None) -> Tensor | None:
    """None for a mask that hides nothing, which saves work. A GPU would have to wait for that answer."""
    return None if valid is None or (eager_cpu(valid) and valid.all()) else valid.bool()


def blank(x: Tensor, valid: Tensor | None) -> Tensor:
    """Zeroes the padding of `[batch, time, channels]`."""
    return x if valid is None else x * valid[..., None].to(x.dtype)


def time_mean(x: Tensor, valid: Tensor | None) -> Tensor:
    """`[batch, 1, channels]`, over each example's own tokens."""
    count = x.shape[1] if valid is None else valid.sum(1).clamp(min=1)[:, None, None]
    return blank(x, valid).sum(1, keepdim=True) / count


def rounded_up(size: int) -> int:
    """Kernels are built for each new shape, so keep to eight sizes an octave."""
    return size + -size % (1 << max(0, size.bit_length() - 4))


class Packing(NamedTuple):
    """A batch without its padding, as one row, for the layers that treat each token by itself."""

    places: Tensor
    shape: torch.Size
    lengths: list[int] | None  # of the rows, if they are long enough for each to attend by itself, and begin at 0

    @classmethod
    def of(cls, valid: Tensor, width: int) -> "Packing | None":
        """None where it would save little, or where a GPU would have to wait for the count."""
        if not eager_cpu(valid) or (count := rounded_up(max(1, int(valid.sum())))) > 0.9 * valid.numel():
            return None
        by_row = valid.shape[1] * width >= LONG_ROW and not (valid[:, 1:] & ~valid[:, :-1]).any()
        places = valid.flatten().argsort(descending=True, stable=True)[:count]
        return cls(places, valid.shape, valid.sum(1).tolist() if by_row else None)

    def pack(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self.places)[None]

    def unpack(self, x: Tensor) -> Tensor:
        return x.new_zeros(self.shape.numel(), x.shape[-1]).index_copy_(0, self.places, x[0]).unflatten(0, self.shape)


class Selection(NamedTuple):
    """The true places of each row of a mask, in order, padded to the largest count."""

    places: Tensor
    valid: Tensor

    @classmethod
    def of(cls, mask: Tensor, most: int | None = None) -> "Selection":
        most = int(mask.sum(1).max()) if most is None else most
        places = mask.argsort(dim=1, descending=True, stable=True)[:, : max(1, most)]
        return cls(places, mask.gather(1, places))

    def gather(self, x: Tensor) -> Tensor:
        return x.gather(1, self.places[..., None].expand(-1, -1, x.shape[-1]))

    def scatter(self, x: Tensor, background: Tensor) -> Tensor:
        """Puts gathered tokens back in their places; `background` shows everywhere else."""
        x = torch.where(self.valid[..., None], x, self.gather(background))
        return background.scatter(1, self.places[..., None].expand_as(x), x)
