"""Items as training examples: decoded, cropped and perturbed as a function of seed, epoch and item."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from ...errors import BadInput
from ..corpus import Corpus
from ..inputs import Example, Inputs
from ..items import Item
from ..labels.label_set import LabelSet
from ..skips import Skip


@dataclass(eq=False)
class Examples(torch.utils.data.Dataset):
    """A corpus as a dataset of plain views. A modality's subclass may crop them, and augment them if `training`."""

    corpus: Corpus
    inputs: Inputs
    settings: Any
    on_skip: Callable[[Skip], None]
    labels: LabelSet | None = None
    training: bool = False

    def __len__(self) -> int:
        return len(self.corpus)

    def __getitem__(self, index: int) -> Example:
        return self.draw(index, epoch=0)

    def size_of(self, item: Item) -> float:
        """What an example counts for in a step."""
        return 1

    def length_of(self, item: Item) -> float:
        """What an example is padded by."""
        return item.size

    def sizes(self) -> list[float]:
        return list(map(self.size_of, self.corpus.items))

    def lengths(self) -> list[float]:
        return list(map(self.length_of, self.corpus.items))

    @property
    def size_limit(self) -> float | None:
        """The size and length that examples are cropped to, if they are."""
        return None

    @property
    def size_unit(self) -> str:
        """Of `size_of`, in the keys of the log."""
        return self.corpus.noun

    def describe_size(self, size: float) -> str:
        """A sum of `size_of`, with its unit."""
        return f"{size:,.0f} {self.corpus.noun}s"

    @staticmethod
    def describe_total(size: float) -> str | None:
        """A sum of `Item.size` with its unit, if that says more than the number of items."""
        return None

    def largest(self, example: Example, length: float) -> Example:
        """One of these examples, stretched to that length."""
        array = example[self.inputs.key]
        return example | {self.inputs.key: np.resize(array, (int(length), *array.shape[1:]))}

    def draw(self, index: int, epoch: int) -> Example:
        """An item that turns out to be unusable is reported, and becomes an empty example that adds no loss."""
        item = self.corpus.items[index]
        rng = np.random.default_rng([self.settings.seed, epoch, item.row, round(1000 * (item.start or 0))])
        try:
            array = self.read(item, rng)
        except BadInput as error:
            self.on_skip(Skip(item.name, error.reason))
            return empty_example(self.inputs.key)
        label = self.labels.target(item.label) if self.labels else None
        return {self.inputs.key: array, "text": item.text, "label": label, "seed": int(rng.integers(2**62))}

    def draw_many(self, indices: Sequence[int], epochs: Sequence[int]) -> list[Example]:
        return list(map(self.draw, indices, epochs))

    def read(self, item: Item, rng: Generator) -> np.ndarray:
        """The item's array. Whatever is random in it comes from `rng`."""
        return self.inputs.load(self.corpus.input(item))


def empty_example(key: str) -> Example:
    return {key: np.zeros(0, np.float32), "text": "", "label": None, "seed": 0}
