"""What one model reads, and how its outputs for the pieces of a long input are joined.

Each modality has a subclass in `hf_d2v.modalities`. It gives what the model's saved `processor` would, at a fraction
of the cost. An empty array is an example with no loss.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from transformers import PreTrainedModel

from ..errors import UserError
from ..models.configuration import D2VConfig
from ..models.padding import rounded_up

Example = dict[str, Any]
Batch = dict[str, Tensor]
# For each piece of one input: the note that `Inputs.cut` gave it, and the model's output.
Outputs = Iterator[tuple[Any, Any]]
OnWindow = Callable[[Any, Tensor], None]  # gets a window of an input, and the logits of its frames


class Inputs(ABC):
    """Turns examples into arrays, and arrays into batches, for a model with this `config` and `processor`.

    A subclass needs `load` and `pad`. The other methods suit a sequence that is never cut, mixed or augmented.
    """

    key: ClassVar[str]  # of the array, in an example and in `forward`
    role: ClassVar[str]  # of the raw input, in an example and in a table
    array_axes: ClassVar[int | None] = None  # of one raw input, if it can be given as an array
    needs_processor: ClassVar[bool] = False
    can_mix: ClassVar[bool] = False
    has_timestamps: ClassVar[bool] = False

    def __init__(self, config: D2VConfig, processor: Any = None) -> None:
        self.config = config
        self.processor = processor

    # From an example to a batch

    @abstractmethod
    def load(self, source: Any) -> np.ndarray:
        """The plain view of a raw input, for evaluation."""

    def load_augmented(self, source: Any, seed: int) -> np.ndarray:
        """The view of a raw input that the pretraining collator takes."""
        return self.load(source)

    def raw_input(self, example: Example) -> Any:
        """What `load` takes, from an example that has `role`."""
        return example[self.role]

    def ready_input(self, example: Example) -> np.ndarray:
        """What `pad` takes, from an example that has `key`."""
        return np.asarray(example[self.key])

    def crop(self, array: np.ndarray, max_seconds: float, seed: int) -> np.ndarray:
        """A random part of an array that lasts longer than that."""
        return array

    def mix(
        self, first: np.ndarray, second: np.ndarray, rng: Generator, mixup_alpha: float, cutmix_alpha: float
    ) -> tuple[np.ndarray, float]:
        """A mix of two arrays, and the share of the first in it. It is called only if `can_mix`."""
        raise NotImplementedError

    @abstractmethod
    def pad(self, arrays: Sequence[np.ndarray]) -> Batch:
        """The arguments of the model's `forward`."""

    def count_tokens(self, batch: Batch) -> tuple[Tensor, int]:
        """How many tokens each row of a batch has, and how many with the padding."""
        return batch["attention_mask"].sum(1), batch["attention_mask"].shape[1]

    def pretraining_arguments(self, batch: Batch, mask: Tensor, seeds: list[int]) -> Batch:
        """What a pretraining model takes beside the batch and its mask."""
        return {}

    def finetuning_arguments(self, seeds: list[int]) -> Batch:
        """What a model with a head takes beside the batch and its labels."""
        return {}

    def preview(self, values: Tensor, mask: np.ndarray) -> dict[str, Any]:
        """A row of a batch with its mask, for the report: a `png` in base64, or `tokens` as (text, is masked)."""
        return {}

    # Inference

    @property
    def numbers_in_batch(self) -> int:
        """The size of a padded batch, in elements of its arrays."""
        return 2048

    @property
    def reads_pairs(self) -> bool:
        """Whether a classifier's input is a list of two."""
        return False

    def on_channel(self, sources: Iterable[Any], channel: int) -> Iterable[Any]:
        """One channel of each raw input."""
        raise UserError("--channel is for models that take audio, and counts from 0")

    def cut(self, source: Any, head: str, model_name: str) -> Iterator[tuple[Any, np.ndarray]]:
        """The pieces that the model is run on, each after a note. By default that says whether it was truncated."""
        yield False, self.load(source)

    def features(self, encoder: PreTrainedModel, batch: Batch) -> list[Tensor]:
        """`[frames, width]` for each row. By default the mean token is the only frame."""
        tokens = encoder(**batch, skip_padding=True).last_hidden_state.float().cpu()
        lengths = self.count_tokens(batch)[0].tolist()
        return [row[:length].mean(0, keepdim=True) for row, length in zip(tokens, lengths, strict=True)]

    def classify(self, model: PreTrainedModel, batch: Batch) -> list[Any]:
        """What `join_logits` needs of each row."""
        return list(model(**batch).logits.cpu())

    def join_features(self, outputs: Outputs) -> tuple[Tensor, bool]:
        """One input's embedding, and whether the input was truncated."""
        ((truncated, features),) = outputs
        return features[0], truncated

    def join_logits(self, outputs: Outputs, on_window: OnWindow | None = None) -> tuple[Tensor, bool]:
        """One input's logits, and whether it was truncated."""
        ((truncated, logits),) = outputs
        return logits, truncated


def pad_rows(
    arrays: Sequence[np.ndarray], fill: float, dtype: type[np.number], limit: int | None = None
) -> tuple[Tensor, Tensor]:
    """The rows and their attention mask. Unequal rows are padded to a round width, up to `limit`."""
    lengths = [len(array) for array in arrays]
    width = max(1, *lengths)
    if len(set(lengths)) > 1:
        width = min(rounded_up(width), max(width, limit or 2 * width))
    values = np.full((len(arrays), width), fill, dtype)
    for row, array in zip(values, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(values), torch.arange(width) < torch.tensor(lengths)[:, None]
