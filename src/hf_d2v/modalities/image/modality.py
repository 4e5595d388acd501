"""How images are listed, described and made ready for a run."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np
import xxhash
from numpy.random import Generator
from torch import Tensor

from ...data.batching.examples import Examples
from ...data.cells import Measurement, explained, open_cell
from ...data.corpus import Corpus
from ...data.images.augmentation import ImageAugmentation
from ...data.images.decoding import SUFFIXES, load_image
from ...data.indexing.checksums import file_checksum
from ...data.indexing.index import cells_checksum, make_corpus, measure_files
from ...data.inputs import Example, Inputs
from ...data.items import Item
from ...data.processors import make_image_processor
from ...data.readers.listing import Listing
from ...models.configuration_vision import D2VVisionConfig
from ..base import Examined, IndexOptions, Modality, NamedListings, RunSetup
from .inputs import ImageInputs


class ImageExamples(Examples):
    """Images as training examples, all of one size."""

    inputs: ImageInputs

    def largest(self, example: Example, length: float) -> Example:
        return example

    def read(self, item: Item, rng: Generator) -> np.ndarray:
        if not self.training:
            return super().read(item, rng)
        augment = ImageAugmentation(*(getattr(self.settings, option.name) for option in fields(ImageAugmentation)))
        return augment(self.corpus.input(item), self.inputs.config.image_size, self.inputs.normalise, rng)


class ImageModality(Modality):
    """An item is an image. One that cannot be decoded is skipped only when it is drawn."""

    noun = "image"
    plural = "images"
    inputs_class = ImageInputs
    examples_class = ImageExamples
    suffixes = SUFFIXES
    size_name = "shorter_side"
    classifier_tag = "image-classification"
    encoder_tag = "image-feature-extraction"

    def _index(self, name: str, listing: Listing, options: IndexOptions) -> Corpus:
        cells: Any = listing.cells[self.role]
        outline = cells if isinstance(cells, list) else cells.outline(whole=True)
        checksums = measure_files(name, listing, cells, outline, _measure_image).column("checksum").tolist()

        def make_item(row: int, name: str, label: Any) -> Item:
            return Item(row, name, 1, label=label, checksum=checksums[row])

        corpus = make_corpus(name, listing, self.noun, cells, outline, make_item)
        return replace(corpus, content=cells_checksum(listing, outline))

    def examiner(self, corpus: Corpus) -> Callable[[Item], Examined]:
        def examine(item: Item) -> Examined:
            image = load_image(corpus.input(item))
            return Examined(item, min(image.size), xxhash.xxh3_64_intdigest(image.tobytes(), seed=image.width))

        return examine

    def pretraining_inputs(self, setup: RunSetup, training: NamedListings) -> Inputs:
        return ImageInputs(setup.config, _choose_processor(setup, new_head=False))

    def prepare_labelled(self, setup: RunSetup, corpora: list[Corpus], new_head: bool) -> tuple[list[Corpus], Inputs]:
        return corpora, ImageInputs(setup.config, _choose_processor(setup, new_head))

    def adapt_for_finetuning(self, config: D2VVisionConfig, weights: dict[str, Tensor]) -> None:
        """As in BEiT, each block goes on from its own copy of a relative position bias that was shared."""
        if not config.use_shared_relative_position_bias or config.use_relative_position_bias:
            return
        config.use_shared_relative_position_bias, config.use_relative_position_bias = False, True
        name = next(name for name in weights if name.removeprefix("d2v.") == "encoder.attention_bias.table")
        for layer in range(config.num_hidden_layers):
            weights[name.replace("encoder.", f"encoder.layers.{layer}.")] = weights[name].clone()


def _measure_image(cell: Any) -> Measurement:
    with explained(cell, "image"), open_cell(cell, "image") as file:
        return Measurement(file_checksum(file))


def _choose_processor(setup: RunSetup, new_head: bool) -> Any:
    """A model that is trained further keeps its own. A new head gets the centre crop that suits its training crops."""
    if setup.checkpoint:
        return setup.read_checkpoint_processor()
    start, side = setup.start, setup.config.image_size
    inherited = start.processor if start else None
    asked_for_another = "eval_crop_ratio" in setup.recipe.chosen or (start and side != start.config.image_size)
    if inherited and not new_head and not asked_for_another:
        return inherited
    return make_image_processor(side, setup.settings.eval_crop_ratio, inherited)
