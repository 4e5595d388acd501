"""Reads the unlabelled data of a pretraining run, whole or as a stream."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from ..data.batching.streaming import Source
from ..data.corpus import Corpus
from ..data.readers.listing import Listing
from ..data.splits.overlap import content_keys, refuse_shared_text, without_overlap
from ..data.text.packing import chunks, pack
from ..errors import UserError
from ..training.preprocessing import make_inputs, row_length
from ..training.run import Run
from ..training.run_data import RunData
from ..training.streamed_data import StreamedData

STREAM_SAMPLE = 256  # examples from the beginning of each stream, which stand for it until the run starts
TOKENIZER_CHUNKS = 1000  # of a stream's rows, to train a tokenizer on


def read(run: Run, data: Any, eval_data: Any) -> RunData:
    settings, config = run.settings, run.config
    if settings.streaming and (settings.eval_fraction or not settings.max_steps):
        raise UserError(
            "a stream has no known length, so give --max_steps, and --eval_data in place of --eval_fraction"
        )
    parts = run.list_rows(data, eval_data, streaming=settings.streaming)
    inputs = make_inputs(run, _texts(parts[0]))
    checks_overlap = len(parts) > 1 and not run.folder.began_in_0_3
    if checks_overlap and config.modality == "text":
        refuse_shared_text(_texts(parts[0]), _texts(parts[1]), parts[1][0][0])

    def convert(name: str, listing: Listing) -> Corpus:
        if config.modality != "text":
            return run.corpus(name, listing)
        rows = pack(name, list(listing.cells.values()), inputs.processor, config, row_length(run), listing.passing)
        return replace(rows, skipped=list(listing.skipped), split=listing.split)

    source = partial(Source, convert=convert, settings=settings, sampling_rate=getattr(config, "sampling_rate", 0))
    corpora = [
        Corpus.joined([source(*each).head(most) if each[1].shards else convert(*each) for each in part])
        for part, most in zip(parts, (STREAM_SAMPLE, settings.shuffle_buffer), strict=False)
    ]
    if not settings.streaming:
        return RunData(run.usable(corpora), inputs, run)
    if whole := [name for name, listing in parts[0] if not listing.shards]:
        raise UserError(f"{whole[0]} cannot be streamed; --streaming is for Parquet, WebDataset, text and Hub data")
    # The beginning of a stream is no fair sample of it, so its skips are counted when the run reads them.
    if not corpora[0].items:
        corpora[0].account(1)
    corpora = run.usable([replace(corpora[0], skipped=[]), *corpora[1:]])
    if checks_overlap and config.modality != "text":  # held-out rows that come later in the stream are skipped
        keys = content_keys(corpora[1])
        source = partial(source, convert=lambda name, listing: without_overlap(convert(name, listing), keys))
    return StreamedData(corpora, inputs, run, [source(*each) for each in parts[0]])


def _texts(sources: list[tuple[str, Listing]]) -> Iterator[list[str]]:
    """Batches of the sources' texts. Of a stream, only the beginning."""
    for _, listing in sources:
        streamed = (chunk for shard in listing.shards for chunk in shard() if isinstance(chunk, Listing))
        for rows in islice(streamed, TOKENIZER_CHUNKS) if listing.shards else [listing]:
            yield from chunks(*rows.cells.values())
