"""Reads the unlabelled data of a pretraining run, whole or as a stream."""

from dataclasses import replace
from functools import partial
from typing import Any

from ..data.batching.streaming import Source
from ..data.corpus import Corpus
from ..data.readers.listing import Listing
from ..data.splits.overlap import content_keys, without_overlap
from ..errors import UserError
from ..training.run import Run
from ..training.run_data import RunData
from ..training.run_sources import RunSources
from ..training.splitting import train_and_validation
from ..training.streamed_data import StreamedData

STREAM_SAMPLE = 256  # examples from the beginning of each stream, which stand for it until the run starts


def read(run: Run, data: Any, eval_data: Any) -> RunData:
    settings, modality, setup = run.settings, run.modality, run.setup
    if settings.streaming and (settings.eval_fraction or not settings.max_steps):
        raise UserError(
            "a stream has no known length, so give --max_steps, and --eval_data in place of --eval_fraction"
        )
    sources = RunSources(run, data, eval_data)
    parts = sources.list_rows(streaming=settings.streaming)
    inputs = modality.pretraining_inputs(setup, parts[0])
    checks_overlap = len(parts) > 1 and not run.folder.began_in_0_3
    if checks_overlap:
        modality.refuse_shared_rows(parts[0], parts[1])

    convert = partial(modality.unlabelled_corpus, setup, inputs)
    source = partial(Source, convert=convert, windows=partial(modality.streamed_windows, setup), settings=settings)

    def corpus_of(name: str, listing: Listing, stream_limit: int) -> Corpus:
        return source(name, listing).head(stream_limit) if listing.shards else convert(name, listing)

    corpora = [
        Corpus.joined([corpus_of(name, listing, limit) for name, listing in part])
        for part, limit in zip(parts, (STREAM_SAMPLE, settings.shuffle_buffer), strict=False)
    ]
    if not settings.streaming:
        return RunData(sources, train_and_validation(run, corpora), inputs)
    whole = [name for name, listing in parts[0] if not listing.shards]
    if whole:
        raise UserError(f"{whole[0]} cannot be streamed; --streaming is for Parquet, WebDataset, text and Hub data")
    # The beginning of a stream is no fair sample of it, so its skips are counted when the run reads them.
    if not corpora[0].items:
        corpora[0].account(1)
    corpora = train_and_validation(run, [replace(corpora[0], skipped=[]), *corpora[1:]])
    if checks_overlap and corpora[1].has_checksums:  # held-out rows that come later in the stream are skipped
        keys = content_keys(corpora[1])
        source = partial(source, convert=lambda name, listing: without_overlap(convert(name, listing), keys))
    return StreamedData(sources, corpora, inputs, [source(*each) for each in parts[0]])
