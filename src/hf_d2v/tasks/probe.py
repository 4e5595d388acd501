"""A linear head on frozen features. Its score says whether pretraining is improving them, which the loss cannot."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from ..data.columns import COLUMN_FLAGS, Columns, plain
from ..data.corpus import Corpus
from ..data.inputs import Inputs
from ..data.items import Item
from ..data.labels.cells import infer_problem, read_labels
from ..data.labels.label_set import LabelSet
from ..data.loading import list_rows
from ..data.text.vocabulary import Alphabet, build_processor
from ..errors import BadInput, MissingColumn, UserError
from ..hub.evaluation import Evaluation
from ..inference.batching import in_batches
from ..metrics.classification import HEADLINES, classification_scores
from ..metrics.edits import error_rates
from ..modalities import MODALITIES
from ..models.classification import IGNORED, classification_loss
from ..models.ctc import summed_ctc_loss
from .ctc import unspellable

MAX_EXAMPLES, MAX_SECONDS, LONGEST_SECONDS = 10_000, 3600, 40
HELD_OUT, STEPS, RATE = 0.2, 400, 0.05


class _ProbeColumns(Columns):
    """A run's column flags serve two tables. One that names no column of the probe's is for the training data."""

    def resolve(self, names: Iterable[str], source: Any, required: Sequence[str], optional: Sequence[str] = ()) -> Any:
        names = list(names)
        present = set(map(plain, names))
        probe_only = {"label", "text"} - {required[0]}  # a text that is not the input is a transcript
        flags = {
            role: name for role, name in asdict(self).items() if name and (plain(name) in present or role in probe_only)
        }
        return Columns(**flags).resolve(names, source, required, optional)


def _load_examples(settings: Any, modality: str) -> tuple[Corpus, bool]:
    """The probe's data, and whether it is transcribed rather than labelled."""
    kind = MODALITIES[modality]
    flags = settings.model_dump(include=set(COLUMN_FLAGS))
    columns = replace(_ProbeColumns.of(flags), label=settings.probe_label_column)

    def load(transcribed: bool) -> Corpus:
        name, listing = list_rows(
            settings.probe_data, modality, transcribed=transcribed, labelled=not transcribed, columns=columns
        )
        return kind.index(name, listing, replace(kind.index_options(settings), transcribed=transcribed, min_seconds=0))

    if kind.is_spoken and not columns.label:
        if columns.text:
            return load(transcribed=True), True
        with suppress(MissingColumn):
            corpus = load(transcribed=True)
            if corpus.items:
                return corpus, True
    return load(transcribed=False), False


class Probe:
    """Spells transcripts by CTC where the data has them, and otherwise classifies the mean feature."""

    def __init__(self, inputs: Inputs, settings: Any) -> None:
        self.inputs, self.config = inputs, deepcopy(inputs.config)
        source, modality = settings.probe_data, inputs.config.modality
        corpus, self.spells = _load_examples(settings, modality)
        if self.spells:
            self.alphabet = Alphabet(build_processor(item.text for item in corpus.items).tokenizer)
            self.config.update({"vocab_size": len(self.alphabet.ids), "pad_token_id": self.alphabet.blank})
            corpus = corpus.without(lambda clip: unspellable(self.config, self.alphabet.rules, clip))
            self.target: Callable[[Item], Any] = lambda item: self.alphabet.encode(item.text)
        else:
            problem = infer_problem(corpus)
            corpus = read_labels(corpus, problem)
            labels = LabelSet.found_in([corpus], problem)
            self.config.update(labels.config_fields())
            self.target = lambda item: labels.target(item.label)
        too_long = f"longer than {LONGEST_SECONDS} s"
        corpus = corpus.without(lambda item: too_long if item.size > LONGEST_SECONDS else None).account(1)
        fitting = MAX_SECONDS / np.mean([item.size for item in corpus.items]) if inputs.has_timestamps else np.inf
        try:
            self.parts = corpus.spread(int(min(MAX_EXAMPLES, fitting))).hold_out(HELD_OUT, seed=0)
        except UserError:
            raise UserError(f"--probe_data {source} has too few separate {corpus.noun}s to hold a fifth out") from None
        scored = replace(self.parts[1], skipped=corpus.skipped)
        rules = self.alphabet.rules.describe() if self.spells else None
        self.scored_rows = Evaluation.of({}, scored, source, held_out=True, text_rules=rules)

        def load(item: Item) -> np.ndarray:
            return inputs.load(corpus.input(item))

        self.load = cache(load) if inputs.has_timestamps else load

    def __call__(self, encoder: PreTrainedModel) -> dict[str, float]:
        """The score on the held-out fifth, and in how many directions the features vary."""
        found = [self._features(encoder, part) for part in self.parts]
        with torch.autocast("cpu", enabled=False), torch.random.fork_rng([]):
            return self._score(*found[0], *found[1])

    def _score(self, train: list[Tensor], answers: list[Any], held: list[Tensor], truth: list[Any]) -> dict[str, float]:
        rows = torch.cat(train)
        if not rows.isfinite().all():
            return {}
        mean, (variances, axes) = rows.mean(0), torch.linalg.eigh(rows.T.cov().double())
        shares = variances.clamp(min=1e-20).sqrt()
        rank = float(torch.special.entr(shares / shares.sum()).sum().exp())
        # Whitening changes nothing that a linear head can learn, and lets it do so in a few hundred steps.
        whiten = (axes * (variances + 0.03 * variances.mean() + 1e-12).rsqrt()).float()
        head = self._fit([(x - mean) @ whiten for x in train], answers)
        logits = [head((x - mean) @ whiten) for x in held]
        if self.spells:
            texts = [self.alphabet.decode(x.argmax(1).tolist()) for x in logits]
            name, scores = "cer", error_rates(texts, list(map(self.alphabet.spell, truth)))
        else:
            name = HEADLINES[self.config.problem_type][0]
            scores = classification_scores(self.config.problem_type, torch.cat(logits).numpy(), np.array(truth))
        return {f"probe_{name}": scores[name], "effective_rank": rank}

    @torch.no_grad()
    def _features(self, encoder: PreTrainedModel, corpus: Corpus) -> tuple[list[Tensor], list[Any]]:
        def pieces() -> Iterator[tuple[Any, np.ndarray]]:
            for item in corpus.items:
                with suppress(BadInput):  # `hf-d2v check` lists these
                    yield self.target(item), self.load(item._replace(label=None))  # a label may be unhashable

        def network(arrays: list[np.ndarray]) -> list[Tensor]:
            found = self.inputs.features(
                encoder, {name: x.to(encoder.device) for name, x in self.inputs.pad(arrays).items()}
            )
            return found if self.spells else [x.mean(0, keepdim=True) for x in found]

        answers, found = zip(*in_batches(network, pieces(), self.inputs.numbers_in_batch), strict=True)
        return list(found), list(answers)

    @torch.enable_grad()
    def _fit(self, examples: list[Tensor], answers: list[Any]) -> torch.nn.Module:
        config, rng = self.config, np.random.default_rng(0)
        head = torch.nn.Linear(examples[0].shape[1], config.vocab_size if self.spells else config.num_labels)
        torch.nn.utils.vector_to_parameters(torch.zeros(head.weight.numel() + head.out_features), head.parameters())
        if self.spells:  # from even odds, CTC settles on poor alignments, and the score jumps from run to run
            head.bias.data[config.pad_token_id] = 4
        optimizer = torch.optim.Adam(head.parameters(), fused=True)
        for step in range(STEPS):
            chosen = rng.integers(len(examples), size=32 if self.spells else 256)
            logits = head(pad_sequence([examples[i] for i in chosen], batch_first=True))
            if self.spells:
                labels = pad_sequence([torch.tensor(answers[i]) for i in chosen], True, IGNORED)
                loss: Any = summed_ctc_loss(config, logits, torch.tensor([len(examples[i]) for i in chosen]), labels)
            else:
                labels = torch.tensor(np.array([answers[i] for i in chosen]))
                # With few examples, whitened noise would be learned by heart.
                penalty = head.weight.square().sum() * head.in_features / len(examples) / head.out_features
                loss = classification_loss(config, logits[:, 0], labels, None)
                loss += penalty
            optimizer.param_groups[0]["lr"] = RATE * (1 - step / STEPS)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return head.requires_grad_(False)
