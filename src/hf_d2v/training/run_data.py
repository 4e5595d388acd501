"""The training and validation examples of a run, and which of them each process gets at each step."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ..data.batching.examples import Examples
from ..data.batching.mixing import Mixing
from ..data.batching.padded_cost import cut_to_fit
from ..data.batching.plan import BatchPlan, MicroBatches
from ..data.corpus import Corpus
from ..data.inputs import Inputs
from ..data.labels.label_set import LabelSet
from ..errors import UserError
from .run_sources import RunSources
from .skips import SkipLog

MANY = 50_000  # items, from which it pays to pack them for the loader's workers


class RunData:
    """`corpora` are the training part and, if there is one, the validation part."""

    def __init__(
        self, sources: RunSources, corpora: Sequence[Corpus], inputs: Inputs, labels: LabelSet | None = None
    ) -> None:
        run = sources.run
        self.sources, self.inputs = sources, inputs
        self.settings, self.processes = run.settings, run.hardware.processes
        self.noun = corpora[0].noun
        train, held_out = corpora[0], corpora[1] if len(corpora) > 1 else None
        self.identity = {
            "data": train.fingerprint(),
            "data content": train.content_checksum(),
            "validation data": held_out.fingerprint() if held_out else None,
            "validation data content": held_out.content_checksum() if held_out else None,
        }
        examples_class = run.modality.examples_class
        self.summary = f"{len(train):,} {self.noun}s"
        total = examples_class.describe_total(sum(item.size for item in train.items))
        if total:
            self.summary += f" ({total})"
        if run.recipe.task == "pretrain":
            corpora = [run.modality.pretraining_windows(run.setup, corpus) for corpus in corpora]
            train = corpora[0]

        self.skips = SkipLog(run.folder.path / "skipped.jsonl", corpora, self.settings.max_skipped_fraction)
        plain = examples_class(train, inputs, self.settings, self.skips, labels)
        self.validation = replace(plain, corpus=corpora[1]) if corpora[1:] else None
        self.sample = replace(plain, corpus=train.spread(16))  # for monitors to look at
        sizes, lengths = np.array(plain.sizes()), plain.lengths()
        self.plan = BatchPlan(
            sizes, self.settings.step_size, self.settings.seed, lengths, self._weights(train, sizes, labels)
        )
        self.step_size, self.largest_size, self.longest = self.plan.step_size, float(sizes.max()), max(lengths)
        self.train = replace(
            plain, corpus=train.packed() if run.hardware.workers and len(train) > MANY else train, training=True
        )

    def __str__(self) -> str:
        return self.summary

    def screen(self) -> None:
        self.skips.screen(self.train)

    def _weights(self, train: Corpus, sizes: np.ndarray, labels: LabelSet | None) -> np.ndarray | None:
        """How often to draw each item, if not equally. A source's weight is its share of the audio, images or texts."""
        weights = labels.balancing_weights(train.items) if labels and self.settings.balanced_sampling else None
        if not self.settings.data_weights:
            return weights
        weights = np.ones(len(train)) if weights is None else weights
        sources = np.searchsorted(train.firsts, [item.row for item in train.items], "right") - 1
        if not (totals := np.bincount(sources, weights * sizes, len(train.firsts))).all():
            raise UserError(f"source {totals.argmin() + 1} of {train.source} has no {self.noun} to train on")
        return weights * (self.settings.data_weights / totals)[sources]

    def epoch(self, step: int) -> float:
        return step / self.plan.steps_per_epoch

    def position(self, step: int) -> Any:
        """What a checkpoint needs beside its step to go on with the same examples."""
        return None

    def largest(self) -> dict[str, Any]:
        """An example as large as any that the run will meet."""
        quiet = replace(self.sample, on_skip=lambda _: None)
        examples = [quiet[i] for i in range(len(quiet))]
        return quiet.largest(max(examples, key=lambda example: len(example[self.inputs.key])), self.longest)

    def micro_batches_needed(self, examples: float) -> int:
        """For the dearest step of an epoch, if so many of the largest examples fit in one micro-batch."""
        plan, budget = self.plan, examples * self.longest
        steps = (plan.lengths[plan.batch(step)[1]] for step in range(plan.steps_per_epoch))
        return max(len(cut_to_fit(lengths, budget)) - 1 for lengths in steps)

    def training_batches(self, first: int, parts: int, position: Any, mixing: Mixing | None = None) -> tuple[Any, Any]:
        """A loader's dataset and sampler for this process's micro-batches after step `first`."""
        batches = MicroBatches(self.train, self.plan, 2**40 // parts, parts, mixing)
        return batches, range(first * parts + self.processes.rank, len(batches), self.processes.count)

    def evaluation_batches(self, examples: Examples, parts: int) -> list[list[int]]:
        """This process's share of `examples`, in batches of like length."""
        order = np.argsort(examples.lengths(), kind="stable")[::-1]
        budget = 2 * self.step_size / parts  # with no backward pass, twice as much fits
        bounds = cut_to_fit(np.array(examples.sizes())[order], budget)
        batches = [order[first:end].tolist() for first, end in pairwise(bounds)]
        return batches[self.processes.rank :: self.processes.count]
