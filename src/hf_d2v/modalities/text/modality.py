"""How texts are listed, described, tokenised and packed for a run."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.random import Generator
from transformers import PreTrainedTokenizerBase

from ...data.batching.examples import Examples
from ...data.cells import cell_text
from ...data.corpus import Corpus
from ...data.indexing.checksums import text_checksum
from ...data.indexing.index import cells_checksum, make_corpus
from ...data.inputs import Inputs
from ...data.items import Item
from ...data.processors import adopt_tokenizer, complete_tokenizer, load_tokenizer, train_tokenizer, vocabulary_fields
from ...data.readers.listing import Listing
from ...data.splits.overlap import refuse_shared_text
from ...data.text.packing import chunks, pack
from ...errors import BadInput, UserError
from ...recipes.applicability import Unread
from ..base import Examined, IndexOptions, Modality, NamedListings, RunSetup
from .inputs import TextInputs

logger = logging.getLogger(__name__)
TOKENIZER_CHUNKS = 1000  # of a stream's rows, to train a tokenizer on


class TextExamples(Examples):
    """Texts that have been tokenised."""

    def read(self, item: Item, rng: Generator) -> np.ndarray:
        return self.corpus.input(item)

    @staticmethod
    def describe_total(size: float) -> str:
        return f"{size:,.0f} tokens"


class TextModality(Modality):
    """An item is a text or a pair of texts. For pretraining, texts are packed into rows of tokens."""

    noun = "text"
    plural = "text"
    inputs_class = TextInputs
    examples_class = TextExamples
    suffixes = {".txt"}
    optional_roles = ("text_pair",)
    in_files = False
    size_name = "characters_a_text"
    classifier_tag = "text-classification"

    def _index(self, name: str, listing: Listing, options: IndexOptions) -> Corpus:
        columns = [listing.cells[role][:] for role in ("text", "text_pair") if role in listing.cells]
        rows = [tuple(map(cell_text, row)) for row in zip(*columns, strict=True)]

        def make_item(row: int, name: str, label: Any) -> Item:
            if not all(map(str.strip, rows[row])):
                raise BadInput("no text")
            return Item(row, name, 1, label=label, checksum=text_checksum(*rows[row]))

        inputs = rows if len(columns) > 1 else [text for (text,) in rows]
        corpus = make_corpus(name, listing, self.noun, inputs, rows, make_item)
        return replace(corpus, content=cells_checksum(listing, rows), in_files=False, recurs_by_chance=True)

    def examiner(self, corpus: Corpus) -> Callable[[Item], Examined]:
        return lambda item: Examined(item, sum(map(len, _texts_of(corpus, item))), item.checksum)

    def text_of(self, corpus: Corpus, item: Item) -> str:
        return " ".join(_texts_of(corpus, item))

    def pretraining_inputs(self, setup: RunSetup, training: NamedListings) -> Inputs:
        return TextInputs(setup.config, _choose_tokenizer(setup, _text_batches(training)))

    def unlabelled_corpus(self, setup: RunSetup, inputs: Inputs, name: str, listing: Listing) -> Corpus:
        columns = list(listing.cells.values())
        rows = pack(name, columns, inputs.processor, setup.config, _row_length(setup), listing.passing)
        return replace(rows, skipped=list(listing.skipped), split=listing.split)

    def refuse_shared_rows(self, training: NamedListings, validation: NamedListings) -> None:
        refuse_shared_text(_text_batches(training), _text_batches(validation), held_out_name=validation[0][0])

    def prepare_labelled(self, setup: RunSetup, corpora: list[Corpus], new_head: bool) -> tuple[list[Corpus], Inputs]:
        train = corpora[0]
        texts = ([text.strip() for text in _texts_of(train, item)] for item in train.items)
        inputs = TextInputs(setup.config, _choose_tokenizer(setup, texts))
        are_pairs = [not isinstance(corpus.inputs[0], str) for corpus in corpora]
        if len(set(are_pairs)) > 1:
            raise UserError("the training and the validation data must both be single texts, or both pairs")
        setup.config.reads_pairs = are_pairs[0]
        return [_tokenised(corpus, inputs) for corpus in corpora], inputs


def _texts_of(corpus: Corpus, item: Item) -> tuple[str, ...]:
    cell = corpus.input(item)
    return (cell,) if isinstance(cell, str) else cell


def _text_batches(sources: NamedListings) -> Iterator[list[str]]:
    """Batches of the sources' texts. Of a stream, only the beginning."""
    for _, listing in sources:
        streamed = (chunk for shard in listing.shards for chunk in shard() if isinstance(chunk, Listing))
        for rows in islice(streamed, TOKENIZER_CHUNKS) if listing.shards else [listing]:
            yield from chunks(*rows.cells.values())


def _row_length(setup: RunSetup) -> int:
    """How many tokens a training text or a packed row may have."""
    return min(setup.settings.max_length, setup.config.max_tokens)


def _choose_tokenizer(setup: RunSetup, texts: Iterable[list[str]]) -> PreTrainedTokenizerBase:
    """`texts` are read only if a tokenizer is to be trained."""
    config, start, name = setup.config, setup.start, setup.settings.tokenizer_name
    if start is None:
        if setup.checkpoint or name:
            tokenizer = complete_tokenizer(load_tokenizer(setup.checkpoint or name))
        else:
            tokenizer = train_tokenizer(texts, config.vocab_size)
        config.update(vocabulary_fields(tokenizer))
    elif start.processor is not None:
        tokenizer = start.processor
    elif name:
        tokenizer = adopt_tokenizer(load_tokenizer(name), config, start)
    else:
        raise UserError(f"{start} has no tokenizer; name the one it was trained with in --tokenizer_name")

    if setup.settings.max_length > config.max_tokens:
        setup.refuse(Unread("max_length", f"above the {config.max_tokens} tokens that the model has positions for"))
    limit = _row_length(setup)
    if start and setup.recipe.task == "pretrain":  # shorter rows do not undo what the model has learned of long ones
        limit = max(limit, min(tokenizer.model_max_length, config.max_tokens))
    tokenizer.model_max_length = limit
    return tokenizer


def _tokenised(corpus: Corpus, inputs: TextInputs) -> Corpus:
    arrays, cut = inputs.encode([corpus.input(item) for item in corpus.items])
    if cut:
        message = "%d texts of %s are cut to %d tokens, such as %s."
        logger.warning(message, len(cut), corpus.source, len(arrays[cut[0]]), corpus.items[cut[0]].name)
    items = [item._replace(size=len(array)) for item, array in zip(corpus.items, arrays, strict=True)]
    return replace(corpus, items=items, inputs={item.row: array for item, array in zip(items, arrays, strict=True)})
