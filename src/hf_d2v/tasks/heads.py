"""What becomes of the head of the model that a run starts from: it is kept, and may be grown by new outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from ..models.heads import HEADS

# Of all the heads that fine-tuning trains: how the names of their weights start, and their output layers.
HEAD_WEIGHTS = tuple(module for head in HEADS.values() if head.output_layers for module in head.modules)
OUTPUT_LAYERS = {layer for head in HEADS.values() for layer in head.output_layers}


class Twin(NamedTuple):
    """A known output that a new one starts as a copy of, such as the capital of a new small letter."""

    row: int
    lead: float  # how far the new output's logit starts above it, or below


@dataclass(frozen=True)
class KeptHead:
    """A trained head that goes on with `outputs` outputs. The known ones come first, and keep their weights."""

    outputs: int
    twins: Mapping[int, Twin] = field(default_factory=dict)

    def grow(self, weights: dict[str, Tensor]) -> None:
        """Appends the new rows to a saved model's tensors.

        A row without a twin is the mean of the known ones. Its logit is then their mean, and never the largest, so
        the model's answers stay as they were until it learns the new output.
        """
        for name, known in list(weights.items()):
            layer, _, kind = name.rpartition(".")
            if layer not in OUTPUT_LAYERS or len(known) >= self.outputs:
                continue
            new_rows = known.mean(0).expand(self.outputs - len(known), *known.shape[1:])
            grown = torch.cat([known, new_rows])
            for row, twin in self.twins.items():
                grown[row] = grown[twin.row] + (twin.lead if kind == "bias" else 0)
            weights[name] = grown
