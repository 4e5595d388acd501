"""Dropout and noise on a CPU, where drawing and scaling the numbers is most of what either costs.

Each takes a stretch of one long table, from a random place. The table is the same in every process however long it
has grown, so a seed still fixes the result.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..models import operations
from .devices import on_cpu

TABLE_PLACES = 2**22  # where a stretch of random numbers may start
_tables: dict[tuple[torch.dtype, float | None], Tensor] = {}


def _table_part(number: int, dtype: torch.dtype, rate: float | None) -> Tensor:
    generator = torch.Generator().manual_seed(number)
    if rate is None:
        return torch.randn(TABLE_PLACES, generator=generator).to(dtype)
    # The chance to stay follows the factor as the dtype rounds it, so that the mean is exact.
    factor = torch.tensor(1 / (1 - rate), dtype=dtype)
    return (torch.rand(TABLE_PLACES, generator=generator) * factor < 1) * factor


def _from_table(shape: Sequence[int], dtype: torch.dtype, rate: float | None) -> Tensor:
    """Dropout's factors at that rate, or normal noise if there is no rate."""
    count = math.prod(shape)
    table = _tables.get((dtype, rate), torch.empty(0, dtype=dtype))
    missing = range(len(table) // TABLE_PLACES, 1 + math.ceil(count / TABLE_PLACES))
    if missing:
        with torch.inference_mode(False):
            table = _tables[dtype, rate] = torch.cat([table, *(_table_part(i, dtype, rate) for i in missing)])
    start = int(torch.randint(TABLE_PLACES, ()))
    return table[start : start + count].view(shape)


def dropout(x: Tensor, p: float) -> Tensor:
    return x * _from_table(x.shape, x.dtype, p) if on_cpu(x) else operations.dropout.plain(x, p)


def noise(like: Tensor, shape: Sequence[int], std: float) -> Tensor:
    if not std:
        return like.new_zeros(shape)
    return std * _from_table(shape, like.dtype, None) if on_cpu(like) else operations.noise.plain(like, shape, std)
