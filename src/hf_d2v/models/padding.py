"""Arithmetic on batches whose rows differ in length. `valid` is false on padding, or None if there is none."""

from typing import NamedTuple

import torch
from torch import Tensor

from .replaceable import Replaceable


@Replaceable
def as_valid(attention_mask: Tensor | None) -> Tensor | None:
    """An attention mask as `valid`."""
    return None if attention_mask is None else attention_mask.bool()


def zero_padding(x: Tensor, valid: Tensor | None) -> Tensor:
    """Zeroes the padding of `[batch, time, channels]`."""
    return x if valid is None else x * valid[..., None].to(x.dtype)


def time_mean(x: Tensor, valid: Tensor | None) -> Tensor:
    """`[batch, 1, channels]`, over each example's own tokens."""
    count = x.shape[1] if valid is None else valid.sum(1).clamp(min=1)[:, None, None]
    return zero_padding(x, valid).sum(1, keepdim=True) / count


def rounded_up(size: int) -> int:
    """Kernels are built for each new shape, so keep to eight sizes an octave."""
    return size + -size % (1 << max(0, size.bit_length() - 4))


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
