"""A linear head on frozen features. Its score says whether pretraining is improving them, which the loss cannot."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..data.columns import Columns
from ..data.corpus import Corpus, Item
from ..data.label_cells import infer_problem, read_labels
from ..data.labels import LabelSet
from ..data.loading import load_corpus
from ..data.vocabulary import Alphabet, build_processor
from ..errors import BadInput, MissingColumn
from ..inference.batching import in_batches, numbers_in_batch
from ..inference.features import features
from ..metrics.classification import HEADLINES, classification_scores
from ..metrics.edits import error_rates
from ..models.classification import IGNORED, classification_loss
from ..models.ctc import summed_ctc_loss
from .ctc_task import unspellable

MOST_EXAMPLES, MOST_SECONDS, LONGEST_SECONDS = 10_000, 3600, 40
HELD_OUT, STEPS, RATE = 0.2, 400, 0.05


class Probe:
    """Spells transcripts by CTC where the data has them, and otherwise classifies the mean feature."""

    def __init__(self, inputs: Any, settings: Any) -> None:
        self.inputs, self.config = inputs, deepcopy(inputs.config)
        source, modality, corpus = settings.probe_data, inputs.config.modality, None
        if modality == "audio" and not settings.probe_label_column:
            with suppress(MissingColumn):
                corpus = load_corpus(source, transcribed=True) or None
        self.spells = corpus is not None
        if corpus is None:
            columns = Columns(label=settings.probe_label_column)
            corpus = load_corpus(source, modality=modality, labelled=True, columns=columns)
            corpus = read_labels(corpus, problem := infer_problem(corpus))
            labels = LabelSet.found_in([corpus], problem)
            self.config.update(labels.config_fields())
            self.target: Callable[[Item], Any] = lambda item: labels.target(item.label)
        else:
            self.alphabet = Alphabet(build_processor(item.text for item in corpus.items).tokenizer)
            self.config.update({"vocab_size": len(self.alphabet.ids), "pad_token_id": self.alphabet.blank})
            corpus = corpus.without(lambda clip: unspellable(self.config, self.alphabet.rules, clip))
            self.target = lambda item: self.alphabet.encode(item.text)
        corpus = corpus.without(lambda item: f"longer than {LONGEST_SECONDS} s" * (item.size > LONGEST_SECONDS))
        corpus = corpus.account(1)
        fitting = MOST_SECONDS / np.mean([item.size for item in corpus.items]) if modality == "audio" else np.inf
        self.parts = corpus.spread(int(min(MOST_EXAMPLES, fitting))).hold_out(HELD_OUT, seed=0)

        def load(row: int, start: float | None, size: float) -> np.ndarray:
            return inputs.load(corpus.input(Item(row, "", size, start=start)))

        self.load = cache(load) if modality == "audio" else load

    def __call__(self, encoder: Any) -> dict[str, float]:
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
    def _features(self, encoder: Any, corpus: Corpus) -> tuple[list[Tensor], list[Any]]:
        def pieces() -> Iterator[tuple[Any, np.ndarray]]:
            for item in corpus.items:
                with suppress(BadInput):  # `hf-d2v check` lists these
                    yield self.target(item), self.load(item.row, item.start, item.size)

        def network(arrays: list[np.ndarray]) -> list[Tensor]:
            found = features(encoder, {name: x.to(encoder.device) for name, x in self.inputs.pad(arrays).items()})
            return found if self.spells else [x.mean(0, keepdim=True) for x in found]

        answers, found = zip(*in_batches(network, pieces(), numbers_in_batch(self.config)), strict=True)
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
