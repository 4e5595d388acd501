"""The interface of a modality."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from torch import Tensor
from transformers import PreTrainedModel

from ..data.batching.examples import Examples
from ..data.cells import Measurement
from ..data.corpus import Corpus
from ..data.indexing.measuring import Measure
from ..data.inputs import Inputs
from ..data.items import Item
from ..data.readers.listing import Listing
from ..errors import UserError
from ..recipes import Recipe
from ..recipes.applicability import Unread

NamedListings = Sequence[tuple[str, Listing]]


@dataclass(frozen=True)
class IndexOptions:
    """How rows become the items of a corpus."""

    transcribed: bool = False  # rows without a transcript are skipped
    channel: int | None = None  # the one to take of every recording
    min_seconds: float = 0
    measure_recording: Measure | None = None  # in place of the usual measure


class Examined(NamedTuple):
    """An item that could be decoded."""

    item: Item
    size: float  # in the unit of `Modality.size_name`
    checksum: int  # of what it decodes to
    stored: Measurement = Measurement(0)  # of its file


class StartingModel(Protocol):
    """A saved model that a run starts from."""

    @property
    def config(self) -> Any: ...

    @property
    def processor(self) -> Any: ...


@dataclass(frozen=True)
class RunSetup:
    """What a modality may know of a run. It may set those fields of `config` that follow from the data."""

    recipe: Recipe
    settings: Any
    config: Any
    start: StartingModel | None
    checkpoint: Path | None  # that the run resumes from
    read_checkpoint_processor: Callable[[], Any]
    index_options: IndexOptions
    refuse: Callable[[Unread], None]  # raises if the user chose one of those options


class Modality(ABC):
    """How examples of one kind are found, listed, described and made ready for a run.

    `inputs_class` loads, pads and previews them for a given model. `examples_class` sizes and augments them for
    training. A subclass needs `_index` and the attributes that have no value here.
    """

    noun: ClassVar[str]  # for one example, in messages and in the keys of logs and scores
    plural: ClassVar[str]  # for what a folder holds
    inputs_class: ClassVar[type[Inputs]]
    examples_class: ClassVar[type[Examples]] = Examples

    suffixes: ClassVar[set[str]]  # of its files
    optional_roles: ClassVar[Sequence[str]] = ()  # the other columns that are read where a table has them
    in_files: ClassVar[bool] = True  # a table's cell names a file. Otherwise it is the input itself
    is_spoken: ClassVar[bool] = False  # it may have transcripts and speakers, and the layouts of speech corpora

    size_name: ClassVar[str] = "size"  # in what `hf-d2v check` reports
    classifier_tag: ClassVar[str] = "other"  # the Hub's names for its pipelines
    encoder_tag: ClassVar[str] = "feature-extraction"

    @property
    def role(self) -> str:
        """The column that holds the input."""
        return self.inputs_class.role

    # From rows to a corpus

    def index(self, name: str, listing: Listing, options: IndexOptions) -> Corpus:
        """Measures the rows of the source that is called `name`."""
        if options.channel is not None and "channel" not in self.optional_roles:
            raise UserError(f"--channel is for recordings, and {name} is read as {self.noun}s")
        return self._index(name, listing, options)

    @abstractmethod
    def _index(self, name: str, listing: Listing, options: IndexOptions) -> Corpus:
        """An `Item` for each usable row. `data.indexing.index.make_corpus` does most of it."""

    def index_options(self, settings: Any) -> IndexOptions:
        """Those that a run's settings give."""
        return IndexOptions()

    # Describing a corpus

    def examiner(self, corpus: Corpus) -> Callable[[Item], Examined]:
        """A function that decodes an item for `hf-d2v check`, or raises `BadInput`. Several threads call it."""
        return lambda item: Examined(item, item.size, item.checksum)

    def describe(self, usable: list[Examined]) -> dict[str, Any]:
        """What `hf-d2v check` reports of the items' sizes and formats."""
        sizes = [result.size for result in usable]
        if not sizes:
            return {}
        return {self.size_name: {"min": min(sizes), "median": float(np.median(sizes)), "max": max(sizes)}}

    def text_of(self, corpus: Corpus, item: Item) -> str:
        """The text whose characters `hf-d2v check` counts."""
        return item.text

    # Pretraining

    def pretraining_inputs(self, setup: RunSetup, training: NamedListings) -> Inputs:
        """Chooses or trains the processor."""
        return self.inputs_class(setup.config)

    def unlabelled_corpus(self, setup: RunSetup, inputs: Inputs, name: str, listing: Listing) -> Corpus:
        """Of one source, or of one chunk of a stream."""
        return self.index(name, listing, setup.index_options)

    def refuse_shared_rows(self, training: NamedListings, validation: NamedListings) -> None:  # noqa: B027
        """Raises `UserError` for an overlap that the items of `unlabelled_corpus` would not show."""

    def pretraining_windows(self, setup: RunSetup, corpus: Corpus) -> Corpus:
        """With long items cut up."""
        return corpus

    def streamed_windows(self, setup: RunSetup, item: Item, source: Any) -> Iterator[tuple[Item, Any]]:
        """The same for an item of a stream and its raw input. Each window comes with a raw input of its own."""
        yield item, source

    def freeze_for_pretraining(self, model: PreTrainedModel) -> None:  # noqa: B027
        """Freezes the parts that the model's config keeps fixed."""

    # Fine-tuning

    def prepare_labelled(self, setup: RunSetup, corpora: list[Corpus], new_head: bool) -> tuple[list[Corpus], Inputs]:
        """A classifier's training and validation data as `examples_class` reads them, and its `Inputs`."""
        return corpora, self.inputs_class(setup.config)

    def adapt_for_finetuning(self, config: Any, weights: dict[str, Tensor]) -> None:  # noqa: B027
        """Changes the run's config and the starting model's weights in place, before they are loaded."""

    def freeze_for_finetuning(self, model: PreTrainedModel, settings: Any) -> None:  # noqa: B027
        """Freezes the parts of a pretrained front end that the settings keep fixed."""
