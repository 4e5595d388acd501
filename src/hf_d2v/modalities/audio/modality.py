"""How recordings are listed, described and made ready for a run."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash
from transformers import PreTrainedModel

from ...data.audio.waveforms import ARRAY_RATE, SUFFIXES, load_audio, measure_audio, stream_audio
from ...data.cells import Measurement
from ...data.columns import plain
from ...data.corpus import Corpus
from ...data.indexing.index import make_corpus, measure_files
from ...data.inputs import Inputs
from ...data.items import Item
from ...data.readers.listing import Listing
from ...data.segments.spans import Clips
from ...errors import BadInput, UserError
from ..base import Examined, IndexOptions, Modality, RunSetup
from .examples import AudioExamples
from .inputs import AudioInputs
from .windows import classifier_windows, equal_windows

RATE_COLUMNS = {"sampling_rate", "sample_rate", "samplerate", "sr"}


class AudioModality(Modality):
    """An item is a recording or a span of one, and its size is in seconds."""

    noun = "clip"
    plural = "recordings"
    inputs_class = AudioInputs
    examples_class = AudioExamples
    suffixes = SUFFIXES
    optional_roles = ("text", "speaker", "start", "end", "duration", "file_offset", "channel")
    is_spoken = True
    size_name = "seconds"
    classifier_tag = "audio-classification"

    def _index(self, name: str, listing: Listing, options: IndexOptions) -> Corpus:
        cells: Any = listing.cells[self.role]
        outline = cells if isinstance(cells, list) else cells.outline(whole=False)
        measurements = measure_files(name, listing, cells, outline, options.measure_recording or measure_audio)
        _refuse_arrays_at_other_rates(name, listing)
        clips = Clips(name, listing, outline, measurements, options.channel)
        corpus = replace(make_corpus(name, listing, self.noun, cells, outline, clips.item), has_spans=True)
        if options.transcribed:
            corpus = corpus.without(lambda clip: None if clip.text.strip() else "no transcript")
        if options.min_seconds:
            too_short = f"shorter than --min_seconds {options.min_seconds:g}"
            corpus = corpus.without(lambda clip: too_short if clip.size < options.min_seconds else None)
        return corpus

    def index_options(self, settings: Any) -> IndexOptions:
        return IndexOptions(channel=settings.channel, min_seconds=settings.min_seconds)

    def examiner(self, corpus: Corpus) -> Callable[[Item], Examined]:
        recordings: dict[int, Measurement] = {}  # by checksum, since a long recording may have thousands of rows

        def examine(item: Item) -> Examined:
            if item.checksum not in recordings:
                recordings[item.checksum] = measure_audio(corpus.inputs[item.row])
            return _examine_clip(item, corpus.input(item), recordings[item.checksum])

        return examine

    def describe(self, usable: list[Examined]) -> dict[str, Any]:
        return {
            "hours": sum(result.size for result in usable) / 3600,
            **super().describe(usable),
            "sampling_rates": dict(Counter(result.stored.rate for result in usable).most_common()),
            "channels": dict(Counter(result.stored.channels for result in usable).most_common()),
            "speakers": len({result.item.speaker for result in usable} - {""}),
        }

    def pretraining_windows(self, setup: RunSetup, corpus: Corpus) -> Corpus:
        seconds = setup.settings.max_seconds
        return replace(corpus, items=[window for clip in corpus.items for window in equal_windows(clip, seconds)])

    def streamed_windows(self, setup: RunSetup, item: Item, source: Any) -> Iterator[tuple[Item, Any]]:
        """A long recording is decoded here, or each of its windows would carry the whole file."""
        windows = equal_windows(item, setup.settings.max_seconds)
        if len(windows) == 1:
            yield item, source
        else:
            samples = load_audio(source, setup.config.sampling_rate)
            yield from zip(windows, np.array_split(samples, len(windows)), strict=True)

    def freeze_for_pretraining(self, model: PreTrainedModel) -> None:
        if model.config.feature_grad_mult == 0:
            model.freeze_feature_encoder()

    def prepare_labelled(self, setup: RunSetup, corpora: list[Corpus], new_head: bool) -> tuple[list[Corpus], Inputs]:
        train, seconds = corpora[0], setup.settings.max_seconds
        longest = max(clip.size for clip in train.items)
        setup.config.window_seconds = setup.recipe.model.get("window_seconds") or min(seconds, longest)
        train = replace(train, items=[window for clip in train.items for window in classifier_windows(clip, seconds)])
        return [train, *corpora[1:]], AudioInputs(setup.config)

    def freeze_for_finetuning(self, model: PreTrainedModel, settings: Any) -> None:
        if settings.freeze_feature_encoder:
            model.freeze_feature_encoder()


def _refuse_arrays_at_other_rates(name: str, listing: Listing) -> None:
    """A bare array has no rate of its own, and one that is in another column would be passed over."""
    cells = listing.cells["audio"]
    if not len(cells) or not isinstance(cells[0], list):
        return
    for header in [header for header in listing.whole_row(0) if plain(header) in RATE_COLUMNS]:
        if any(listing.whole_row(row)[header] != ARRAY_RATE for row in range(len(cells))):
            raise UserError(
                f"{name} has its samples in one column and their rate in {header!r}; give each recording as "
                '{"array": samples, "sampling_rate": rate}'
            )


def _examine_clip(item: Item, clip: Any, stored: Measurement) -> Examined:
    digest, extremes = xxhash.xxh3_64(), set()
    for block in filter(len, stream_audio(clip, stored.rate)):
        digest.update(block.tobytes())
        extremes |= {block.min(), block.max()}
    if len(extremes) < 2:
        raise BadInput("digital silence")
    return Examined(item, item.size, digest.intdigest(), stored)
